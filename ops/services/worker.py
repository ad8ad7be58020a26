"""`doubtline worker`: runs the Faust agents until it is told to stop, or a failure stops it."""

import asyncio
import fcntl
import gc
import logging
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

from aiokafka.errors import KafkaError
from faust.exceptions import ProducerSendError

from doubtline.connectors.judge.hearing import EndpointJudge
from doubtline.connectors.judge.role import JudgeRole
from doubtline.connectors.kafka.clients import may_pass
from doubtline.connectors.kafka.stamp import prepare
from doubtline.connectors.knowledge.following import follow_feedback
from doubtline.connectors.reloading import follow_policy
from doubtline.ops.services import monitor
from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.engines.faust.agent import Agent
from doubtline.streams.engines.faust.app import WorkerConfig, credentials_from
from doubtline.streams.engines.faust.roles import CLAIMS, EMOTION, ROLES
from doubtline.streams.engines.metrics import VERDICTS
from doubtline.streams.policy import Policy

log = logging.getLogger("doubtline")

STALLED_AFTER = 120.0  # seconds without progress while there is work, or without the broker
_STOP_SECONDS = 15.0
_MONITOR_PORT = 9470


def work(names: Sequence[str], host: str, port: int | None, settings: Settings) -> NoReturn:
    asked = _role_names(names, settings)
    roles = [ROLES[name] for name in asked if name in ROLES]
    judges: list[JudgeRole] = []
    cipher, credentials = settings.storage.cipher(), credentials_from(settings.cluster.client_options())
    agents: list[Agent] = []
    VERDICTS.label = settings.metrics_label
    monitor.serve(host, port, lambda: health(agents, judges), _MONITOR_PORT)
    draws_alternatives = "judge" in asked and settings.detection.detector(needs_model=False).policy.draws_alternatives
    detector = settings.detection.detector(needs_model=CLAIMS in roles or draws_alternatives)
    cluster_id = prepare(settings.cluster, asked, cipher)

    def use(loop: asyncio.AbstractEventLoop, policy: Policy) -> None:
        """Gives the agents a new policy. The judge needs no update, since each request carries its own rules."""
        if judges and policy.draws_alternatives and not (detector.verifier or settings.detection.fast):
            raise DoubtlineError("to draw alternatives, this judge needs the model, which only a restart loads")
        changed = replace(detector, policy=policy)
        for agent in agents:
            loop.call_soon_threadsafe(agent.use, changed)

    async def run(config: WorkerConfig) -> None:
        agents.extend([Agent(role, config, detector, cipher, settings.shed_after) for role in roles])
        if "judge" in asked and isinstance(detector.judge, EndpointJudge):
            judges.append(JudgeRole(settings.cluster, detector.judge, detector, settings.session_timeout))
        loops: list[Callable[[], None]] = [judge.run for judge in judges]
        if EMOTION in roles and (store := settings.detection.store()):
            loops.append(partial(follow_feedback, settings.cluster, store.database))
        follow_policy(settings.detection.policy, detector.policy, partial(use, asyncio.get_running_loop()))
        _shorten_pauses()
        _leave(await _supervise(agents, loops))

    with _free_folder(
        settings.storage.home / "tables" / re.sub(r"[^\w.-]", "_", f"{settings.cluster.prefix}-{cluster_id}")
    ) as folder:
        log.info("Starting %s, with tables in %s", ", ".join(asked), folder)
        asyncio.run(
            run(
                WorkerConfig(
                    settings.cluster.servers, credentials, settings.cluster.prefix, folder, settings.session_timeout
                )
            )
        )
    raise AssertionError("a worker ends in _leave")


def _shorten_pauses() -> None:
    # Faust's consumer threads need the GIL several times a fetch, and by default wait 5 ms for it each time.
    sys.setswitchinterval(0.0005)
    # Make garbage collection rarer and shorter, since a full one walks every module and every cached text.
    gc.freeze()
    gc.set_threshold(20_000, 10, 50)


