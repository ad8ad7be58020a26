"""How settings are loaded: from flags, then `DOUBTLINE_*` variables, then `doubtline.toml` in the working folder.

Each part of Doubtline declares a group of settings. A group holds the other groups that it needs as fields. For users,
all the names form one flat list.
"""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, InitSettingsSource, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from doubtline.connectors.decoding import decode
from doubtline.connectors.folders import user_folder
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.engines.cipher import Cipher

_FILE = Path("doubtline.toml")
_Group = TypeVar("_Group")
# A group inside another group. It is not a setting, so an environment variable with its name is not parsed.
Nested = Annotated[_Group, NoDecode]


def settings_in_file() -> dict[str, Any]:
    try:
        return tomllib.loads(decode(_FILE.read_bytes())) if _FILE.is_file() else {}
    except (OSError, tomllib.TOMLDecodeError, DoubtlineError) as error:
        raise DoubtlineError(f"{_FILE}: {getattr(error, 'strerror', None) or error}") from error


class SettingsGroup(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DOUBTLINE_", env_ignore_empty=True, extra="ignore")

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, InitSettingsSource(settings_cls, settings_in_file())

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """A flag that is None was not given. Each flag goes to the group that has a setting of its name."""
        given = {name: value for name, value in flags.items() if value is not None and name in cls.model_fields}
        given |= {name: group.load(**flags) for name, group in cls._nested_groups()}
        try:
            return cls(**given)
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            if name == "prefix" and name in given:
                raise DoubtlineError("--prefix takes up to 100 letters, digits, dots and dashes") from None
            cause = "expected HOST:PORT, or several with commas between" if name == "kafka" else first["msg"]
            raise DoubtlineError(f"DOUBTLINE_{name.upper()}, or {name} in {_FILE}: {cause}") from None

    @classmethod
    def names(cls) -> set[str]:
        """The settings of this group, and of the groups inside it."""
        groups = dict(cls._nested_groups())
        return (cls.model_fields.keys() - groups.keys()).union(*(group.names() for group in groups.values()))

    @classmethod
    def _nested_groups(cls) -> Iterator[tuple[str, type["SettingsGroup"]]]:
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, SettingsGroup):
                yield name, field.annotation


class Storage(SettingsGroup):
    """Where Doubtline keeps its files, and the key that encrypts them."""

    home: Path = Field(default_factory=lambda: user_folder("XDG_DATA_HOME", ".local/share"))
    state_key: SecretStr | None = None

    def cipher(self) -> Cipher:
        return Cipher(self.state_key.get_secret_value() if self.state_key else None)
