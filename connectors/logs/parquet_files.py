"""Cuts a Parquet file into records, a few rows at a time."""

import io
from collections.abc import Iterator
from typing import Any

import pyarrow
import pyarrow.parquet

from doubtline.connectors.logs.files import EXPANSION, LogFile, allowance_of, seekable
from doubtline.connectors.logs.records import PARSER_ERROR_CHARACTERS, FileError, LogRecord, Rejected
from doubtline.connectors.logs.typed import record_of

_BATCH_ROWS = 16  # dictionary encoding can repeat a huge value in every row, so few rows are expanded at once
_BUFFER_BYTES = 2**20  # without a buffer size, pyarrow loads each column of a row group whole


def records(stream: io.BufferedReader, entry: LogFile) -> Iterator[LogRecord | Rejected]:
    with seekable(stream) as data:
        number = 0
        try:
            file = pyarrow.parquet.ParquetFile(data, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(each.total_byte_size for each in groups) > allowance_of(data):
                raise FileError(f"it expands past the limit of {EXPANSION} times its size; save it with no compression")
            schema = pyarrow.schema(map(_in_microseconds, file.schema_arrow))
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                for row in pyarrow.Table.from_batches([batch]).cast(schema, safe=False).to_pylist():
                    number += 1
                    yield record_of({name: _plain(value) for name, value in row.items()}, entry, number)
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError, RecursionError) as error:
            raise FileError(
                f"the Parquet file is damaged or cut short at row {number + 1:,} ({error!s:.{PARSER_ERROR_CHARACTERS}})"
            ) from None


def _in_microseconds(field: Any) -> Any:
    """pandas writes times in nanoseconds, which pyarrow can give back only if pandas is installed."""
    kind = field.type
    if pyarrow.types.is_timestamp(kind):
        return field.with_type(pyarrow.timestamp("us", kind.tz))
    if pyarrow.types.is_duration(kind):
        return field.with_type(pyarrow.duration("us"))
    if pyarrow.types.is_struct(kind):
        return field.with_type(pyarrow.struct(map(_in_microseconds, kind)))
    if pyarrow.types.is_list(kind):
        return field.with_type(pyarrow.list_(_in_microseconds(kind.value_field)))
    return field


def _plain(value: Any) -> Any:
    """The value as it was in JSON. Parquet gives each object in a column the keys of all the others, as nulls."""
    if isinstance(value, list) and value and isinstance(value[0], tuple):  # a map
        value = {str(key): each for key, each in value}
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if value != value else value  # NaN, which is pandas' empty cell
