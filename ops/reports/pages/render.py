"""Fills a template. All text is escaped, and direction overrides in it are shown, not obeyed."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from doubtline.connectors.coverage import describe_coverage, unchecked_reasons
from doubtline.connectors.phrases import plural
from doubtline.connectors.verdict_sheet import moment_of
from doubtline.connectors.wording import AnswerTexts, Span, clipped, parts_of, pieces
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import percent, visible
from doubtline.schemas.events import Finding, Verdict

_AROUND = 300  # characters shown on each side of a mark
_SOURCE_CHARACTERS = 100  # of the input files' names


@dataclass(frozen=True)
class Card:
    """One answer on a page."""

    verdict: Verdict
    wording: AnswerTexts | None
    findings: Sequence[Finding]
    spans: Iterable[Span] = ()  # to mark where there are no findings
    before: Verdict | None = None

    @property
    def parts(self) -> list[tuple[str, list[tuple[str, bool]]]]:
        """The kind and the pieces of each part of the answer."""
        parts = parts_of(self.wording, self.findings, self.spans) if self.wording else []
        return [(each.kind, list(pieces(each.text, each.marks, _AROUND))) for each in parts]

    @property
    def coverage(self) -> str:
        reasons = (f"Not checked ({count}): {why}." for why, count in unchecked_reasons(self.verdict.claims).items())
        return " ".join([f"{describe_coverage(self.verdict)}.", *reasons])

    @property
    def when(self) -> str:
        return f"{moment:%Y-%m-%d %H:%M} UTC" if (moment := moment_of(self.verdict)) else ""


def write_page(path: Path, template: str, source: str, settings: Settings, **values: object) -> None:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # lazy, for a faster start with no report

    environment = Environment(
        loader=PackageLoader("doubtline.ops.reports.pages", ""),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: visible(value.replace("\r\n", "\n")) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "plural": plural, "number": "{:,}".format, "clipped": clipped}
    # Reports get shared, so show file names without the author's folders.
    names = ", ".join(Path(each).name or each for each in source.split(", "))
    detection = settings.detection
    files = {"weights": detection.weights, "store": detection.knowledge}
    made_with = [
        f"Doubtline {version('doubtline')}",
        "no model (--fast)"
        if detection.fast
        else f"model {detection.model.name}"
        if detection.model
        else "default model",
        f"policy {detection.policy.name}" if detection.policy else "default policy",
        *(f"{what} {file.name}" for what, file in files.items() if file),
        *([f"judge {detection.judge_model}"] if detection.judge_url else []),
    ]
    page = environment.get_template(template).render(
        source=clipped(names, _SOURCE_CHARACTERS), made_with=made_with, **values
    )
    with open(path, "w", encoding="utf-8", errors="replace", opener=_owner_only) as file:
        file.write(page)


def _owner_only(path: str, flags: int) -> int:
    """Only the owner may read a report, since it quotes users' text."""
    return os.open(path, flags, 0o600)
