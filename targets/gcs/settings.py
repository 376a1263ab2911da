"""The keys of Aiven's GCS sink."""

import re
from asyncio import to_thread
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib import import_module
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, model_validator
from yarl import URL

from tailrace.config.keys import REQUIRED, key
from tailrace.core.errors import InvalidConfig
from tailrace.targets.gcs.identity import is_googles, read_identity
from tailrace.targets.objects.patience import Backoff
from tailrace.targets.objects.settings import ObjectSettings
from tailrace.targets.objects.store import Store

DAY_MS = 86_400_000
SHORTEST_DELAY_MS = 10
MAX_PREFIX_BYTES = 512
RESERVED_PREFIX = ".well-known/acme-challenge"


def _check_bucket(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]", name):
        raise ValueError("should be a bucket's name alone, in lower case, with no gs:// or path")
    return name


def _check_endpoint(text: str) -> str:
    url = URL(text if "://" in text else f"https://{text}")
    is_host = re.fullmatch(r"[\w.:-]+", url.raw_host or "", re.ASCII)
    if url.scheme not in ("http", "https") or not is_host or re.search(r"[@?#\\\s]", text):
        raise ValueError("should be an http or https URL, with no user name and no query")
    return str(url).rstrip("/").removesuffix("/storage/v1")


def _check_prefix(text: str) -> str:
    if not text.isprintable() or len(text.encode()) > MAX_PREFIX_BYTES:
        raise ValueError(f"should have at most {MAX_PREFIX_BYTES} bytes, and no control character")
    if text.startswith(RESERVED_PREFIX):
        raise ValueError(f"cannot start with {RESERVED_PREFIX}, which GCS reserves")
    return text


def _check_header(text: str) -> str:
    if not (text.isascii() and text.isprintable()) or len(text) > 1024:
        raise ValueError("should be at most 1,024 printable ASCII characters")
    return text


Header = Annotated[str, AfterValidator(_check_header)]


class GcsSettings(ObjectSettings):
    bucket: Annotated[str, AfterValidator(_check_bucket)] = key(
        "gcs.bucket.name", REQUIRED, "The bucket, which must exist."
    )
    endpoint: Annotated[str, AfterValidator(_check_endpoint)] | None = key(
        "gcs.endpoint", None, "The URL of a private or regional endpoint, or of an emulator."
    )
    credentials_path: str | None = key(
        "gcs.credentials.path", None, "A key file within the worker's tailrace.store.paths."
    )
    credentials_json: str | None = key(
        "gcs.credentials.json", None, "The text of a key file.", secret=True
    )
    default_credentials: bool = key(
        "gcs.credentials.default",
        False,
        "Use the worker's application default credentials. With none of the three: anonymous.",
    )
    name_prefix: Annotated[str, AfterValidator(_check_prefix)] = key(
        "file.name.prefix", "", "Text before every name. No slash is added.", shapes=True
    )
    content_encoding: Header | None = key(
        "gcs.object.content.encoding", None, "The objects' Content-Encoding. It changes no byte."
    )
    user_agent: Header = key("gcs.user.agent", "Tailrace", "Starts the User-Agent of requests.")
    first_delay_ms: int = key(
        "gcs.retry.backoff.initial.delay.ms",
        1000,
        "The longest wait before a request's first retry.",
        ge=0,
        le=DAY_MS,
    )
    max_delay_ms: int = key(
        "gcs.retry.backoff.max.delay.ms", 32_000, "The longest wait of all.", ge=0, le=DAY_MS
    )
    delay_multiplier: float = key(
        "gcs.retry.backoff.delay.multiplier", 2, "How each wait grows.", ge=1, le=1000
    )
    max_attempts: int = key(
        "gcs.retry.backoff.max.attempts",
        6,
        "How often a request is tried before status shows its fault.",
        ge=0,
    )

    inert: ClassVar[Mapping[str, str]] = {
        "gcs.retry.backoff.total.timeout.ms": "an outage is waited out, however long it lasts",
        "file.prefix.template": "a prefix goes in file.name.prefix or file.name.template",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "gcs.credentials.*": "unknown key; credentials come by path, json or default",
        **dict.fromkeys(
            ("store.url", "gcs.endpoint.*"), "set gcs.endpoint, or the files would go to Google"
        ),
    }

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        ways = {
            "gcs.credentials.path": self.credentials_path,
            "gcs.credentials.json": self.credentials_json,
            "gcs.credentials.default": self.default_credentials,
        }
        if len(chosen := [name for name, value in ways.items() if value]) > 1:
            raise InvalidConfig(dict.fromkeys(chosen, f"set only one of {' and '.join(chosen)}"))
        if self.default_credentials and self.endpoint and not is_googles(self.endpoint):
            problem = (
                "is not Google's, so the worker's own token is not sent there: give the connector "
                "credentials of its own, or set STORAGE_EMULATOR_HOST on the worker"
            )
            raise InvalidConfig({"gcs.endpoint": problem})
        if self.credentials_json:
            try:
                read_identity(self.credentials_json, self.endpoint)
            except ValueError as error:
                raise InvalidConfig({"gcs.credentials.json": str(error)}) from None
        return self

    @property
    def backoff(self) -> Backoff:
        first, most = (
            max(ms, SHORTEST_DELAY_MS) / 1000 for ms in (self.first_delay_ms, self.max_delay_ms)
        )
        return Backoff(first, most, max(self.max_attempts - 1, 0), self.delay_multiplier)

    @asynccontextmanager
    async def open_store(self) -> AsyncIterator[Store]:
        # Google's libraries take long to import, and only this connector needs them.
        module = await to_thread(import_module, "tailrace.targets.gcs.store")
        async with module.connect(self) as store:
            yield store
