"""`doubtline dead-letters`: the records that workers could not process."""

from datetime import UTC, datetime

from doubtline.connectors.kafka.reader import Reader, place_of
from doubtline.connectors.kafka.topics import wait_for_topics
from doubtline.connectors.phrases import plural
from doubtline.ops.commands.topics import PATIENCE, keep_pace, publishing
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import console, safe
from doubtline.schemas import codec
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import DeadLetter
from doubtline.streams.engines.faust.records import RecordError, read_record
from doubtline.streams.engines.faust.roles import ROLES

_KEY_WIDTH = 80  # characters of a record's key that the list shows


def _letters(settings: Settings) -> list[tuple[int, DeadLetter]]:
    """The dead letters, numbered by their offset. A worker that crashed may have written one twice."""
    wait_for_topics(settings.cluster, PATIENCE, needed=["dead-letters"])
    letters: dict[tuple[str, float], tuple[int, DeadLetter]] = {}
    with Reader(settings.cluster, "dead-letters") as reader:
        for record in reader.between(reader.starts(), reader.ends()):
            if codec.holds(record.value or b"", DeadLetter):
                letter = codec.decode(record.value, DeadLetter)
                letters.setdefault((place_of(letter), letter.time), (record.offset, letter))
    return list(letters.values())


def list_all(settings: Settings) -> None:
    letters, out = _letters(settings), console()
    for number, letter in letters:
        when = f"{datetime.fromtimestamp(letter.time, UTC):%Y-%m-%dT%H:%M:%SZ}"
        key = (letter.key or b"").decode(errors="replace")[:_KEY_WIDTH]
        out.print(safe(f"{number}  {when}  {place_of(letter)}  key {key!r}  {letter.cause}"), soft_wrap=True)
    console(stderr=True).print(plural(len(letters), "dead letter"))


def resend(numbers: list[int], settings: Settings) -> int:
    letters = dict(_letters(settings))
    if unknown := [number for number in numbers if number not in letters]:
        raise DoubtlineError(f"there is no dead letter {unknown[0]}")
    roles = {settings.cluster.topic(role.source): role for role in ROLES.values()}
    sent = refused = 0
    with publishing(settings.cluster) as publisher:
        for number in numbers or letters:
            letter = letters[number]
            try:
                if letter.topic not in roles:
                    raise RecordError(f"no role reads {letter.topic}")
                role = roles[letter.topic]
                value = _original(letter, role.source, settings) if letter.value is None else letter.value
                event = read_record(None, value, *role.events, is_keyed=False)
            except RecordError as error:  # resending would only make another dead letter
                refused += 1
                console(stderr=True).print(safe(f"{number} is still unreadable: {error}", "red"), soft_wrap=True)
                continue
            sent += publisher.put(role.source, event.conversation_id.encode(), value)
            keep_pace(publisher)
    console().print(f"Resent {plural(sent, 'record')}.")
    return 1 if refused else 0


def _original(letter: DeadLetter, name: str, settings: Settings) -> bytes:
    with Reader(settings.cluster, name) as reader:
        for record in reader.between({letter.partition: letter.offset}, {letter.partition: letter.offset + 1}):
            return bytes(record.value)
    raise RecordError("it was too large to copy, and its topic has dropped it")
