"""Tokens for SASL/OAUTHBEARER: from an OAuth 2 token endpoint, from AWS for MSK's IAM, or from your own function."""

import os
import pkgutil
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from urllib.parse import quote_plus

import httpx
from kafka.net.sasl.oauth import AbstractTokenProvider

from doubtline.schemas.errors import DoubtlineError

# Returns a token, or a token and its expiry in seconds since the epoch. With no expiry, it is called at each login.
Source = Callable[[], str | tuple[str, float]]

AWS_MSK = "aws-msk"
_MSK_REGION = re.compile(r"\.([a-z]{2}(?:-[a-z]+)+-\d+)\.amazonaws\.com")
_RENEW_AFTER = 0.5  # of a token's lifetime, so that no login starts with a token that is about to expire
_TIMEOUT = 10.0  # seconds


class TokenError(DoubtlineError):
    """The token source refused, so a retry will not help."""


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, source: Source) -> None:
        self._source = source
        self._latest = "", 0.0

    def token(self) -> str:
        token, renew_at = self._latest
        if time.monotonic() >= renew_at:
            answer = self._source()
            token, expires = answer if isinstance(answer, tuple) else (answer, 0.0)
            if not (isinstance(token, str) and token.isascii() and token.isprintable() and token):
                raise TokenError("the source of Kafka's tokens gave something that is no token")
            self._latest = token, time.monotonic() + _RENEW_AFTER * max(0.0, expires - time.time())
        return token


def named_source(name: str, servers: Sequence[str]) -> Source:
    if name == AWS_MSK:
        return _aws_source(servers)
    try:
        source: Source = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise DoubtlineError(f"DOUBTLINE_KAFKA_TOKEN_PROVIDER: cannot load {name}: {error}") from error
    if not callable(source):
        raise DoubtlineError(f"DOUBTLINE_KAFKA_TOKEN_PROVIDER: {name} is not a function")
    return source


def _aws_source(servers: Sequence[str]) -> Source:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise DoubtlineError("MSK's IAM needs AWS's signer: install Doubtline with its extra, `msk`") from None
    named = _MSK_REGION.search(servers[0])
    region = named[1] if named else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not region:
        raise DoubtlineError(f"set AWS_REGION, since {servers[0]} names no region")

    def sign() -> str:
        # Signed for each login, since the AWS credentials can expire before the token's stated expiry.
        return str(MSKAuthTokenProvider.generate_auth_token(region)[0])

    return sign


def endpoint_source(url: str, client: str, secret: str, scope: str | None) -> Source:
    return partial(_client_credentials, url, (quote_plus(client), quote_plus(secret)), scope)


def _client_credentials(url: str, login: tuple[str, str], scope: str | None) -> tuple[str, float]:
    """RFC 6749, section 4.4."""
    form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
    response = httpx.post(url, data=form, auth=login, timeout=_TIMEOUT)
    if response.status_code in (408, 429) or response.is_server_error:
        raise ConnectionError(f"the token endpoint answered HTTP {response.status_code}")
    if not response.is_success:
        raise TokenError(
            f"the token endpoint answered HTTP {response.status_code}; check DOUBTLINE_KAFKA_TOKEN_URL, "
            "DOUBTLINE_KAFKA_USERNAME and DOUBTLINE_KAFKA_PASSWORD"
        )
    try:
        answer = response.json()
        return answer["access_token"], time.time() + float(answer.get("expires_in") or 0)
    except (ValueError, LookupError, TypeError) as error:
        raise TokenError("the token endpoint's answer holds no access_token") from error
