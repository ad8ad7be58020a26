"""Adds to the knowledge store, removes from it, and searches it."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec
from rich.padding import Padding
from rich.progress import Progress
from rich.text import Text

from doubtline.connectors.decoding import check_encoding
from doubtline.connectors.knowledge.files import SUFFIXES, Chunk, files_in, read_file
from doubtline.connectors.knowledge.index import Embedder
from doubtline.connectors.knowledge.store import KnowledgeStore
from doubtline.connectors.logs import Rejected
from doubtline.connectors.phrases import plural
from doubtline.connectors.settings import Detection
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import console, print_trimmed, safe
from doubtline.schemas.errors import DoubtlineError

_LOG_EVERY_CHUNKS = 2000  # between progress lines when stderr is not a terminal


def with_store(settings: Settings) -> Detection:
    """The settings with the default store, if they name none."""
    path = settings.detection.knowledge or settings.database("knowledge")
    return settings.detection.model_copy(update={"knowledge": path})


def existing(settings: Settings, embeds: bool = False) -> KnowledgeStore:
    detection = with_store(settings)
    store = detection.store(detection.embedder() if embeds else None)
    assert store
    return store


def add(paths: Sequence[Path], settings: Settings, encoding: str | None = None) -> int:
    check_encoding(encoding)
    files, detection = list(dict.fromkeys(files_in(paths))), with_store(settings)
    if not files or not any(each.exists() for each in files):
        cause = f"{files[0]}: no such file" if files else f"no file there ends in {', '.join(SUFFIXES)}"
        raise DoubtlineError(cause)
    assert detection.knowledge
    embedder, store, counts = detection.embedder(), KnowledgeStore(detection.knowledge), Counter[str]()
    known = store.files()
    for file in files:
        records = list(read_file(file, encoding))
        chunks = [each for each in records if isinstance(each, Chunk)]
        rejected = [each for each in records if isinstance(each, Rejected)]
        if not records:
            rejected = [Rejected(str(file), "it holds no text")]
        counts["rejected"] += len(rejected)
        for place, cause in ((each.place, each.cause) for each in rejected):
            console(stderr=True).print(safe(f"{place}: {cause}", "red"), soft_wrap=True)
        if chunks or (not records and _stored_path(file) in known):  # an unreadable file keeps its old chunks
            is_new = store.put(_stored_path(file), chunks)
            counts["unchanged" if not is_new else "replaced" if _stored_path(file) in known else "added"] += 1
    if embedder:
        _embed(store, embedder)
    done = ", ".join(
        f"{plural(counts[each], 'file')} {each}" for each in ("added", "replaced", "unchanged") if counts[each]
    )
    console().print(safe(f"{done or 'Nothing added'}. {size_of(store)}."), soft_wrap=True)
    if settings.detection.knowledge is None:
        console().print(
            safe(f"To check answers against it, set DOUBTLINE_KNOWLEDGE={detection.knowledge}"), soft_wrap=True
        )
    return int(counts["rejected"] > 0)


def _embed(store: KnowledgeStore, embedder: Embedder) -> None:
    lacking, errors = store.lacking_vectors(embedder), console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Embedding", total=len(lacking))
        for done in store.embed(lacking, embedder):
            bar.update(task, completed=done)
            if not errors.is_terminal and done % _LOG_EVERY_CHUNKS == 0:
                errors.print(f"{done:,} of {len(lacking):,} chunks embedded")


def remove(paths: Sequence[Path], settings: Settings) -> int:
    store = existing(settings)
    known = store.files()
    under = {path: [each for each in known if Path(each).is_relative_to(_stored_path(path))] for path in paths}
    for path in (each for each in paths if not under[each]):
        console(stderr=True).print(
            safe(f"{path}: the store has no file at {_stored_path(path)}", "red"), soft_wrap=True
        )
    if files := sorted({each for found in under.values() for each in found}):
        store.remove(files)
    console().print(safe(f"{plural(len(files), 'file')} removed. {size_of(store)}."), soft_wrap=True)
    return int(not all(under.values()))


def search(query: str, limit: int, as_json: bool, settings: Settings) -> None:
    with existing(settings, embeds=True).snapshot() as snapshot:
        [hits] = snapshot.search([query.encode(errors="replace").decode()], limit)
    out = console()
    if as_json:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(hits))
        return
    for hit in hits:
        out.print(safe(hit.id, "bold") + Text(f"  relevance {hit.relevance:.2f}  Q {hit.q_value:.2f}"))
        place = safe(" > ".join(filter(None, (hit.file, hit.heading))), "cyan")
        print_trimmed(out, Padding.indent(Text("\n").join([place, *map(safe, hit.text.splitlines())]), 2))
        out.print()
    if not hits:
        out.print("No chunk matches.")


def size_of(store: KnowledgeStore) -> str:
    files = store.files()
    return f"{store.database.path} has {plural(sum(files.values()), 'chunk')} of {plural(len(files), 'file')}"


def _stored_path(path: Path) -> str:
    """Symlinks are not resolved, so that a file is still replaced after its link gets a new target."""
    return os.path.abspath(path).encode(errors="replace").decode()
