"""The labelled rows, and how much of the traffic each stands for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from doubtline.connectors.logs import Conversation
from doubtline.connectors.phrases import plural
from doubtline.ops.evaluation.labels import FEED_KINDS, labelled
from doubtline.ops.terminal import LogReader
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.policy import Policy

_UNLABELLED = "not labelled flag or allow"


@dataclass(frozen=True)
class CalibrationRow:
    conversation: Conversation
    wrong: bool
    group: str
    kind: str
    weight: float = 1.0


class RereadRows:
    """Presents rows in memory as a log source, so that `LogReader` can show progress."""

    def __init__(self, rows: Sequence[CalibrationRow]) -> None:
        self._rows, self.name, self.position = rows, "the labels", 0
        self.size: int | None = len(rows)

    def __iter__(self) -> Iterator[Conversation]:
        for row in self._rows:
            self.position += 1
            yield row.conversation


def read_rows(reading: LogReader, policy: Policy) -> tuple[list[CalibrationRow], list[str]]:
    """The labelled rows, and notes on those that were left out."""
    own_threshold = [each for each in policy.overrides if "review_at" in each.settings]
    rows: dict[str, CalibrationRow] = {}
    left_out: Counter[str] = Counter()
    for conversation, labels, group in labelled(reading):
        answer = next((each for each in conversation.last_only() if each.gets_verdict), None)
        if answer is None or labels.expect not in ("flag", "allow"):
            left_out[_UNLABELLED] += 1
        elif any(each.matches(answer) for each in own_threshold):
            left_out["under an override with its own review_at"] += 1
        else:
            left_out["labelled again further on"] += answer.chain in rows
            rows[answer.chain] = CalibrationRow(conversation, labels.expect == "flag", group, str(labels.kind))
    reading.refuse_if_empty()
    if not rows and left_out.keys() <= {_UNLABELLED}:
        raise DoubtlineError(
            "no row has `expect` as flag or allow; for a column of another name, say --columns expect=COLUMN"
        )
    return list(rows.values()), [f"Left out {plural(n, 'row')} {why}." for why, n in left_out.items() if n]


def as_traffic(
    rows: list[CalibrationRow], feed_sample: float, flagged_share: float | None
) -> tuple[list[CalibrationRow], list[str]]:
    """Weights rows to match traffic. The feed queues all flagged or disputed answers, but only samples the rest."""
    kinds = Counter(row.kind for row in rows)
    if not kinds or not kinds.keys() <= FEED_KINDS:
        if flagged_share is not None:
            raise DoubtlineError("--flagged-share is for rows that all come from the feed's export, and these do not")
        is_mixed = kinds["flagged"] or kinds["sampled"]
        note = "Rows count equally, though some seem to be the feed's: give its export alone."
        return rows, [note] if is_mixed else []
    if not kinds["sampled"]:
        raise DoubtlineError(
            "this export has none of the feed's random samples of allowed answers, so it cannot tell what share of "
            "good answers is flagged; review the answers queued as Sample, and export again"
        )
    notes = [f"Left out {plural(kinds['unqueued'], 'row')} that the feed did not queue."] if kinds["unqueued"] else []
    others = kinds["warning"] + kinds["disputed"]
    if flagged_share is not None:
        weight = (kinds["flagged"] / flagged_share - kinds["flagged"] - others) / kinds["sampled"]
        if weight <= 0:
            raise DoubtlineError(f"--flagged-share {flagged_share:g} cannot be: the export has too few flagged answers")
        notes.append(f"This is the feed's export, so each sampled answer counts {weight:,.1f} times.")
    elif feed_sample:
        weight = 1 / feed_sample
        share = kinds["flagged"] / (kinds["flagged"] + others + weight * kinds["sampled"])
        notes.append(
            f"This is the feed's export, so each sampled answer counts {weight:,.1f} times (DOUBTLINE_FEED_SAMPLE). "
            f"That makes {share:.1%} of traffic flagged; if the feed's overview says otherwise, pass --flagged-share."
        )
    else:
        raise DoubtlineError("DOUBTLINE_FEED_SAMPLE is 0, so the export's samples need --flagged-share to be weighed")
    queued = (row for row in rows if row.kind != "unqueued")
    return [replace(row, weight=weight if row.kind == "sampled" else 1.0) for row in queued], notes
