"""How a replay's memory and time grow."""

import json
import os
import random
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from doubtline.connectors.llm.chat import read_conversation
from doubtline.connectors.logs import Conversation, Logs
from doubtline.connectors.phrases import CAUSE_CHARACTERS
from doubtline.connectors.settings import Detection
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.engines.embedded.engine import Engine
from doubtline.streams.engines.embedded.store import StateStore


def sample_of(file: Path, rows: int) -> list[Conversation]:
    found = [record for record in Logs([file]) if isinstance(record, Conversation)]
    if not found:
        raise DoubtlineError(f"no conversations in {file}")
    return random.Random(0).sample(found, min(rows, len(found)))


def memory(sample: Sequence[Conversation], rows: int, settings: Detection) -> None:
    peaks = []
    for count in (rows, 10 * rows):
        with TemporaryDirectory() as folder:
            log = Path(folder, "log.jsonl")
            with log.open("w", encoding="utf-8") as stream:
                for number, conversation in enumerate(islice(cycle(sample), count)):
                    print(json.dumps(conversation.row | {"id": f"c{number}"}), file=stream)
            peaks.append(_peak_megabytes(log, settings))
        print(f"{count:>8,} conversations: {peaks[-1]:,.0f} MB at most")
    print(f"Ten times the file takes {peaks[1] / peaks[0]:.2f} times the memory.")


def _peak_megabytes(log: Path, settings: Detection) -> float:
    flags = (
        ["--fast"] if settings.fast else ["--no-fast", *(["--model", str(settings.model)] if settings.model else [])]
    )
    command = [sys.executable, "-m", "doubtline.ops.cli", "replay", str(log), "--state", f"{log}.state", *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise DoubtlineError("the replay that was being measured failed")
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def rules(file: Path) -> None:
    """Times replays with and without the actions check. Each is a new process, so that they share no caches."""
    seconds: dict[str, list[float]] = defaultdict(list)
    with TemporaryDirectory() as folder:
        for setting in ("false", "true") * 5:
            (policy := Path(folder, "policy.toml")).write_text(f"checks.actions = {setting}")
            for name, log in ((setting, file), ("start", Path(os.devnull))):
                command = [
                    sys.executable,
                    "-m",
                    "doubtline.ops.cli",
                    "replay",
                    "--fast",
                    f"--policy={policy}",
                    str(log),
                ]
                began = time.perf_counter()
                run = subprocess.run(command, capture_output=True, env=os.environ | {"DOUBTLINE_JUDGE_URL": ""})
                seconds[name].append(time.perf_counter() - began)
                if run.returncode and log == file:
                    raise DoubtlineError(
                        f"the replay that was being measured failed: {run.stderr.decode()[-CAUSE_CHARACTERS:]}"
                    )
    without, with_rules, start = (median(seconds[each]) for each in ("false", "true", "start"))
    print(f"A --fast replay takes {without:.1f} s without the actions check and {with_rules:.1f} s with it.")
    print(
        f"The rules add {with_rules / without - 1:.0%}, or {(with_rules - without) / (without - start):.0%} "
        f"with the {start:.1f} s of start-up left out."
    )


def turns(settings: Detection) -> None:
    """Times turns near 1,000 and near 10,000 of one conversation, alternating so that machine noise affects both."""
    rng = random.Random(0)
    goods = ["lamp", "desk", "kettle", "tent", "drill", "sofa", "camera", "printer"]
    texts = []
    for order in range(10_000, 15_100):
        item, price, day = rng.choice(goods), rng.randrange(20, 900), rng.randrange(1, 29)
        texts += [
            f"What about order {order}, the {item}?",
            f"Order {order} is a {item} for ${price}. It ships on {day} May.",
        ]
    row = {"messages": [{"role": role, "content": text} for role, text in zip(cycle(["user", "assistant"]), texts)]}
    detector = settings.detector()
    seconds: dict[int, list[float]] = defaultdict(list)
    with TemporaryDirectory() as folder, closing(StateStore(Path(folder))) as store:
        engine = Engine(store, detector)
        conversations = {turn: read_conversation(row, f"to {turn}") for turn in (1_000, 10_000)}
        for turn, messages in conversations.items():
            list(engine.replay([*(replace(each, judged=False) for each in messages[: turn - 1]), messages[turn - 1]]))
        for offset in range(0, 200, 2):
            for turn, messages in conversations.items():
                began = time.perf_counter()
                list(engine.replay(messages[turn + offset : turn + offset + 2]))
                store.commit()
                seconds[turn].append(time.perf_counter() - began)
    for turn, each in seconds.items():
        print(f"Turn {turn:>6,}: {1000 * median(each):,.1f} ms an answer, with its state stored")
    print(f"Turn 10,000 costs {median(seconds[10_000]) / median(seconds[1_000]):.2f} times turn 1,000.")
