"""What one long agent run costs Kafka, when every request resends the whole history."""

import json
import sysconfig
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from doubtline.connectors.llm.chat import read_conversation
from doubtline.ops.bench.rig import open_rig
from doubtline.ops.commands.topics import keep_pace, publishing
from doubtline.schemas import codec
from doubtline.schemas.events import Transcript

_RUNS = (200, 4000), (500, 8000)  # steps, and the characters of each result; about 200,000 and a million tokens


def _tool_results(characters: int) -> Iterator[tuple[str, str]]:
    """Python's own source, as a coding agent would read it. Made-up text would compress too well."""
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        text = path.read_text(encoding="utf-8", errors="replace")
        yield from (
            (path.name, text[start : start + characters]) for start in range(0, len(text) - characters, characters)
        )


def _requests(steps: int, characters: int) -> Iterator[Transcript]:
    turns: list[dict[str, object]] = [{"role": "user", "content": "Find the cause of the crash."}]
    for step, (name, text) in enumerate(islice(_tool_results(characters), steps)):
        call = {"id": f"call_{step}", "function": {"name": "read", "arguments": json.dumps({"path": name})}}
        turns.append({"role": "assistant", "content": f"I will read more of {name}.", "tool_calls": [call]})
        turns.append({"role": "tool", "tool_call_id": call["id"], "content": text})
    history = [replace(each, origin="live", judged=False) for each in read_conversation({"messages": turns}, "run")]
    for answer in (each for each in history if each.role == "assistant"):
        yield Transcript("run", (*history[: answer.turn], replace(answer, judged=True)))


def cost() -> None:
    with open_rig() as rig:
        for steps, characters in _RUNS:
            sizes = []
            with publishing(cluster := rig.topics()) as publisher:
                for transcript in _requests(steps, characters):
                    publisher.put("messages", b"run", value := codec.encode(transcript))
                    keep_pace(publisher)
                    sizes.append(len(value))
            stored = sum(
                each.stat().st_size for each in rig.folder.glob(f"kafka/data/{cluster.topic('messages')}-*/*.log")
            )
            print(
                f"{len(sizes)} steps, up to {sizes[-1] / 1e6:.1f} MB a request: {sum(sizes) / 1e6:,.0f} MB published, "
                f"{stored / 1e6:,.0f} MB on the broker's disk, {sum(sizes) / stored:.1f} times less"
            )
