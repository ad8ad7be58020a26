"""The settings from which a detector is made."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Protocol, TypeVar

from pydantic import Field, SecretStr

from doubtline.connectors.configuration import Nested, SettingsGroup, Storage
from doubtline.connectors.decoding import decode
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detect.checks.tool_use.rule_files import compile_rules
from doubtline.streams.detect.risk import FORMAT, Weights, parse_weights, shipped_weights
from doubtline.streams.detector import Detector
from doubtline.streams.policy import Policy, parse_policy

if TYPE_CHECKING:
    from doubtline.connectors.judge.hearing import EndpointJudge
    from doubtline.connectors.knowledge.embedding import MiniLm
    from doubtline.connectors.knowledge.store import KnowledgeStore

Parsed = TypeVar("Parsed")
WEIGHTS_FILE = "weights.toml"  # in a folder that `doubtline train` wrote


class FileReader(Protocol):
    def __call__(self, path: Path, parse: Callable[[str], Parsed]) -> Parsed: ...


class Detection(SettingsGroup):
    fast: bool = False
    exact: bool = False
    model: Path | None = None
    policy: Path | None = None
    weights: Path | None = None
    knowledge: Path | None = None
    knowledge_version: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    embeddings: Path | None = None
    judge_url: Annotated[str, Field(pattern=r"^https?://[\w.:\[\]-]+(/[\w./~%-]*)?$")] | None = None
    judge_model: str | None = None
    judge_key: SecretStr | None = None
    judge_concurrency: Annotated[int, Field(ge=1, le=256)] = 4
    judge_timeout: Annotated[float, Field(gt=0, le=600)] = 60
    judge_daily_tokens: Annotated[int, Field(ge=0)] = 1_000_000
    storage: Nested[Storage] = Field(default_factory=Storage)  # for the judge's cache

    @property
    def judge_cache(self) -> Path:
        return self.storage.home / "judge" / "replies.db"

    def judge(self) -> "EndpointJudge | None":
        if self.judge_url is None:
            return None
        from doubtline.connectors.judge.endpoint import Endpoint, Limits
        from doubtline.connectors.judge.hearing import EndpointJudge
        from doubtline.connectors.judge.records import Records

        key = self.judge_key.get_secret_value().strip() if self.judge_key else None
        if not self.judge_model or (key and not (key.isascii() and key.isprintable())):
            raise DoubtlineError(
                "the judge needs DOUBTLINE_JUDGE_MODEL, and DOUBTLINE_JUDGE_KEY, if set, must be plain ASCII"
            )
        limits = Limits(self.judge_concurrency, self.judge_timeout, self.judge_daily_tokens)
        return EndpointJudge(
            Endpoint(self.judge_url, self.judge_model, key, limits, Records(self.judge_cache, self.storage.cipher()))
        )

    def detector(self, needs_model: bool = True) -> Detector:
        policy, judge = read_policy(self.policy) if self.policy else Policy(), self.judge()
        is_fast = self.fast or not needs_model
        weights = self._weights(is_fast)
        knowledge = self.store(None if is_fast else self.embedder())
        if is_fast:
            return Detector(None, policy, weights, judge, knowledge)
        from doubtline.connectors.model.loading import load_model  # --fast never loads ONNX Runtime

        return Detector(load_model(self.model, self.exact), policy, weights, judge, knowledge)

    def _weights(self, is_fast: bool) -> Weights:
        trained = self.model / WEIGHTS_FILE if self.model else None
        path = self.weights or (trained if trained and trained.is_file() else None)
        weights = read_file(path, parse_weights) if path else shipped_weights()
        if weights.version < FORMAT and not is_fast:
            print(
                f"{path}: its heads for the model predate the trained verifier, so the shipped ones are used; "
                "run `doubtline fit` again to refit them",
                file=sys.stderr,
            )
        return weights

    def embedder(self) -> "MiniLm | None":
        if self.fast or self.knowledge is None:
            return None
        from doubtline.connectors.knowledge.embedding import MiniLm
        from doubtline.connectors.model.loading import EMBEDDINGS_FOLDER

        bundled = self.model / EMBEDDINGS_FOLDER if self.model else None
        return MiniLm(self.embeddings or (bundled if bundled and bundled.is_dir() else None))

    def store(self, embedder: "MiniLm | None" = None) -> "KnowledgeStore | None":
        if self.knowledge is None:
            return None
        if not self.knowledge.is_file():
            raise DoubtlineError(f"there is no knowledge store {self.knowledge}; `doubtline knowledge add` makes one")
        from doubtline.connectors.knowledge.store import KnowledgeStore

        return KnowledgeStore(self.knowledge, embedder, self.knowledge_version)


def checked_rules(text: str) -> str:
    compile_rules(text)
    return text


def read_file(path: Path, parse: Callable[[str], Parsed]) -> Parsed:
    try:
        return parse(decode(path.read_bytes()))
    except (OSError, DoubtlineError) as error:
        raise DoubtlineError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def read_policy(path: Path, read: FileReader = read_file) -> Policy:
    return read(path, lambda text: parse_policy(text, lambda name: read(path.parent / name, checked_rules)))
