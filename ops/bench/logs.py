"""How the time and memory of reading and grouping grow with a log. No answer is judged."""

import csv
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

from doubtline.connectors.logs import Conversation, Logs
from doubtline.connectors.phrases import CAUSE_CHARACTERS
from doubtline.schemas.errors import DoubtlineError

_ANSWERS = 3  # in each conversation
_PADDING = "It ships within days, and a refund goes to your card. " * 18


def _turns(number: int, answers: int) -> list[dict[str, str]]:
    roles = ("user", "assistant") * answers
    return [{"role": role, "content": f"Order {number}, turn {turn}: {_PADDING}"} for turn, role in enumerate(roles)]


def _scattered(conversations: int, rows: int) -> Iterator[tuple[int, int]]:
    """Interleaves the conversations, last rows first, so that none is complete until near the end of the file."""
    return ((number, row) for row in reversed(range(rows)) for number in range(conversations))


def _array(out: TextIO, conversations: int) -> None:
    for number in range(conversations):
        out.write(("," if number else "[") + json.dumps({"id": number, "messages": _turns(number, _ANSWERS)}))
    out.write("]")


def _table(out: TextIO, conversations: int) -> None:
    writer = csv.writer(out)
    writer.writerow(["conversation_id", "time", "role", "content"])
    for number, turn in _scattered(conversations, 2 * _ANSWERS):
        writer.writerow([number, f"2026-03-14 09:30:0{turn}", *_turns(number, _ANSWERS)[turn].values()])


def _requests(out: TextIO, conversations: int) -> None:
    for number, earlier in _scattered(conversations, _ANSWERS):
        *history, answer = _turns(number, earlier + 1)
        reply: dict[str, Any] = {"id": f"{number}-{earlier}", "created": earlier, "choices": [{"message": answer}]}
        print(json.dumps({"request": {"messages": history}, "response": reply}), file=out)


_KINDS: dict[str, Callable[[TextIO, int], None]] = {
    "one JSON array on one line": _array,
    "CSV, a row a message, scattered": _table,
    "requests with no ids, scattered": _requests,
}


def growth(megabytes: Sequence[float] = (20, 200)) -> None:
    with TemporaryDirectory() as folder:
        log = Path(folder, "log")
        for name, write in _KINDS.items():
            with log.open("w", newline="") as out:
                write(out, 10)
            conversation_bytes = log.stat().st_size / 10
            small, large = (_measured(log, write, round(size * 2**20 / conversation_bytes)) for size in megabytes)
            times = large[0] / small[0]
            print(
                f"{name}: {megabytes[0]} MB in {small[0]:.1f} s and {small[1]:.0f} MB of memory, "
                f"{megabytes[1]} MB in {large[0]:.1f} s and {large[1]:.0f} MB. "
                f"That is {times:.1f} times the time and {large[1] / small[1]:.2f} times the memory."
            )


def _measured(log: Path, write: Callable[[TextIO, int], None], conversations: int) -> tuple[float, float]:
    """Processor seconds, and megabytes at the peak, of a process that only reads the log."""
    with log.open("w", newline="") as out:
        write(out, conversations)
    found = subprocess.run([sys.executable, "-m", __name__, log], capture_output=True, text=True)
    if found.returncode or json.loads(found.stdout)[:2] != [conversations, conversations * _ANSWERS]:
        raise DoubtlineError(
            f"the log that was being measured was misread: {found.stdout}{found.stderr[-CAUSE_CHARACTERS:]}"
        )
    seconds, peak = json.loads(found.stdout)[2:]
    return seconds, peak


def _read(log: Path) -> None:
    began = time.process_time()
    conversations = answers = 0
    for record in Logs([log]):
        assert isinstance(record, Conversation), record
        conversations += 1
        answers += sum(each.gets_verdict for each in record.messages)
    # Read the peak from /proc, since the peak from getrusage starts at the parent process's size.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10
    print(json.dumps([conversations, answers, time.process_time() - began, peak]))


if __name__ == "__main__":
    _read(Path(sys.argv[1]))
