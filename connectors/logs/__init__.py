"""Reads logs in bounded memory. A bad record is reported, and the other records are still read.

`source` runs each file through these stages:

1. `files` opens folders and archives.
2. `json_values`, `delimited`, `workbooks`, `parquet_files` or `avro_files` cuts a file into records.
3. `formats` turns each record into a conversation, or into a piece of one.
4. `spool` groups the pieces on disk, and `assembly` joins them.
5. `cuts` marks the text that a logger cut short.
"""

from doubtline.connectors.logs.options import Options
from doubtline.connectors.logs.records import Conversation, LogSource, Rejected
from doubtline.connectors.logs.source import Logs

__all__ = ["Conversation", "LogSource", "Logs", "Options", "Rejected"]
