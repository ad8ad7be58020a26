"""Opens kafka-python's clients, and turns their errors into ours."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka.errors import (
    AuthorizationError,
    KafkaError,
    KafkaTimeoutError,
    SaslAuthenticationFailedError,
    UnsupportedSaslMechanismError,
)

from doubtline.connectors.kafka.cluster import Cluster
from doubtline.schemas.errors import DoubtlineError

_REFUSALS = AuthorizationError, SaslAuthenticationFailedError, UnsupportedSaslMechanismError


class UnreachableError(DoubtlineError):
    """Trouble that may pass."""


def may_pass(error: Any) -> bool:
    """Of a `KafkaError`, from kafka-python or aiokafka."""
    return bool(error.retriable or "Timeout" in type(error).__name__)


@contextmanager
def kafka_errors(cluster: Cluster) -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        raise (UnreachableError if may_pass(error) else DoubtlineError)(f"Kafka at {cluster.kafka}: {error}") from error


def open_client(kind: Any, cluster: Cluster, **options: Any) -> Any:
    with kafka_errors(cluster), _logged_errors() as causes:
        try:
            return kind(**cluster.client_options(), **options)
        except KafkaTimeoutError as error:
            for cause in causes:
                if isinstance(cause, _REFUSALS) or "CERTIFICATE_VERIFY_FAILED" in str(cause):
                    raise DoubtlineError(f"Kafka at {cluster.kafka}: {cause}") from error
            raise UnreachableError(f"Kafka at {cluster.kafka}: {causes[-1] if causes else error}") from error


@contextmanager
def _logged_errors() -> Iterator[list[Exception]]:
    """Whatever stops a client from connecting, a wrong password too, it raises a timeout and only logs the cause."""
    logger, errors = logging.getLogger("kafka.net.manager"), list[Exception]()

    def note(record: logging.LogRecord) -> bool:
        errors.extend(each for each in record.args or () if isinstance(each, Exception))
        return True

    logger.setLevel(min(logging.WARNING, logging.getLogger("kafka").getEffectiveLevel()))
    logger.filters.insert(0, note)
    logger.addFilter(_as_the_library_is_set)
    try:
        yield errors
    finally:
        logger.removeFilter(note)


def _as_the_library_is_set(record: logging.LogRecord) -> bool:
    return logging.getLogger("kafka").isEnabledFor(record.levelno)
