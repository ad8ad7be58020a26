"""Sets up a Faust app for one role. Each role is a consumer group of its own, however the roles are deployed."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import faust
from aiokafka.abc import AbstractTokenProvider
from faust.auth import OAuthCredentials

from doubtline.streams import limits
from doubtline.streams.engines.faust import internals

_MEGABYTE = 2**20


@dataclass(frozen=True)
class WorkerConfig:
    """Where a worker runs."""

    servers: list[str]
    credentials: Any
    prefix: str
    folder: Path
    session_seconds: float


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, token: Callable[[], str]) -> None:
        self._token = token

    async def token(self) -> str:
        return await asyncio.to_thread(self._token)


def credentials_from(options: Mapping[str, Any]) -> Any:
    """Converts kafka-python's options to Faust's credentials. With SASL, Faust reads the TLS context only here."""
    tls, mechanism = options["ssl_context"], options.get("sasl_mechanism")
    if mechanism == "OAUTHBEARER":
        return OAuthCredentials(oauth_cb=_Tokens(options["sasl_oauth_token_provider"].token), ssl_context=tls)
    if mechanism:
        username, password = options["sasl_plain_username"], options["sasl_plain_password"]
        return faust.SASLCredentials(username=username, password=password, ssl_context=tls, mechanism=mechanism)
    return tls and faust.SSLCredentials(tls)


def make_app(site: WorkerConfig, name: str, buffered: int) -> Any:
    site.folder.mkdir(parents=True, exist_ok=True)
    app = faust.App(
        f"{site.prefix}.{name}",
        broker=[f"kafka://{server}" for server in site.servers],
        broker_credentials=site.credentials,
        broker_session_timeout=site.session_seconds,
        broker_heartbeat_interval=1.0,
        broker_request_timeout=max(30.0, 2 * site.session_seconds),
        broker_max_poll_interval=86400.0,  # a full buffer stops the polling; the health check is what finds stalls
        broker_max_poll_records=buffered,
        consumer_auto_offset_reset="earliest",
        consumer_max_fetch_size=_MEGABYTE,
        producer_max_request_size=limits.OUTPUT_BYTES + 2**16,
        producer_max_batch_size=2**16,
        producer_request_timeout=30.0,
        datadir=site.folder / name,
        store="rocksdb://",
        key_serializer="raw",
        value_serializer="raw",
        stream_buffer_maxsize=buffered,
        stream_wait_empty=False,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,  # it would serve the tables on every interface
    )
    app.finalize()
    internals.tune(app)
    return app


def make_topic(app: Any, name: str) -> Any:
    return app.topic(name, key_type=bytes, value_type=bytes, allow_empty=True, acks=False)


def make_table(app: Any, name: str, changelog: str) -> Any:
    return app.Table(
        name,
        key_type=bytes,
        value_type=bytes,
        changelog_topic=make_topic(app, changelog),
        # For each partition. Faust's default cache alone is 2 GiB.
        options={"block_cache_size": _MEGABYTE, "write_buffer_size": 2 * _MEGABYTE, "max_open_files": 64},
    )
