"""The embedded engine's tables: one RocksDB folder, changed in atomic commits."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from rocksdict import AccessType, BlockBasedOptions, Cache, Options, Rdict, WriteBatch

from doubtline.schemas import codec
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.engines.cipher import PLAIN, Cipher

Record = TypeVar("Record", bound=Struct)
FORMAT = 3
_STAMP = "doubtline-state"
_KEY_CHECK = b"key-check"
_MEGABYTE = 2**20
_QUOTED_CHARACTERS = 20  # of an unknown stamp, in an error message


def _options() -> Options:
    """RocksDB's defaults would take hundreds of megabytes as the folder grows."""
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_write_buffer_size(2 * _MEGABYTE)
    options.set_max_open_files(64)
    options.set_keep_log_file_num(2)
    table = BlockBasedOptions()
    table.set_block_cache(Cache(2 * _MEGABYTE))
    table.set_cache_index_and_filter_blocks(True)
    table.set_bloom_filter(10, False)
    options.set_block_based_table_factory(table)
    return options


class Tables:
    """Rows in memory, and the changes to them."""

    def __init__(self, name: str, rows: dict[bytes, bytes]) -> None:
        self.name, self._rows = name, rows
        self._changes: dict[bytes, Struct | bytes] = {}

    def get(self, table: str, key: str, kind: type[Record]) -> Record | None:
        found = self._find(table, key)
        if found is None or isinstance(found, kind):
            return found
        assert isinstance(found, bytes)
        try:
            return codec.decode(found, kind)
        except codec.CodecError as error:
            raise DoubtlineError(f"{self.name} cannot be read at {table}/{key}: {error}") from error

    def get_text(self, table: str, key: str) -> str | None:
        found = self._find(table, key)
        return found.decode() if isinstance(found, bytes) else None

    def put(self, table: str, key: str, value: Struct | str) -> None:
        self._changes[_key(table, key)] = value.encode() if isinstance(value, str) else value

    def settle(self) -> dict[bytes, bytes]:
        """Applies the changes since the last call to the rows, and returns them."""
        changes = self._encoded()
        self._rows |= changes
        self._changes.clear()
        return changes

    def _encoded(self) -> dict[bytes, bytes]:
        return {key: each if isinstance(each, bytes) else codec.encode(each) for key, each in self._changes.items()}

    def _find(self, table: str, key: str) -> Struct | bytes | None:
        full = _key(table, key)
        return self._changes[full] if full in self._changes else self._stored(full)

    def _stored(self, key: bytes) -> bytes | None:
        return self._rows.get(key)


class StateStore(Tables):
    def __init__(self, folder: Path, read_only: bool = False, cipher: Cipher = PLAIN) -> None:
        super().__init__(f"the state in {folder}", {})
        self._folder, self._cipher = folder, cipher
        is_older = self._check_stamp(read_only) < FORMAT
        access = AccessType.read_only() if read_only else AccessType.read_write()
        try:
            self._db = Rdict(str(folder / "tables"), _options(), access_type=access)
        except Exception as error:  # rocksdict raises nothing narrower
            cause = "another replay is using it" if "lock" in str(error).lower() else str(error)
            raise DoubtlineError(f"cannot open the state in {folder}: {cause}") from error
        try:
            cipher.verify(self._db.get(_KEY_CHECK), f"the state in {folder}")
        except DoubtlineError:
            self.close()
            raise
        if cipher.key_check and not read_only:
            self._db.put(_KEY_CHECK, cipher.key_check)
        if is_older and not read_only:  # its rows are read as they are, and written anew as they change
            (folder / "stamp.new").write_text(f"{FORMAT}\n")
            (folder / "stamp.new").replace(folder / _STAMP)

    def _check_stamp(self, read_only: bool) -> int:
        folder, stamp = self._folder, self._folder / _STAMP
        found = stamp.read_text(errors="replace").strip() if stamp.is_file() else ""
        if found and found not in map(str, range(1, FORMAT + 1)):
            raise DoubtlineError(
                f"the state in {folder} has format {found[:_QUOTED_CHARACTERS]}; this release reads format {FORMAT}"
            )
        if not found:
            if read_only:
                raise DoubtlineError(f"{folder} is not a state folder; `doubtline replay --state` makes one")
            if folder.is_file() or (folder.is_dir() and any(each != stamp for each in folder.iterdir())):
                raise DoubtlineError(f"{folder} is neither a state folder nor an empty one")
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            stamp.write_text(f"{FORMAT}\n")
        return int(found or FORMAT)

    def lend(self, rows: Iterable[tuple[str, str]]) -> Tables:
        """A copy of these rows, by table and key, for another process to work on."""
        found = {full: self._stored(full) for full in (_key(*row) for row in rows)}
        return Tables(self.name, {key: value for key, value in found.items() if value is not None})

    def take_back(self, changes: Mapping[bytes, bytes]) -> None:
        self._changes.update(changes)

    def erase(self, tables: Iterable[str], key: str) -> None:
        """Deletes rows now, and compacts the files so that their text is gone from the disk."""
        for table in tables:
            self._db.delete(_key(table, key))
        self._db.flush()
        self._db.compact_range(None, None)

    def commit(self) -> None:
        batch = WriteBatch(raw_mode=True)
        for key, value in self._encoded().items():
            batch.put(key, self._cipher.seal(value, key))
        try:
            self._db.write(batch)
        except Exception as error:
            raise DoubtlineError(f"cannot write the state in {self._folder}: {error}") from error
        self._changes.clear()

    def close(self) -> None:
        """Drops what was not committed."""
        self._db.close()

    def _stored(self, key: bytes) -> bytes | None:
        stored = self._db.get(key)
        return None if stored is None else self._cipher.open(stored, key)


def _key(table: str, key: str) -> bytes:
    return f"{table}/{key}".encode(errors="replace")
