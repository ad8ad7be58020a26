"""The flags for what cannot be detected from a file's content."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from doubtline.connectors.decoding import check_encoding
from doubtline.connectors.logs.formats import FORMATS
from doubtline.connectors.logs.formats.columns import FIELDS
from doubtline.schemas.errors import DoubtlineError

_CONTAINERS = ("json", "jsonl", "csv", "tsv", "avro", "parquet", "xlsx")


@dataclass(frozen=True)
class Options:
    format: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # from a field to the user's name for it
    encoding: str | None = None
    dates: str | None = None

    @classmethod
    def parse(cls, format: str | None, columns: Sequence[str], encoding: str | None, dates: str | None) -> "Options":
        if format and format.lower() not in (*FORMATS, *_CONTAINERS):
            raise DoubtlineError(f"--format {format}: choose from {', '.join([*FORMATS, *_CONTAINERS])}")
        if dates and dates.lower() not in ("dmy", "mdy"):
            raise DoubtlineError(f"--dates {dates}: choose dmy (day first) or mdy (month first)")
        check_encoding(encoding)
        pairs = dict(_pair(each) for given in columns for each in given.split(",") if each.strip())
        return cls(format and format.lower(), pairs, encoding, dates and dates.lower())


def _pair(text: str) -> tuple[str, str]:
    name, equals, column = (each.strip() for each in text.partition("="))
    if not equals or name.lower() not in FIELDS:
        raise DoubtlineError(f"--columns {text}: expected FIELD=COLUMN, where FIELD is one of {', '.join(FIELDS)}")
    return name.lower(), column
