"""Google's client: signing in, running its calls in threads, and what its errors mean."""

import asyncio
import re
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import google.auth
import requests
import urllib3
from google.api_core.client_info import ClientInfo
from google.api_core.exceptions import GoogleAPICallError
from google.auth import exceptions as auth_errors
from google.auth.credentials import AnonymousCredentials
from google.auth.transport.requests import AuthorizedSession
from google.cloud.storage import Client
from google.oauth2 import credentials as user_account
from google.oauth2 import service_account
from requests.adapters import HTTPAdapter

from tailrace.config.sources import PathSettings
from tailrace.core.errors import Fatal, TailraceError
from tailrace.targets.gcs.identity import read_identity
from tailrace.targets.gcs.settings import GcsSettings
from tailrace.targets.objects.patience import Busy, Patience
from tailrace.targets.objects.store import Unreadable

T = TypeVar("T")

SCOPES = ("https://www.googleapis.com/auth/devstorage.read_write",)
#: They start only as calls overlap.
THREADS = 64
CONNECT_SECONDS = 5
READ_SECONDS = 60
SLOWEST_BYTES_PER_SECOND = 100_000
TIMEOUT = (CONNECT_SECONDS, READ_SECONDS)

READ_RIGHT = "storage.objects.get"
DENIED = (401, 403)
TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
DAMAGED_ON_THE_WAY = "doesn't match calculated"
#: Whoever knows an upload's id can write its object, with no credentials.
UPLOAD_ID = re.compile(r"upload_id=[^\s&'\"]+")
MAX_CAUSE_LENGTH = 400
FAILURES = (GoogleAPICallError, auth_errors.GoogleAuthError, OSError, urllib3.exceptions.HTTPError)


class Answered(Exception):
    """A status that the caller expects, and deals with."""

    def __init__(self, status: int) -> None:
        self.status = status


def timeout_to_send(nbytes: int) -> float:
    """The time allowed for connecting also bounds the sending of a whole body."""
    return READ_SECONDS + nbytes / SLOWEST_BYTES_PER_SECOND


class Connection:
    """Making one blocks, to find the credentials."""

    def __init__(self, settings: GcsSettings) -> None:
        self._settings = settings
        self.patience = Patience(settings.backoff)
        credentials = _credentials(settings)
        self._is_anonymous = isinstance(credentials, AnonymousCredentials)
        refresh_on = () if self._is_anonymous else (401,)
        self.http = AuthorizedSession(credentials, refresh_status_codes=refresh_on)
        try:
            client = Client(
                project=None,
                credentials=credentials,
                client_info=ClientInfo(user_agent=settings.user_agent),
                client_options={"api_endpoint": settings.endpoint},
                _http=self.http,
            )
        except ValueError as error:
            raise Fatal(f"the credentials cannot be used: {error}") from None
        # To label traces, it would ask about the bucket, which takes a right of its own.
        client._bucket_metadata_cache = None
        self.bucket = client.bucket(settings.bucket)
        self._endpoint = client.api_endpoint
        self._set_up_http()
        self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="gcs")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.http.close()

    async def call(
        self, request: Callable[[], T], doing: str, right: str, expected: Collection[int] = ()
    ) -> T:
        """An `expected` status raises `Answered`."""

        async def attempt() -> T:
            try:
                return await asyncio.get_running_loop().run_in_executor(self._threads, request)
            except FAILURES as error:
                if isinstance(error, GoogleAPICallError) and error.code in expected:
                    raise Answered(int(error.code or 0)) from None
                failure = self._explain(error, doing, right)
            # Raised out here, it keeps no link to an error that may quote an upload's id.
            raise failure

        return await self.patience.insist(attempt)

    async def try_once(self, request: Callable[[], None]) -> None:
        with suppress(*FAILURES):
            await asyncio.get_running_loop().run_in_executor(self._threads, request)

    def _set_up_http(self) -> None:
        for scheme in ("http://", "https://"):
            self.http.mount(scheme, HTTPAdapter(pool_maxsize=THREADS))
        self.http.headers["User-Agent"] = self._settings.user_agent
        # Read once: for each request it is slow, and lets a .netrc file replace the token.
        environment = self.http.merge_environment_settings(self._endpoint, {}, None, None, None)
        self.http.proxies, self.http.verify = environment["proxies"], environment["verify"]
        self.http.trust_env = False

    def _explain(self, error: Exception, doing: str, right: str) -> TailraceError:
        cause, advice, may_pass, status = str(error), "", True, 0
        if isinstance(error, GoogleAPICallError):
            status = int(error.code or 0)
            cause = f"{status} {_message(error.response)}"
            may_pass = status in TRANSIENT_STATUSES or DAMAGED_ON_THE_WAY in cause
            advice = self._advice(status, right)
        elif isinstance(error, auth_errors.GoogleAuthError):
            cause = f"no token was given: {error.args[0] if error.args else ''}"
            is_unreachable = any(
                isinstance(each, auth_errors.TransportError) for each in (error, error.__cause__)
            )
            may_pass = error.retryable or is_unreachable
            advice = "" if may_pass else "check the credentials, and the worker's clock"
        cause = UPLOAD_ID.sub("upload_id=...", cause)[:MAX_CAUSE_LENGTH]
        text = f"{doing} at {self._endpoint} failed: {cause}" + (advice and f" ({advice})")
        if may_pass:
            return Busy(text)
        return Unreadable(text) if status in DENIED and right == READ_RIGHT else Fatal(text)

    def _advice(self, status: int, right: str) -> str:
        if status in DENIED and self._is_anonymous:
            return "no credentials are set: set gcs.credentials.path, .json or .default"
        return {
            401: "check the credentials",
            403: f"the credentials need {right}",
            404: f"the bucket {self._settings.bucket} does not exist: check gcs.bucket.name",
        }.get(status, "")


def _message(response: requests.Response) -> str:
    try:
        return str(response.json()["error"]["message"])
    except (ValueError, LookupError, TypeError, RuntimeError):
        return response.reason


def _credentials(settings: GcsSettings) -> Any:
    if settings.default_credentials:
        try:
            return google.auth.default(SCOPES)[0]
        except auth_errors.GoogleAuthError as error:
            raise Fatal(f"gcs.credentials.default: {error.args[0]}") from None
    if path := settings.credentials_path:
        source, text = f"gcs.credentials.path: {path}", PathSettings().read(Path(path))
    elif settings.credentials_json:
        source, text = "gcs.credentials.json", settings.credentials_json
    else:
        return AnonymousCredentials()
    try:
        identity = read_identity(text, settings.endpoint)
    except ValueError as error:
        raise Fatal(f"{source} {error}") from None
    if identity["type"] == "authorized_user":
        return user_account.Credentials.from_authorized_user_info(identity)
    try:
        return service_account.Credentials.from_service_account_info(identity, scopes=SCOPES)
    except (ValueError, TypeError):
        raise Fatal(f"{source} has a private_key that is not a key in PEM") from None
