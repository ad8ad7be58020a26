"""How to reach Kafka."""

import ssl
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, SecretStr

from doubtline.connectors.configuration import Nested, SettingsGroup, Storage
from doubtline.schemas.errors import DoubtlineError

if TYPE_CHECKING:
    from doubtline.connectors.kafka.oauth import TokenProvider

_SERVER = r"\s*(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?\s*"


class Cluster(SettingsGroup):
    kafka: Annotated[str, Field(pattern=rf"^{_SERVER}(?:,{_SERVER})*$")] = "127.0.0.1:9092"
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")] = "doubtline"
    partitions: Annotated[int, Field(ge=1, le=1000)] = 6
    replication: Annotated[int, Field(ge=1, le=32)] | None = None
    kafka_compression: Literal["zstd", "lz4", "gzip", "none"] = "zstd"
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    kafka_token_url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    kafka_token_scope: str | None = None
    kafka_token_provider: str | None = None
    kafka_tls: bool = False
    kafka_ca: Path | None = None
    kafka_certificate: Path | None = None
    kafka_key: Path | None = None
    spool_bytes: Annotated[int, Field(ge=0)] = 256 * 2**20
    storage: Nested[Storage] = Field(default_factory=Storage)  # for a publisher's spool

    @property
    def servers(self) -> list[str]:
        return [server.strip() for server in self.kafka.split(",")]

    def topic(self, name: str) -> str:
        return f"{self.prefix}.{name}"

    def tls(self) -> ssl.SSLContext | None:
        if not (self.kafka_tls or self.kafka_ca or self.kafka_certificate or self.kafka_token_provider == "aws-msk"):
            return None
        try:
            context = ssl.create_default_context(cafile=self.kafka_ca)
            if self.kafka_certificate:
                context.load_cert_chain(self.kafka_certificate, self.kafka_key)
        except OSError as error:
            files = ", ".join(map(str, filter(None, (self.kafka_ca, self.kafka_certificate, self.kafka_key))))
            raise DoubtlineError(f"cannot load the TLS files {files}: {error.strerror or error}") from error
        return context

    def login(self) -> tuple[str, str] | None:
        if self.kafka_username is None and self.kafka_password is None:
            return None
        if self.kafka_username is None or self.kafka_password is None:
            raise DoubtlineError("SASL needs both DOUBTLINE_KAFKA_USERNAME and DOUBTLINE_KAFKA_PASSWORD")
        return self.kafka_username, self.kafka_password.get_secret_value()

    def tokens(self) -> "TokenProvider | None":
        """The OAuth token provider, if any. Setting a provider or a token URL turns OAUTHBEARER on."""
        if self.kafka_token_provider:
            return _tokens(None, self.kafka_token_provider, tuple(self.servers))
        if self.kafka_token_url and (login := self.login()):
            return _tokens(self.kafka_token_url, *login, self.kafka_token_scope)
        if self.kafka_token_url or self.kafka_mechanism == "OAUTHBEARER":
            raise DoubtlineError(
                "OAUTHBEARER needs DOUBTLINE_KAFKA_TOKEN_PROVIDER, or DOUBTLINE_KAFKA_TOKEN_URL with the client's id "
                "and secret in DOUBTLINE_KAFKA_USERNAME and DOUBTLINE_KAFKA_PASSWORD"
            )
        return None

    def client_options(self) -> dict[str, Any]:
        tls, login, tokens = self.tls(), self.login(), self.tokens()
        transport = "SSL" if tls else "PLAINTEXT"
        options = {
            "bootstrap_servers": self.servers,
            "client_id": "doubtline",
            "bootstrap_timeout_ms": 5000,
            "reconnect_backoff_max_ms": 2000,
            "security_protocol": f"SASL_{transport}" if login or tokens else transport,
            "ssl_context": tls,
        }
        if tokens:
            options |= {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": tokens}
        elif login:
            options |= {"sasl_mechanism": self.kafka_mechanism}
            options |= {"sasl_plain_username": login[0], "sasl_plain_password": login[1]}
        return options


@cache
def _tokens(url: str | None, *details: Any) -> "TokenProvider":
    """Cached, so that all the clients in a process share one token."""
    from doubtline.connectors.kafka import oauth  # every command loads this file, and few need Kafka's client

    return oauth.TokenProvider(oauth.endpoint_source(url, *details) if url else oauth.named_source(*details))
