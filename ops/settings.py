"""All the settings of the commands and services."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, SecretStr

from doubtline.connectors.configuration import Nested, SettingsGroup, Storage, settings_in_file
from doubtline.connectors.guard.settings import GuardSettings
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.settings import Detection
from doubtline.schemas.errors import DoubtlineError

FEED_PORT = 8470


class Settings(SettingsGroup):
    storage: Nested[Storage]
    cluster: Nested[Cluster]
    detection: Nested[Detection]
    guard: Nested[GuardSettings]

    metrics_label: str | None = None
    state: Path | None = None
    shed_after: Annotated[float, Field(gt=0)] | None = None
    session_timeout: Annotated[float, Field(ge=6, le=300)] = 10  # Kafka's default lower bound is 6
    feed_url: Annotated[str, Field(pattern=r"^https?://[\w.:\[\]-]+(/[\w./~-]*)?$")] | None = None
    feed_retention_days: Annotated[float, Field(gt=0, le=36500)] = 30
    feed_sample: Annotated[float, Field(ge=0, le=1)] = 0.01
    alert_rules: Path | None = None
    webhook: SecretStr = SecretStr("")  # this and the next two hold space-separated URLs
    slack: SecretStr = SecretStr("")
    alertmanager: SecretStr = SecretStr("")
    webhook_secret: SecretStr | None = None
    export_otlp: SecretStr = SecretStr("")  # a URL can hold a password
    export_langfuse: str | None = None
    export_json_topic: str | None = None
    export_avro_topic: str | None = None
    export_quotes: bool = False
    schema_registry: SecretStr | None = None

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """Also rejects unknown names in doubtline.toml. Only this class can, since it includes every setting."""
        if unknown := settings_in_file().keys() - cls.names():
            raise DoubtlineError(f"doubtline.toml: {min(unknown)} is none of {', '.join(sorted(cls.names()))}")
        return super().load(**flags)

    def database(self, service: str) -> Path:
        return self.storage.home / service / f"{self.cluster.prefix}.db"

    def feed_address(self, host: str = "127.0.0.1", port: int = FEED_PORT) -> str:
        host = "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        return (self.feed_url or f"http://{host}:{port}").rstrip("/")
