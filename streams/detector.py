"""Everything that a verdict depends on, apart from the events."""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version

import msgspec

from doubtline.streams.detect.checks.tool_use.datalog import shipped_text
from doubtline.streams.detect.judge import Judge
from doubtline.streams.detect.risk import Weights, shipped_weights
from doubtline.streams.policy import Policy
from doubtline.streams.ports.knowledge import Knowledge, KnowledgeSnapshot
from doubtline.streams.ports.verifier import Verifier


def digest_parts(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]


@dataclass(frozen=True)
class Detector:
    verifier: Verifier | None = None
    policy: Policy = field(default_factory=Policy)
    weights: Weights = field(default_factory=shipped_weights)
    judge: Judge | None = None
    knowledge: Knowledge | None = None
    interrupt: Callable[[], None] = lambda: None  # called between claims and between checks; it stops them by raising

    def snapshot(self) -> AbstractContextManager[KnowledgeSnapshot | None]:
        return self.knowledge.snapshot() if self.knowledge else nullcontext()

    def basis_with(self, snapshot: KnowledgeSnapshot | None) -> str:
        return digest_parts(self.basis, snapshot.identity) if snapshot else self.basis

    @cached_property
    def basis(self) -> str:
        """A digest of what an assessment depends on, except the knowledge store, which can change at run time."""
        models = [each and each.identity for each in (self.verifier, self.judge)]
        return digest_parts(version("doubtline"), models, self.policy, self.weights, shipped_text())

    @property
    def digest(self) -> str:
        with self.snapshot() as snapshot:
            return self.basis_with(snapshot)

    def digest_over(self, basis: str) -> str:
        """The `policy` of a verdict whose assessment carries no rules, so that this detector's policy decides it."""
        return digest_parts(basis, self.policy)
