"""Opens kafka-python's clients, and turns their errors into ours."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka.errors import (
    AuthorizationError,
    KafkaConnectionError,
    KafkaError,
    KafkaTimeoutError,
    SaslAuthenticationFailedError,
    UnknownBrokerIdError,
    UnsupportedSaslMechanismError,
)

from doubtline.connectors.kafka.cluster import Cluster
from doubtline.schemas.errors import DoubtlineError

_REFUSALS = AuthorizationError, SaslAuthenticationFailedError, UnsupportedSaslMechanismError
_ERROR_CHARACTERS = 400  # some of kafka-python's errors quote the whole request
_HANG_UPS = 3  # a broker that is going down hangs up once, and then does not answer


class UnreachableError(DoubtlineError):
    """Kafka cannot be reached now, but a later try may succeed."""


def may_pass(error: Any) -> bool:
    """Whether a `KafkaError` from kafka-python or aiokafka is temporary."""
    is_starting = isinstance(error, UnknownBrokerIdError)  # a new cluster's brokers do not yet know one another
    return bool(error.retriable or is_starting or "Timeout" in type(error).__name__)


@contextmanager
def kafka_errors(cluster: Cluster) -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        kind = UnreachableError if may_pass(error) else DoubtlineError
        raise kind(f"Kafka at {cluster.kafka}: {str(error)[:_ERROR_CHARACTERS]}") from error


def open_client(kind: Any, cluster: Cluster, **options: Any) -> Any:
    """Opens a client. For any failure, even a wrong password, kafka-python raises a timeout and only logs the cause."""
    _check_token(cluster)
    with (
        kafka_errors(cluster),
        _logged("kafka.net.manager") as manager_logs,
        _logged("kafka.net.connection") as connection_logs,
    ):
        try:
            return kind(**cluster.client_options(), **options)
        except KafkaTimeoutError as error:
            causes = [each for record in manager_logs for each in record.args or () if isinstance(each, Exception)]
            for cause in causes:
                if isinstance(cause, _REFUSALS) or "CERTIFICATE_VERIFY_FAILED" in str(cause):
                    raise DoubtlineError(f"Kafka at {cluster.kafka}: {cause}") from error
            # kafka-python discards a refusal that arrives in the same read as the hang-up after it.
            hang_ups = sum(map(_is_hang_up_after_greeting, connection_logs))
            if (cluster.login() or cluster.tokens()) and hang_ups >= _HANG_UPS:
                what = "the token" if cluster.tokens() else "DOUBTLINE_KAFKA_USERNAME and DOUBTLINE_KAFKA_PASSWORD"
                raise DoubtlineError(
                    f"Kafka at {cluster.kafka}: Authentication failed: the broker answers, then hangs up at each "
                    f"login; check {what}"
                ) from error
            raise UnreachableError(f"Kafka at {cluster.kafka}: {causes[-1] if causes else error}") from error


def _check_token(cluster: Cluster) -> None:
    """Fetches an OAuth token before Kafka's client does, since the client would hide the cause of a failure."""
    if tokens := cluster.tokens():
        try:
            tokens.token()
        except DoubtlineError:
            raise
        except Exception as error:  # a user's function can raise anything
            raise UnreachableError(f"a token for Kafka: {type(error).__name__}: {error}") from error


def _is_hang_up_after_greeting(record: logging.LogRecord) -> bool:
    match record.args:
        case (connection, KafkaConnectionError()):
            return getattr(connection, "broker_version", None) is not None
    return False


@contextmanager
def _logged(name: str) -> Iterator[list[logging.LogRecord]]:
    """Collects a kafka-python logger's records. Warnings and errors are included whatever the library's level is."""
    logger, records = logging.getLogger(name), list[logging.LogRecord]()

    def collect(record: logging.LogRecord) -> bool:
        records.append(record)
        return True

    logger.setLevel(min(logging.WARNING, logging.getLogger("kafka").getEffectiveLevel()))
    logger.filters.insert(0, collect)
    logger.addFilter(_meets_library_level)
    try:
        yield records
    finally:
        logger.removeFilter(collect)


def _meets_library_level(record: logging.LogRecord) -> bool:
    return logging.getLogger("kafka").isEnabledFor(record.levelno)
