"""`doubtline bench`: speed and memory, each as a ratio within one run."""

from importlib.util import find_spec
from pathlib import Path

from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError

_NEED_A_LOG = "nli", "confidence", "memory", "jobs", "rules", "guard", "knowledge"
_NAMES = *_NEED_A_LOG, "logs", "turns", "shapes", "tokens", "latency", "tap", "worker", "feed", "history", "restore"
_ALL_ROWS = 10**9


def bench(name: str, file: Path | None, rows: int, settings: Settings) -> None:
    # Imported here, so that the no-op agents in this package load nothing that they do not need.
    from doubtline.ops.bench import confidence, feed, guard, history, jobs, knowledge, live, logs, replay, shapes, tap

    if name not in _NAMES:
        raise DoubtlineError(f"there is no benchmark {name!r}; choose from {', '.join(_NAMES)}")
    if name in _NEED_A_LOG:
        if file is None:
            raise DoubtlineError(f"the {name} benchmark needs a log to replay")
        if name == "rules":
            return replay.rules(file)
        if name == "confidence":
            return confidence.compare(file, settings.detection.detector())
        if name == "guard":
            return guard.compare(replay.sample_of(file, rows), settings.detection.fast)
        if name == "knowledge":
            return knowledge.compare(replay.sample_of(file, _ALL_ROWS), rows, settings.detection)
        if name == "jobs":
            return jobs.compare(replay.sample_of(file, rows))
        if name == "memory":
            return replay.memory(replay.sample_of(file, rows), rows, settings.detection)
        from doubtline.ops.bench.nli import compare

        return compare(replay.sample_of(file, rows), settings)
    if name == "logs":
        return logs.growth()
    if name == "history":
        return history.cost()
    if name == "shapes":
        return shapes.growth(settings.detection)
    if name == "turns":
        return replay.turns(settings.detection)
    if name != "tap" and find_spec("faust") is None:
        raise DoubtlineError(f"the {name} benchmark needs Faust: install Doubtline with its extra, `worker`")
    on_workers = {"tokens": live.tokens, "latency": live.latency, "worker": live.memory, "restore": live.restore}
    return (on_workers | {"tap": tap.compare, "feed": feed.compare})[name]()