def _role_names(given: Sequence[str], settings: Settings) -> list[str]:
    asked = [name.strip() for each in given for name in each.split(",")] or [
        *ROLES,
        *(["judge"] if settings.detection.judge_url else []),
    ]
    if unknown := [name for name in asked if name not in (*ROLES, "judge")]:
        raise DoubtlineError(f"there is no role {unknown[0]!r}; choose from {', '.join(ROLES)}, judge")
    if "judge" in asked and not settings.detection.judge_url:
        raise DoubtlineError("the judge role needs DOUBTLINE_JUDGE_URL and DOUBTLINE_JUDGE_MODEL")
    return list(dict.fromkeys(asked))


@contextmanager
def _free_folder(parent: Path) -> Iterator[Path]:
    """The first folder that no other worker on this machine is using."""
    parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    for number in count():
        with (parent / f"{number}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield parent / str(number)
            return


def _is_stalled(agent: Agent) -> bool:
    return time.monotonic() - agent.progressed > STALLED_AFTER


def health(agents: Sequence[Agent], judges: Sequence[JudgeRole] = ()) -> tuple[bool, dict[str, Any]]:
    """A worker that is behind counts as healthy while it makes progress."""

    def status(agent: Agent) -> str:
        if _is_stalled(agent):
            return "stalled"
        return "ok" if agent.is_ready else "rebalancing" if agent.has_been_ready else "starting"

    roles = {agent.role.name: {"status": status(agent), "lag": agent.lag} for agent in agents}
    for judge in judges:  # a slow endpoint shows as lag, and a restart would not help it
        roles["judge"] = {"status": "ok" if judge.is_ready else "starting", "lag": judge.lag}
    found = {each["status"] for each in roles.values()} or {"starting"}
    worst = next(each for each in ("stalled", "starting", "rebalancing", "ok") if each in found)
    return worst in ("ok", "rebalancing"), {"status": worst, "roles": roles}


async def _supervise(agents: Sequence[Agent], loops: Sequence[Callable[[], None]]) -> BaseException | None:
    stop = asyncio.Event()
    for each in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(each, stop.set)
    tasks = [asyncio.create_task(agent.run()) for agent in agents]
    loop_tasks = [asyncio.create_task(asyncio.to_thread(loop)) for loop in loops]
    while not stop.is_set():
        if ended := [each for each in loop_tasks if each.done()]:
            return ended[0].exception()
        for agent, task in zip(agents, tasks, strict=True):
            if failure := agent.failure or (task.done() and task.exception()):
                return failure
            if not agent.is_ready and _is_stalled(agent):
                return TimeoutError(f"{agent.role.name} has been rebalancing for {STALLED_AFTER:.0f} s")
        await asyncio.sleep(0.1)
    log.info("Stopping")
    with suppress(TimeoutError):  # if the broker is unreachable, uncommitted work is redone after a restart
        await asyncio.wait_for(asyncio.gather(*(agent.finish() for agent in agents)), _STOP_SECONDS)
    return None


def _leave(failure: BaseException | None) -> NoReturn:
    """Exits or restarts with no clean-up, which could commit after a fault and would wait for the model's thread."""
    while isinstance(failure, BaseExceptionGroup | ProducerSendError):
        failure = failure.exceptions[0] if isinstance(failure, BaseExceptionGroup) else failure.__cause__
    if failure is None:
        os._exit(0)
    if isinstance(failure, TimeoutError | ConnectionError) or (isinstance(failure, KafkaError) and may_pass(failure)):
        log.warning("Lost Kafka (%a), so starting again from the last checkpoint", failure)
        os.execv(sys.executable, sys.orig_argv)
    known = isinstance(failure, DoubtlineError | KafkaError | OSError)
    log.error("Stopped with nothing lost: %s", failure, exc_info=None if known else failure)
    os._exit(2)
