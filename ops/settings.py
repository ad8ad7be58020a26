"""Settings come from flags, then `DOUBTLINE_*` variables, then `doubtline.toml` in the working folder."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, TomlConfigSettingsSource

from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detector import Detector
from doubtline.streams.policy import Policy, parse_policy
from doubtline.streams.weights import parse_weights, shipped_weights

Parsed = TypeVar("Parsed")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DOUBTLINE_", env_ignore_empty=True, toml_file="doubtline.toml")

    fast: bool = False
    model: Path | None = None
    policy: Path | None = None
    weights: Path | None = None
    state: Path | None = None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, TomlConfigSettingsSource(settings_cls)

    def detector(self) -> Detector:
        policy = _read(self.policy, parse_policy) if self.policy else Policy()
        weights = _read(self.weights, parse_weights) if self.weights else shipped_weights()
        if self.fast:
            return Detector(None, policy, weights)
        from doubtline.connectors.nli.loading import load_model  # --fast never loads ONNX Runtime

        return Detector(load_model(self.model), policy, weights)


def load_settings(**flags: Any) -> Settings:
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DoubtlineError(f"doubtline.toml: {error}") from error
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            raise DoubtlineError(f"doubtline.toml: {name} is none of {', '.join(Settings.model_fields)}") from error
        raise DoubtlineError(f"DOUBTLINE_{name.upper()}, or {name} in doubtline.toml: {first['msg']}") from error


def _read(path: Path, parse: Callable[[str], Parsed]) -> Parsed:
    try:
        return parse(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, DoubtlineError) as error:
        raise DoubtlineError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
