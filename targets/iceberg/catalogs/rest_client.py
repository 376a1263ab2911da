"""Requests to a REST catalog: signing in, and what its answers mean."""

import base64
import hashlib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

import urllib3
from urllib3.exceptions import HTTPError, ProtocolError

from tailrace.config.renewal import RenewingContext
from tailrace.config.secrets import MASK, Scrubber
from tailrace.core.errors import Fatal, InvalidConfig, TailraceError, Transient
from tailrace.targets.iceberg.catalogs.rest_settings import TLS
from tailrace.targets.iceberg.catalogs.settings import CatalogSettings
from tailrace.targets.iceberg.leases import Lease
from tailrace.wire.tokens import json_object, token_lifetime

MAX_ANSWER_BYTES = 128 << 20
MAX_CAUSE_LENGTH = 400
UNAUTHORIZED = (401, 419)
#: The request itself is at fault. Rights and routes, by contrast, may be mended elsewhere.
HOPELESS = (400, 405, 406, 413, 415, 422)


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes

    @cached_property
    def json(self) -> dict[str, Any]:
        return json_object(self.body)

    @property
    def is_catalogs(self) -> bool:
        """A proxy's own 404 must not pass for a table that was dropped."""
        return self.status < 300 or isinstance(self.json.get("error"), dict)


