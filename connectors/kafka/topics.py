"""Waits for the broker, and creates the topics that are missing, as far as the cluster lets this user."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource

from doubtline.connectors.kafka.clients import UnreachableError, kafka_errors, open_client
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.phrases import CAUSE_CHARACTERS
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams import limits

log = logging.getLogger("doubtline")

Result = TypeVar("Result")

_HOUR, _DAY = 3_600_000, 86_400_000
_POLICY, _SIZE, _CLOCK = "cleanup.policy", "max.message.bytes", "message.timestamp.type"
# The broker's clock stamps each record, so that a publisher's clock neither gets it refused nor changes its age.
_EVENT_SETTINGS = {_POLICY: "delete", _CLOCK: "LogAppendTime", "retention.ms": 7 * _DAY, "segment.ms": _DAY}
# Without max.compaction.lag.ms, a quiet changelog would keep a forgotten conversation's old rows for ever.
_CHANGELOG_SETTINGS = {
    _POLICY: "compact",
    _CLOCK: "LogAppendTime",
    "max.compaction.lag.ms": _DAY,
    "segment.bytes": 2**26,
}
LARGEST_RECORD = limits.RECORD_BYTES + 2**16
_LOWER_CAPS = 8 * 2**20, 4 * 2**20, 2 * 2**20  # tried in turn if the cluster refuses LARGEST_RECORD
CHANGELOGS = {"tokens-changelog": "tokens", "claims-changelog": "messages", "emotion-changelog": "assessments"}
TOPICS: dict[str, dict[str, Any]] = {
    "messages": _EVENT_SETTINGS | {_SIZE: LARGEST_RECORD},
    "tokens": _EVENT_SETTINGS | {"retention.ms": _DAY, "segment.ms": _HOUR},
    "assessments": _EVENT_SETTINGS,
    "judge-requests": _EVENT_SETTINGS,
    "verdicts": _EVENT_SETTINGS,
    "dead-letters": _EVENT_SETTINGS,
    "stamp": {_POLICY: "delete", _CLOCK: "LogAppendTime", "retention.ms": -1},
    **dict.fromkeys(CHANGELOGS, _CHANGELOG_SETTINGS),
}
_SINGLE_PARTITION = ("dead-letters", "stamp")
_ROLE_TOPICS = {
    "tokens": ("tokens", "tokens-changelog", "verdicts"),
    "claims": ("messages", "claims-changelog", "assessments", "judge-requests"),
    "emotion": ("assessments", "emotion-changelog", "verdicts"),
    "judge": ("judge-requests", "assessments"),
}
_REMIND_EVERY = 60.0  # seconds
_CLUSTER_DEFAULT = -1
_MOST_REPLICAS = 3  # unless the cluster's own default is more
_SETTING_REFUSALS = errors.PolicyViolationError, errors.InvalidConfigurationError, errors.InvalidRequestError


class ForbiddenTopicError(DoubtlineError):
    pass


class MissingTopicError(UnreachableError):
    """A topic does not exist yet. An administrator may still create it."""


def topics_of(roles: Iterable[str]) -> set[str]:
    return {"stamp", "dead-letters", *(topic for role in roles for topic in _ROLE_TOPICS[role])}


def create_topics(cluster: Cluster, needed: Collection[str] = ()) -> str:
    """Tries once, and returns the cluster's id. A topic that this user may not see or create fails only if needed."""
    with kafka_errors(cluster), open_client(KafkaAdminClient, cluster) as admin:
        described = admin.describe_cluster()
        if not described["brokers"]:
            raise UnreachableError(f"Kafka at {cluster.kafka}: no broker has joined the cluster yet")
        found = {each["name"]: each for each in admin.describe_topics(list(map(cluster.topic, TOPICS)))}
        causes = {name: errors.for_code(found[cluster.topic(name)]["error_code"]) for name in TOPICS}
        if hidden := [name for name in needed if causes[name] is errors.TopicAuthorizationFailedError]:
            raise ForbiddenTopicError(f"Kafka at {cluster.kafka}: this user has no ACL for {_listed(cluster, hidden)}")
        sizes = {name: size for name in TOPICS if (size := len(found[cluster.topic(name)]["partitions"]))}
        missing = {}
        for name in (name for name in TOPICS if causes[name] is errors.UnknownTopicOrPartitionError):
            partitions = sizes.get(CHANGELOGS.get(name, "messages"), cluster.partitions)
            missing[name] = sizes[name] = 1 if name in _SINGLE_PARTITION else partitions
        refusals = _create(admin, cluster, missing, described["brokers"]) if missing else {}
    for name in (name for name in TOPICS if name in needed and name in refusals):
        raise refusals[name]
    for changelog, source in CHANGELOGS.items():
        if {changelog, source} <= sizes.keys() - refusals.keys() and sizes[changelog] != sizes[source]:
            raise DoubtlineError(
                f"{cluster.topic(source)} and {cluster.topic(changelog)} differ in their number of partitions, so "
                "conversations would miss their state; to change that number, start under a new prefix"
            )
    return str(described["cluster_id"])


