"""OAuth bearer tokens: getting them, and keeping each for most of its life."""

import asyncio
import base64
import http.client
import math
import re
import threading
import time
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote_plus, urlencode, urlsplit

import orjson
from aiokafka.abc import AbstractTokenProvider

from tailrace.config.sasl import Bearer, TokenEndpoint, TokenFile, UnsecuredToken
from tailrace.config.tls import read_small_file, ssl_context
from tailrace.core.errors import InvalidConfig, Transient
from tailrace.wire.codes import Refused

RENEW_AFTER = 0.8
#: While a token is still good, a slow endpoint must not hold up heartbeats for long.
ENDPOINT_TIMEOUT, RENEWAL_TIMEOUT = 10.0, 2.0
#: While the endpoint is away, connections share one failure for this long.
RETRY_SECONDS = 1.0
MAX_ANSWER_BYTES = 1 << 20
UNSTATED_LIFETIME = 300.0
_TOKEN = re.compile(r"[\w.~+/=-]+", re.ASCII)


class Tokens(AbstractTokenProvider):
    """Shared by all connections of a login, Faust's too, which run in another thread."""

    def __init__(self, login: Bearer) -> None:
        self._login = login
        self._lock = threading.Lock()
        self._token = ""
        self._failure: Transient | None = None
        self._renew_at = self._expires_at = -math.inf

    async def token(self) -> str:
        return await asyncio.to_thread(self._current)

    def extensions(self) -> dict[str, str]:
        return dict(self._login.extensions)

    def forget(self) -> None:
        """A broker has refused the token."""
        self._renew_at = -math.inf

    def _current(self) -> str:
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    self._token, lifetime = self._obtain()
                except Transient as error:
                    self._failure, self._renew_at = error, time.time() + RETRY_SECONDS
                else:
                    self._failure = None
                    self._renew_at, self._expires_at = now + lifetime * RENEW_AFTER, now + lifetime
            if self._failure and time.time() >= self._expires_at:
                raise type(self._failure)(str(self._failure))
            return self._token

    def _obtain(self) -> tuple[str, float]:
        """A token, and for how many seconds it may be kept."""
        match source := self._login.source:
            case TokenEndpoint():
                is_good = time.time() < self._expires_at
                return _ask_endpoint(source, RENEWAL_TIMEOUT if is_good else ENDPOINT_TIMEOUT)
            case TokenFile(path):
                return _read_token(path), 0
            case UnsecuredToken(claims, lifetime):
                now = time.time()
                parts = ({"alg": "none"}, {**dict(claims), "iat": now, "exp": now + lifetime})
                encoded = (base64.urlsafe_b64encode(orjson.dumps(part)) for part in parts)
                return "".join(f"{part.decode().rstrip('=')}." for part in encoded), lifetime


@lru_cache(maxsize=256)
def tokens_for(login: Bearer) -> Tokens:
    return Tokens(login)


def _read_token(path: str) -> str:
    try:
        token = read_small_file(path).decode(errors="replace").strip()
    except (OSError, ValueError) as error:
        raise Refused(f"cannot read the token file: {error}") from None
    if not _TOKEN.fullmatch(token):
        raise Refused(f"the file {path} holds no bearer token")
    return token


def _ask_endpoint(endpoint: TokenEndpoint, timeout: float) -> tuple[str, float]:
    failed = f"cannot get a token from {urlsplit(endpoint.url).netloc.rpartition('@')[2]}"
    try:
        status, body = _post(endpoint, timeout)
    except InvalidConfig as error:
        raise Refused(f"{failed}: in sasl.jaas.config, {error}") from None
    except (OSError, UnicodeError) as error:
        raise Transient(f"{failed}: {error}") from None
    except http.client.HTTPException as error:
        raise Transient(f"{failed}: {type(error).__name__}") from None
    answer = json_object(body)
    if status != 200:
        code = str(answer.get("error", ""))
        cause = f"HTTP {status} {code if re.fullmatch('[a-z_]{1,40}', code) else ''}".strip()
        raise (Transient if status >= 500 or status in (408, 429) else Refused)(
            f"{failed}: {cause}"
        )
    token = answer.get("access_token")
    if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
        raise Refused(f"{failed}: its answer holds no access_token")
    return token, token_lifetime(token, answer)


def _post(endpoint: TokenEndpoint, timeout: float) -> tuple[int, bytes]:
    """Redirects are not followed: they would take the secret elsewhere."""
    url = urlsplit(endpoint.url)
    host = url.netloc.rpartition("@")[2]
    pair = (endpoint.client_id, endpoint.client_secret)
    basic = ":".join(map(quote_plus, pair) if endpoint.url_encode else pair)
    form = {"grant_type": "client_credentials"} | (
        {"scope": endpoint.scope} if endpoint.scope else {}
    )
    headers = {
        "Authorization": f"Basic {base64.b64encode(basic.encode()).decode()}",
        "Content-Type": "application/x-www-form-urlencoded",
        "Accept": "application/json",
    }
    connection = http.client.HTTPConnection(host, timeout=timeout)
    if url.scheme == "https":
        context = ssl_context(dict(endpoint.tls))
        connection = http.client.HTTPSConnection(host, timeout=timeout, context=context)
    with closing(connection):
        target = url._replace(scheme="", netloc="", fragment="").geturl()
        connection.request("POST", target or "/", urlencode(form), headers)
        response = connection.getresponse()
        return response.status, response.read(MAX_ANSWER_BYTES)


def token_lifetime(token: str, answer: dict[str, Any]) -> float:
    """Brokers go by a JWT's own expiry, and endpoints need not state one beside it."""
    stated = []
    with suppress(KeyError, TypeError, ValueError):
        stated.append(float(answer["expires_in"]))
    with suppress(LookupError, TypeError, ValueError):
        claims = json_object(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        stated.append(claims["exp"] - time.time())
    return min(stated, default=UNSTATED_LIFETIME)


def json_object(text: bytes) -> dict[str, Any]:
    with suppress(orjson.JSONDecodeError):
        if isinstance(value := orjson.loads(text), dict):
            return value
    return {}
