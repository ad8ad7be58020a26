"""`doubtline forget`: removes one conversation."""

import time
from contextlib import closing

from doubtline.connectors.judge.records import Records
from doubtline.connectors.kafka.orders import end_for, give_order
from doubtline.connectors.kafka.reader import Reader
from doubtline.connectors.phrases import plural
from doubtline.ops.commands.topics import keep_pace, publishing
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import console, safe
from doubtline.schemas import codec
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Forget
from doubtline.schemas.state import Memory
from doubtline.streams import limits
from doubtline.streams.engines.embedded import engine as embedded
from doubtline.streams.engines.embedded.store import StateStore
from doubtline.streams.engines.faust.rows import unpack

_SEARCH_SECONDS = 20.0  # to look for the conversation, after the order to forget is sent


def forget(conversation_id: str, settings: Settings) -> None:
    if not 0 < len(conversation_id) <= limits.NAME_CHARACTERS:
        raise DoubtlineError(f"a conversation's id has from 1 to {limits.NAME_CHARACTERS} characters")
    if settings.detection.judge_cache.is_file() and (
        count := Records(settings.detection.judge_cache, settings.storage.cipher()).forget(
            conversation_id.encode(errors="replace").decode()
        )
    ):
        console().print(f"Erased {plural(count, 'answer')} of the judge's from its cache.")
    if settings.state:
        cipher = settings.storage.cipher()
        with closing(StateStore(settings.state, read_only=True, cipher=cipher)) as store:
            if store.get("claims", conversation_id, Memory) is None:
                raise DoubtlineError(f"the state in {settings.state} has no conversation {conversation_id!r}")
        with closing(StateStore(settings.state, cipher=cipher)) as store:
            embedded.forget(store, conversation_id)
        done = f"Erased {conversation_id} from {settings.state}."
    else:
        done = _forget_live(conversation_id.encode(errors="replace").decode(), settings)
    console().print(safe(done), soft_wrap=True)


def _forget_live(conversation_id: str, settings: Settings) -> str:
    """Sends the order to forget even for an unknown id, since the feed keeps a conversation longer than Kafka does."""
    key = conversation_id.encode()
    with publishing(settings.cluster) as publisher:

        def send(topic: str, order: Forget) -> None:
            publisher.publish(topic, order)
            keep_pace(publisher, 0)

        rows_end = end_for(settings.cluster, "claims-changelog", key)
        order = give_order(settings.cluster, conversation_id, send)
    done = f"Every role and consumer will forget {conversation_id}. The topics keep it until their retention ends."
    try:
        if _was_known(key, order.offsets["messages"], rows_end, settings):
            return done
    except TimeoutError:
        return f"{done}\nIt was not among the recent records, so check that the id is right."
    return (
        f"Kafka and the workers know no conversation {conversation_id!r} under the prefix {settings.cluster.prefix}: "
        "the id is wrong, or it is forgotten or has expired. "
        "The order was sent even so, in case the feed still holds it."
    )


def _was_known(key: bytes, messages_end: int, rows_end: int, settings: Settings) -> bool:
    deadline = time.monotonic() + _SEARCH_SECONDS
    with Reader(settings.cluster, "messages") as reader:
        if latest := reader.latest(key, messages_end, deadline):
            return not codec.holds(latest, Forget)
    with Reader(settings.cluster, "claims-changelog") as reader:
        stored = reader.latest(key, rows_end, deadline)
    try:
        return bool(stored and unpack(stored, key, settings.storage.cipher(), Memory).state != Memory())
    except DoubtlineError:  # a row exists, but cannot be decrypted; forgetting does not need the state key
        return True