def _create(admin: Any, cluster: Cluster, sizes: Mapping[str, int], brokers: list[Any]) -> dict[str, DoubtlineError]:
    """Creates the topics, and returns the error for each that is still missing."""
    replicas = cluster.replication or _replicas(admin, brokers[0]["broker_id"])
    durable = {"min.insync.replicas": 2} if replicas >= _MOST_REPLICAS else {}

    def ask(configs: Mapping[str, Mapping[str, Any]], **options: bool) -> dict[str, Any]:
        topics = {
            cluster.topic(name): {
                "num_partitions": sizes[name],
                "replication_factor": replicas,
                "configs": {key: str(value) for key, value in settings.items()},
            }
            for name, settings in configs.items()
        }
        answers = {each["name"]: each for each in admin.create_topics(topics, raise_errors=False, **options)["topics"]}
        return {name: answers[cluster.topic(name)] for name in configs}

    def allowed(name: str) -> dict[str, Any]:
        """The settings that the cluster accepts for this topic.

        Clusters word their refusals freely, so each setting is tried alone.
        """
        kept = {_POLICY: TOPICS[name][_POLICY]}
        for key, wanted in (TOPICS[name] | durable).items():
            for value in (wanted, *_LOWER_CAPS) if key == _SIZE else (wanted,):
                if not ask({name: kept | {key: value}}, validate_only=True)[name]["error_code"]:
                    kept[key] = value
                    break
        return kept

    answers = ask({name: TOPICS[name] | durable for name in sizes})
    reduced = {
        name: allowed(name) for name in sizes if errors.for_code(answers[name]["error_code"]) in _SETTING_REFUSALS
    }
    answers |= ask(reduced) if reduced else {}
    created = [name for name in sizes if not answers[name]["error_code"]]
    unmet = {key for name in reduced if name in created for key, _ in TOPICS[name].items() - reduced[name].items()}
    if unmet:
        log.warning("Kafka refused our %s, so the topics have what it allows", ", ".join(sorted(unmet)))
    if (
        replicas == _CLUSTER_DEFAULT
        and len(brokers) > 1
        and any(answers[n]["replication_factor"] == 1 for n in created)
    ):
        log.warning("The new topics have one replica, which is this cluster's default; see DOUBTLINE_REPLICATION")
    refusals: dict[str, DoubtlineError] = {}
    for name, answer in answers.items():
        cause, where = errors.for_code(answer["error_code"]), f"Kafka at {cluster.kafka}"
        if cause is errors.InvalidReplicationFactorError and replicas != _CLUSTER_DEFAULT:
            raise UnreachableError(
                f"{where}: new topics need {replicas} brokers, and {len(brokers)} are up; see DOUBTLINE_REPLICATION"
            )
        if issubclass(cause, errors.AuthorizationError):
            refusals[name] = MissingTopicError(
                f"{where}: {cluster.topic(name)} is missing, and this user may not make it"
            )
        elif cause not in (errors.NoError, errors.TopicAlreadyExistsError):  # another service may be creating them too
            detail = (answer["error_message"] or cause.__name__)[:CAUSE_CHARACTERS]
            kind = UnreachableError if cause.retriable else DoubtlineError
            raise kind(f"{where} would not create {cluster.topic(name)}: {detail}")
    admin.wait_for_topics([cluster.topic(name) for name in sizes if name not in refusals])
    return refusals


