"""LangSmith's runs, from its API, its SDKs or a bulk export. The fields are those of `langsmith.schemas.Run`."""

from collections.abc import Iterator
from dataclasses import replace

from doubtline.connectors.logs.formats import chains, payloads
from doubtline.connectors.logs.formats.cells import cell, required_structure, structured
from doubtline.connectors.logs.formats.values import FAILED, fields, first, objects, passages, plain
from doubtline.connectors.logs.records import ConversationPiece, Found, Json, LogRecord

NEEDS = '"run_type", and "inputs" or "outputs"'
_THREADS = "thread_id", "session_id", "conversation_id"  # in the metadata; a run's own `session_id` is its project


def recognises(row: Json) -> bool:
    names = set(map(plain, row))
    # A run that is copied from the web page has its ids apart from the rest, and no type.
    is_run = "runtype" in names or ("langsmith" in names and "messages" not in names)
    return is_run and not names.isdisjoint(("inputs", "outputs", "dottedorder"))


def read(record: LogRecord) -> Iterator[Found]:
    run = {plain(key): cell(key, value, record.is_cells) for key, value in record.value.items()}
    for number, child in enumerate(objects(structured(run.get("childruns")), "child_runs"), 1):
        inherited = {"trace_id": first(run, "traceid", "id"), "parent_run_id": run.get("id") or "root"}
        value = inherited | {key: each for key, each in child.items() if each is not None}
        yield replace(record, place=f"{record.place} (child run {number:,})", value=value)
    kind = str(run.get("runtype") or "").lower()
    is_root = not run.get("parentrunid")
    extra = fields(structured(run.get("extra")))
    metadata = fields(structured(first(run, "metadata", "custommetadata"))) | fields(extra.get("metadata"))
    run_id = first(run, "id", "runid")
    trace_id = run.get("traceid") or (run_id if is_root else None)
    piece = ConversationPiece(
        "call" if kind == "llm" else "summary",
        trace_id or run.get("parentrunid"),
        first(metadata, *_THREADS),
        time=run.get("starttime"),
        end=run.get("endtime"),
        model=metadata.get("ls_model_name"),
        trace_id=trace_id,
        span_id=run_id,
    )
    if piece.session is not None:
        yield ConversationPiece("session", piece.unit, piece.session)
    if kind not in ("llm", "retriever") and not (is_root and kind in ("chain", "")):
        return
    given, returned = (required_structure(run.get(key), key) for key in ("inputs", "outputs"))
    if kind == "retriever":
        if (context := passages(returned)) is not None:
            yield replace(piece, kind="retrieval", context=context)
    elif run.get("error") or not returned:
        yield from [FAILED] if kind == "llm" else ()
    elif kind == "llm":
        parameters = fields(extra.get("invocation_params"))
        offered = {key: parameters[key] for key in ("tools", "functions") if parameters.get(key)}
        yield from payloads.calls(piece, given, returned, offered)
    else:
        yield from chains.calls(piece, given, returned)