class RestClient:
    """Redirects are not followed: they would take the credentials elsewhere."""

    def __init__(self, settings: CatalogSettings) -> None:
        self._settings = settings
        self._base = settings.catalog_uri.rstrip("/")
        self._headers = urllib3.HTTPHeaderDict(
            {"User-Agent": "tailrace", "Accept": "application/json", "Accept-Encoding": "gzip"}
        )
        self._headers.update(settings.rest_headers)
        self._scrubber = Scrubber()
        for value in settings.rest_headers.values():
            self._hidden(value.rpartition(" ")[2])  # A catalog may quote a token without "Bearer".
        uses_tls = any(url[:6].lower() == "https:" for url in (self._base, settings.token_url))
        try:
            context = RenewingContext(lambda: settings.rest_tls) if uses_tls else None
        except InvalidConfig as error:
            raise Fatal(f"{TLS}{error}") from None
        self._pool = urllib3.PoolManager(
            maxsize=4,
            ssl_context=context,
            retries=False,
            timeout=urllib3.Timeout(
                connect=settings.rest_connect_ms / 1000, read=settings.rest_answer_ms / 1000
            ),
        )
        self._token: Lease[str] | None = None
        if settings.rest_login == "basic":
            pair = f"{settings.basic_user}:{settings.basic_password}".encode()
            self._headers["Authorization"] = (
                f"Basic {self._hidden(base64.b64encode(pair).decode())}"
            )
        elif settings.rest_login == "oauth2" and settings.rest_credential:
            self._token = Lease(self._new_token)
        elif settings.rest_login == "oauth2":
            self._headers["Authorization"] = f"Bearer {self._hidden(settings.rest_token or '')}"
        if settings.signs_requests:
            from tailrace.targets.iceberg import aws

            self._signing_keys = aws.identity(settings, settings.signing_keys)

    def call(
        self,
        action: str,
        path: str,
        query: Mapping[str, str] = {},
        body: bytes | None = None,
        expected: Collection[int] = (),
    ) -> Answer:
        """A GET, or with a body a POST. Any failure but an `expected` status is raised."""
        url = f"{self._base}/v1/{path}" + (f"?{urlencode(query, quote_via=quote)}" if query else "")
        if body and not body.isascii():
            # A Java servlet may read it as Latin-1, and store a wrong path.
            body = json.dumps(json.loads(body)).encode()
        answer = self._send(action, url, self._signed_in(url, body), body)
        if answer.status in UNAUTHORIZED and self._token:
            # The catalog has not acted on it, so even a commit may be sent again.
            self._token.forget()
            answer = self._send(action, url, self._signed_in(url, body), body)
        if answer.status // 100 == 2 or (answer.status in expected and answer.is_catalogs):
            return answer
        raise self.failure(action, answer)

    def close(self) -> None:
        self._pool.clear()

    def failure(self, action: str, answer: Answer) -> TailraceError:
        kind = Fatal if answer.status in HOPELESS and answer.is_catalogs else Transient
        return kind(f"cannot {action}: {self.cause(answer)}")

    def cause(self, answer: Answer) -> str:
        error = answer.json.get("error")
        said = (error if isinstance(error, dict) else answer.json).get("message") or ""
        # For a wrong signature, AWS's later lines repeat the request with its token.
        line = self._scrubber.scrub(str(said)).partition("\n")[0][:MAX_CAUSE_LENGTH]
        return f"the catalog answers HTTP {answer.status} {line}".strip()

    def _send(
        self, action: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Answer:
        try:
            try:
                return self._exchange(url, headers, body)
            except ProtocolError:
                if body is not None:
                    raise
                return self._exchange(url, headers, body)  # A kept connection had gone stale.
        except (HTTPError, OSError) as error:
            cause = re.sub(r"<[\w.]+ object at \w+>[:,] ", "", self._scrubber.scrub(str(error)))
            raise Transient(f"cannot {action}: {cause:.{MAX_CAUSE_LENGTH}}") from None

    def _exchange(self, url: str, headers: Mapping[str, str], body: bytes | None) -> Answer:
        method = "GET" if body is None else "POST"
        with self._pool.urlopen(
            method, url, redirect=False, body=body, headers=headers, preload_content=False
        ) as response:
            pieces, size = [], 0
            for piece in response.stream(1 << 18):
                pieces.append(piece)
                if (size := size + len(piece)) > MAX_ANSWER_BYTES:
                    raise OSError(f"the answer is over {MAX_ANSWER_BYTES >> 20} MiB")
            return Answer(response.status, b"".join(pieces))

    def _signed_in(self, url: str, body: bytes | None) -> Mapping[str, str]:
        headers = self._headers.copy()
        if body is not None:
            headers["Content-Type"] = "application/json"
        if self._token:
            headers["Authorization"] = f"Bearer {self._token.current()}"
        return self._signed(url, headers, body) if self._settings.signs_requests else headers

    def _signed(
        self, url: str, headers: urllib3.HTTPHeaderDict, body: bytes | None
    ) -> Mapping[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        settings, keys = self._settings, self._signing_keys()
        self._hidden(keys.token or "")
        if "Authorization" in headers:
            headers["Original-Authorization"] = headers.pop("Authorization")
        headers["X-Amz-Content-SHA256"] = hashlib.sha256(body or b"").hexdigest()
        request = AWSRequest("GET" if body is None else "POST", url, dict(headers), body)
        region = settings.signing_region or settings.region
        SigV4Auth(Credentials(*keys), settings.signing_name, region).add_auth(request)
        return dict(request.headers.items())

    def _new_token(self) -> tuple[str, float]:
        settings, action = self._settings, "get a token for the catalog"
        client_id, colon, secret = (settings.rest_credential or "").partition(":")
        form = {
            "grant_type": "client_credentials",
            "client_id": client_id.strip() if colon else None,
            "client_secret": self._hidden(secret.strip() if colon else client_id),
            "scope": settings.token_scope,
            "audience": settings.token_audience,
            "resource": settings.token_resource,
        }
        url = settings.token_url
        url = url if "://" in url else f"{self._base}/{url}"
        # The catalog's headers, such as its realm, go to no other server.
        is_catalog = url.split("/")[:3] == self._base.split("/")[:3]
        headers = self._headers.copy() if is_catalog else urllib3.HTTPHeaderDict()
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        body = urlencode({name: value for name, value in form.items() if value}).encode()
        answer = self._send(action, url, headers, body)
        token = answer.json.get("access_token")
        if answer.status != 200:
            code = str(answer.json.get("error"))
            known = code if re.fullmatch("(invalid|unauthorized|unsupported)_[a-z_]+", code) else ""
            raise Transient(f"cannot {action}: HTTP {answer.status} {known}".strip())
        if not (isinstance(token, str) and re.fullmatch("[!-~]+", token)):
            raise Transient(f"cannot {action}: the answer holds no access_token")
        return self._hidden(token), token_lifetime(token, answer.json)

    def _hidden(self, secret: str) -> str:
        self._scrubber.replace({secret: MASK})
        return secret
