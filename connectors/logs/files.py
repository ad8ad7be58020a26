"""Opens files, folders, standard input, gzip and zip."""

import gzip
import io
import lzma
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import IO, cast

from doubtline.connectors.logs.records import FileError, Rejected
from doubtline.schemas.errors import DoubtlineError

EXPANSION = 300  # times an archive's own size; deflate gives about 1,000 on one repeated byte
EXPANDED_BYTES = 64 * 2**20  # an archive of any size may expand to this much
ARCHIVE_DEPTH = 3
OPENING_BYTES = 512  # enough to tell a file's type; tar's signature comes last, at byte 257
_BLOCK_BYTES = 2**20
READ_ERRORS = (FileError, OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_LOG_SUFFIX = re.compile(r"\.(json|jsonl|ndjson|csv|tsv|avro|parquet|xlsx?|ods|zip|gz|tgz|zst|bz2|xz)$", re.IGNORECASE)
_EXPORT = re.compile(r"conversations(-\d+)?\.json")
_UNSUPPORTED = {
    rb"\xd0\xcf\x11\xe0": "an old Office file, or one with a password; save it as .xlsx, with no password",
    rb"ARROW1": "an Arrow or Feather file; save it as Parquet",
    rb"\x28\xb5\x2f\xfd|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|.{257}ustar[\0 ]": "an archive other than gzip or zip; unpack it",
}


@dataclass(frozen=True)
class LogFile:
    name: str  # the path that messages show to the user
    short: str  # a short name, used to make ids for conversations that have none
    may_be_other: bool = False  # it came with a folder or an archive, and need not be a log


def listed(paths: Sequence[Path], leave_out: Path | None = None) -> Iterator[tuple[Path, LogFile]]:
    for path in paths:
        if str(path) == "-":
            yield path, LogFile("stdin", "stdin")
        elif path.is_dir():
            names = [each for each in _names_in(path) if not leave_out or (path / each).resolve() != leave_out]
            yield from ((path / each.short, each) for each in _entries(str(path), names))
        elif path.exists():
            yield path, LogFile(str(path), path.name)
        else:
            raise DoubtlineError(f"{path}: no such file")


def _names_in(folder: Path) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise error

    for parent, inner, names in os.walk(folder, onerror=refuse):
        inner[:] = [each for each in inner if not each.startswith(".")]
        yield from (path.relative_to(folder).as_posix() for each in names if (path := Path(parent, each)).is_file())


def _entries(parent: str, names: Sequence[str], may_be_other: bool = False) -> Iterator[LogFile]:
    """ChatGPT's and Claude's exports keep the account and its uploads beside the conversations."""
    exports = {path.parent for path in map(PurePosixPath, names) if _EXPORT.fullmatch(path.name)}
    for name in sorted(set(names)):
        path = PurePosixPath(name)
        if not any(part.startswith((".", "__MACOSX", "~$")) and part != ".." for part in path.parts):
            is_export_extra = not exports.isdisjoint(path.parents) and not _EXPORT.fullmatch(path.name)
            yield LogFile(f"{parent}/{name}", name, may_be_other or is_export_extra or not _LOG_SUFFIX.search(name))


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, FileError) else f"cannot be read: {getattr(error, 'strerror', 0) or error}"


class Unpacker:
    """Unpacks one file. Nested archives share one limit on expanded size, which is checked before parsing."""

    def __init__(self) -> None:
        self._allowance = self._spent = 0

    def files(
        self, stream: io.BufferedReader, entry: LogFile, depth: int = 0
    ) -> Iterator[tuple[io.BufferedReader, LogFile] | Rejected]:
        opening = stream.peek(OPENING_BYTES)
        if not opening.startswith((b"\x1f\x8b", b"PK\x03\x04", b"PK\x05\x06")):
            yield stream, entry
            return
        if depth == ARCHIVE_DEPTH:
            raise FileError(f"archives are nested deeper than the limit of {ARCHIVE_DEPTH}")
        with seekable(stream) as packed:
            self._allowance = self._allowance or allowance_of(packed)
            if opening.startswith(b"PK"):
                yield from self._members(packed, entry, depth)
            else:
                self._measure(packed)
                with gzip.open(packed) as inner:
                    short = re.sub(r"(?i)\.gz$", "", entry.short)
                    yield from self.files(cast(io.BufferedReader, inner), replace(entry, short=short), depth + 1)

    def _spend(self, size: int) -> None:
        self._spent += size
        if self._spent > self._allowance:
            raise FileError(f"it expands past the limit of {EXPANSION} times its size; if you trust it, unpack it")

    def _measure(self, packed: IO[bytes]) -> None:
        """Counts the expanded bytes, since gzip's stated size cannot be trusted.

        Damage is ignored here. The later read reports it, and keeps the records before it.
        """
        start = packed.tell()
        with suppress(OSError, EOFError, zlib.error), gzip.open(packed) as inner:
            while block := inner.read1(_BLOCK_BYTES):
                self._spend(len(block))
        packed.seek(start)

    def _members(
        self, packed: IO[bytes], entry: LogFile, depth: int
    ) -> Iterator[tuple[io.BufferedReader, LogFile] | Rejected]:
        try:
            archive = zipfile.ZipFile(packed)
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise FileError(f"the zip archive is damaged or cut short ({error})") from None
        names = [name for name in archive.namelist() if not name.endswith("/")]
        is_workbook = "xl/workbook.xml" in names
        if not is_workbook and ("[Content_Types].xml" in names or {"mimetype", "content.xml"} <= set(names)):
            if entry.may_be_other:
                return
            raise FileError("this is an office document of a kind that is not read; save its table as .xlsx")
        self._spend(sum(each.file_size for each in archive.infolist()))  # zipfile never exceeds the stated size
        if is_workbook:
            for name in names:
                _opened(archive, name).close()  # refuses what could expand without bound
            packed.seek(0)
            yield cast(io.BufferedReader, packed), entry
            return
        for member in _entries(entry.name, names, entry.may_be_other):
            try:
                with _opened(archive, member.short) as inner:
                    yield from self.files(cast(io.BufferedReader, inner), member, depth + 1)
            except READ_ERRORS as error:
                if self._spent > self._allowance:
                    raise
                yield Rejected(member.name, cause_of(error))


def _opened(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    info = archive.getinfo(name)
    if info.flag_bits & 1:
        raise FileError("it has a password; unpack it")
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile expands the others unbounded
        raise FileError("it is compressed by a method other than deflate; unpack it")
    try:
        return archive.open(info)
    except (NotImplementedError, ValueError, OverflowError) as error:
        raise FileError(f"the zip archive is damaged ({error})") from None


def allowance_of(packed: IO[bytes]) -> int:
    """How many bytes a compressed file may expand to."""
    return max(EXPANDED_BYTES, EXPANSION * os.fstat(packed.fileno()).st_size)


@contextmanager
def seekable(stream: io.BufferedReader) -> Iterator[IO[bytes]]:
    """The stream if it is a file on disk, and else a copy. An archive's member can seek only by reading again."""
    if isinstance(stream, io.BufferedReader | io.BufferedRandom) and stream.seekable():
        yield stream
        return
    with TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


def refuse_other_kinds(opening: bytes) -> None:
    for magic, advice in _UNSUPPORTED.items():
        if re.match(magic, opening, re.DOTALL):
            raise FileError(f"this is {advice}")