def _replicas(admin: Any, broker: int) -> int:
    """The replica count of the consumer offsets topic, which the administrator chose for the cluster's full size."""
    offsets, default = "offsets.topic.replication.factor", "default.replication.factor"
    [settings] = _settings(admin, "BROKER", [str(broker)], [offsets, default]).values()
    if offsets not in settings:
        return _CLUSTER_DEFAULT
    return max(min(int(settings[offsets]["value"]), _MOST_REPLICAS), int(settings.get(default, {}).get("value") or 1))


def _settings(admin: Any, kind: str, names: list[str], keys: list[str]) -> dict[str, Any]:
    """The settings of topics or brokers. They are empty where this user may not read them."""
    resources = [ConfigResource(kind, name, dict.fromkeys(keys)) for name in names]
    found = admin.describe_configs(resources, config_filter="all").get(kind.lower(), {})
    return {name: {k: v for k, v in found.get(name, {}).items() if v["value"] is not None} for name in names}


def check_settings(cluster: Cluster, names: Collection[str]) -> None:
    """Checks the settings of topics that we did not create, as far as this user may read them."""
    with kafka_errors(cluster), open_client(KafkaAdminClient, cluster) as admin:
        found = _settings(admin, "TOPIC", list(map(cluster.topic, names)), [_POLICY, _SIZE, _CLOCK])
        on_publisher_clock = []
        for name in (name for name in TOPICS if name in names):
            topic, settings = cluster.topic(name), found[cluster.topic(name)]
            policy, size, clock = (settings.get(key, {}).get("value") for key in (_POLICY, _SIZE, _CLOCK))
            if policy and ("compact" in policy) != (name in CHANGELOGS) and name != "stamp":
                raise DoubtlineError(f"{topic} needs {_POLICY}={TOPICS[name][_POLICY]}; with {policy} it loses records")
            if size and int(size) < limits.OUTPUT_BYTES + 2**16 and name not in ("messages", "tokens", "stamp"):
                raise DoubtlineError(f"{topic} has {_SIZE}={size}, and needs Kafka's default of 1 MB or more")
            keeps_own_clock = clock == "CreateTime" and not _use_broker_clock(
                admin, topic, settings[_CLOCK]["config_source"]
            )
            if keeps_own_clock and name in ("messages", "tokens"):
                on_publisher_clock.append(name)
    if on_publisher_clock:
        log.warning(
            "Lag will be measured by publishers' clocks; set %s=LogAppendTime on %s",
            _CLOCK,
            _listed(cluster, on_publisher_clock),
        )


def _use_broker_clock(admin: Any, topic: str, source: str) -> bool:
    if source == "DYNAMIC_TOPIC_CONFIG":  # somebody chose it for this very topic
        return False
    change = ConfigResource("TOPIC", topic, {_CLOCK: "LogAppendTime"})
    return bool(admin.alter_configs([change], raise_on_unknown=False)["topic"][topic] == "OK")


def _listed(cluster: Cluster, names: Iterable[str]) -> str:
    return ", ".join(sorted(map(cluster.topic, names)))


def wait_for_topics(cluster: Cluster, seconds: float | None = None, needed: Collection[str] = ()) -> str:
    return when_reachable(lambda: create_topics(cluster, needed), seconds)


def when_reachable(attempt: Callable[[], Result], seconds: float | None = None) -> Result:
    """Retries while Kafka is unreachable. A service waits for ever, and a command for `seconds`."""
    began, logged_at = time.monotonic(), -float("inf")
    while True:
        try:
            return attempt()
        except UnreachableError as error:
            if seconds is not None and time.monotonic() - began > seconds:
                raise DoubtlineError(f"{error}\nStart one with `doubtline kafka`, or set DOUBTLINE_KAFKA.") from error
            if time.monotonic() - logged_at > _REMIND_EVERY:
                log.warning("Waiting for %s", error)
                logged_at = time.monotonic()
            time.sleep(1)
