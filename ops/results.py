"""What `check` returns: verdicts that turn into dicts, JSON or a data frame, and that a notebook can display."""

import html
from collections.abc import Iterator, Sequence
from typing import Any, Self, overload

import msgspec

from doubtline.connectors.coverage import describe_coverage
from doubtline.connectors.phrases import plural
from doubtline.connectors.verdict_file import to_line
from doubtline.connectors.wording import AnswerTexts, parts_of, pieces
from doubtline.ops.terminal import visible
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Verdict

_AROUND = 300  # characters shown on each side of a mark
_SHOWN = 10  # answers, and findings of each
_COLOURS = {"ALLOW": "#2e8b57", "HUMAN_IN_THE_LOOP": "#c77700", "BLOCK": "#d1242f"}  # legible on light and dark


class Result(Verdict, frozen=True, kw_only=True):
    """A verdict, with the text that it is about."""

    wording: AnswerTexts
    row: Any = None  # the index of the row that it came from, if that row had no id

    @classmethod
    def of(cls, verdict: Verdict, wording: AnswerTexts, row: Any) -> Self:
        return cls(**msgspec.structs.asdict(verdict), wording=wording, row=row)

    @property
    def flagged(self) -> bool:
        return self.decision != "ALLOW"

    @property
    def text(self) -> str:
        return self.wording.answer

    def to_json(self) -> str:
        """A line of `replay --out`."""
        return to_line(Verdict(**{name: getattr(self, name) for name in Verdict.__struct_fields__})).decode().rstrip()

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(self.to_json(), type=dict[str, Any])

    def _marked(self) -> Iterator[tuple[str, list[tuple[str, bool]]]]:
        return (
            (each.kind, list(pieces(each.text, each.marks, _AROUND))) for each in parts_of(self.wording, self.findings)
        )

    def _heading(self) -> str:
        return f"{self.conversation_id}, turn {self.turn}. Risk {self.risk:.2f}. {describe_coverage(self)}."

    def __repr__(self) -> str:
        texts = ("".join(f"⟦{text}⟧" if is_marked else text for text, is_marked in part) for _, part in self._marked())
        return visible(f"<{self.decision} {self._heading()} {' '.join(' '.join(texts).split())}>")

    def _repr_html_(self) -> str:
        colour = _COLOURS[self.decision]
        lines = [f'<b style="color:{colour}">{self.decision}</b> <small>{_escaped(self._heading())}</small>']
        for kind, part in self._marked():
            text = "".join(
                f"<mark>{_escaped(each)}</mark>" if is_marked else _escaped(each) for each, is_marked in part
            )
            label = "" if kind == "answer" else f"<small>{kind}:</small> "
            lines.append(f'<div dir="auto" style="white-space:pre-wrap;margin:.3em 0">{label}{text}</div>')
        for finding in self.findings[:_SHOWN]:
            quotes = "".join(f"<br>{_escaped(each.source)}: <q>{_escaped(each.quote)}</q>" for each in finding.evidence)
            lines.append(
                f"<div><small><b>{_escaped(finding.type)}</b> {_escaped(finding.reason)}{quotes}</small></div>"
            )
        style = f"border-left:3px solid {colour};padding-left:.8em;margin:.8em 0"
        # Without these classes, MathJax would read the text between two prices as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(lines)}</div>'


def _escaped(text: str) -> str:
    return html.escape(visible(text.replace("\r\n", "\n")))


class Results(Sequence[Result]):
    def __init__(self, results: list[Result], rejected: list[str], notes: dict[str, int]) -> None:
        self._results = results
        self.rejected = rejected  # the place and cause of each record that could not be read
        self.notes = notes  # what the readers assumed, with counts

    def __len__(self) -> int:
        return len(self._results)

    @overload
    def __getitem__(self, index: int) -> Result: ...

    @overload
    def __getitem__(self, index: slice) -> "Results": ...

    def __getitem__(self, index: int | slice) -> "Result | Results":
        return self._subset(self._results[index]) if isinstance(index, slice) else self._results[index]

    def _subset(self, results: list[Result]) -> "Results":
        return Results(results, self.rejected, self.notes)

    @property
    def flagged(self) -> "Results":
        return self._subset([each for each in self if each.flagged])

    def to_dicts(self) -> list[dict[str, Any]]:
        return [each.to_dict() for each in self]

    def to_json(self, lines: bool = False) -> str:
        """An array; or with `lines`, what `replay --out` writes."""
        return "".join(f"{each.to_json()}\n" for each in self) if lines else f"[{','.join(map(Result.to_json, self))}]"

    def to_pandas(self) -> Any:
        """One row for each answer. Where the input's rows had no ids, it has their index, and so joins back to them."""
        try:
            import pandas
        except ModuleNotFoundError:
            raise DoubtlineError("a data frame needs an extra: install Doubtline as `doubtline[pandas]`") from None
        rows = []
        for result in self:
            fields = result.to_dict()
            first = {name: fields.pop(name) for name in ("conversation_id", "turn", "decision", "risk")}
            own = {"flagged": result.flagged, "types": list(dict.fromkeys(each.type for each in result.findings))}
            rows.append(first | own | {"text": result.text} | fields.pop("scores") | fields)
        index = [each.row for each in self]
        return pandas.DataFrame(rows, index=None if any(each is None for each in index) else pandas.Index(index))

    def _summary(self) -> str:
        parts = [plural(len(self), "answer"), f"{len(self.flagged):,} flagged"]
        if self.rejected:
            parts.append(f"{plural(len(self.rejected), 'record')} rejected")
        return ", ".join(parts)

    def __repr__(self) -> str:
        return f"<Results: {self._summary()}>"

    def _repr_html_(self) -> str:
        riskiest = sorted(self, key=lambda each: (not each.flagged, -each.risk))[:_SHOWN]
        heading = self._summary()
        if len(self) > _SHOWN:
            heading += f". The {_SHOWN} riskiest:"
        notes = "".join(f"<br><small>{_escaped(note)}: {count:,}</small>" for note, count in self.notes.items())
        return f"<p><b>{heading}</b>{notes}</p>{''.join(each._repr_html_() for each in riskiest)}"
