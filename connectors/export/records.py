"""What the export hands to a sink."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from doubtline.connectors.identifiers import DIGEST_BYTES
from doubtline.schemas.events import Verdict
from doubtline.streams.stats import FAILED
from doubtline.streams.verdicts import RECOMMENDATIONS

_EXPLANATION_CHARACTERS = 2000  # tracing back ends drop or cut longer values


class ExportRecord(NamedTuple):
    answer_id: str
    time: float  # the answer's, or else when it was first exported; the same for all of its revisions
    verdict: Verdict | None  # None erases the answer


class ExportSink(Protocol):
    kind: str
    name: str  # of its database
    erases: bool  # whether an exported answer can be deleted from it
    needs_trace: bool

    def send(self, records: Sequence[ExportRecord]) -> None:
        """Returns once all are stored, or raises `RefusedError`. It may be given a record twice."""


def answer_id(verdict: Verdict) -> str:
    """The same for all revisions of an answer. Callers can reuse a message id, so its place and time count too."""
    place = verdict.conversation_id, verdict.message_id, verdict.turn, verdict.time
    return hashlib.sha256(msgspec.json.encode(place)).digest()[:DIGEST_BYTES].hex()


def without_quotes(verdict: Verdict) -> Verdict:
    """Empties each field that can hold words from the conversation."""
    # The judge quotes its evidence in the recommendation, and a review can copy that text.
    is_standard = verdict.stage == "message" or verdict.recommendation in RECOMMENDATIONS.values()
    return replace(
        verdict,
        recommendation=verdict.recommendation if is_standard else "",
        findings=tuple(
            replace(each, reason="", evidence=tuple(replace(found, quote="") for found in each.evidence))
            for each in verdict.findings
        ),
        # The message of an exception can repeat the text that caused it.
        unchecked=tuple(
            replace(each, reason=FAILED) if each.reason.startswith(FAILED) else each for each in verdict.unchecked
        ),
    )


def explanation(verdict: Verdict) -> str:
    lines = ["" if verdict.stage == "message" else f"Revised by the {verdict.stage}.", verdict.recommendation]
    for finding in verdict.findings:
        lines.append(f"{finding.type} ({finding.check}) {finding.reason}".strip())
        lines += (f"{each.source}: “{each.quote}”" for each in finding.evidence if each.quote)
    return "\n".join(dict.fromkeys(filter(None, lines)))[:_EXPLANATION_CHARACTERS]
