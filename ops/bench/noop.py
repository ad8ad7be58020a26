"""What the live benchmarks compare with: Faust agents, set up like ours, that decode nothing and keep no table.

Run as `python -m doubtline.ops.bench.noop SOURCE[:SINK]... --port P`.
"""

import asyncio
import sys
from typing import Any

from doubtline.ops.services import monitor
from doubtline.ops.settings import Settings
from doubtline.streams.engines.faust import metrics
from doubtline.streams.engines.faust.app import WorkerConfig, make_app


def _app(route: str, settings: Settings) -> Any:
    source, _, sink = route.partition(":")
    config = WorkerConfig(
        settings.cluster.servers,
        None,
        settings.cluster.prefix,
        settings.storage.home / "noop",
        settings.session_timeout,
    )
    app, count = make_app(config, f"noop-{source}", 2048), metrics.EVENTS.labels(source, "processed")

    async def consume(stream: Any) -> None:
        async for event in stream.events():
            if sink:
                await app.producer.send(
                    settings.cluster.topic(sink), event.message.key, event.message.value, None, None, None
                )
            count.inc()

    app.agent(app.topic(settings.cluster.topic(source), key_type=bytes, value_type=bytes), name=source)(consume)
    return app


async def _run(routes: list[str]) -> None:
    await asyncio.gather(*(_app(route, Settings.load()).start() for route in routes), asyncio.Event().wait())


if __name__ == "__main__":
    monitor.serve("127.0.0.1", int(sys.argv[-1]), lambda: (True, {}), usual_port=0)
    asyncio.run(_run(sys.argv[1:-2]))
