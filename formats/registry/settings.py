"""The keys that the converters of Confluent's three formats share."""

import base64
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import field_validator, model_validator
from yarl import URL

from tailrace.config.connections import review
from tailrace.config.keys import REQUIRED, AnyCase, Names, key
from tailrace.config.sasl import Bearer, TokenEndpoint, jaas_options
from tailrace.config.tls import ssl_context
from tailrace.core.errors import InvalidConfig
from tailrace.formats.converters import ConverterSettings
from tailrace.formats.registry.cache import SchemaCache, shared_cache
from tailrace.formats.registry.connection import Access, Pairs, Server

_PREFIX = "schema.registry."
WRITING_ONLY = "it only matters when writing"
_CACHE = "the schema cache has a fixed size"
_LATEST = "records are read with the schema that wrote them, never migrated to another"
_RULES = "rules, such as field encryption and migration, are not supported"
_CLASS = "Java classes cannot be loaded"

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def _client_key(name: str, default: Any, doc: str, **traits: Any) -> Any:
    """A key of the registry's client, which may also be spelt with a prefix."""
    return key(name, default, doc, formerly=_PREFIX + name, **traits)


class RegistrySettings(ConverterSettings):
    inert: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            (
                "auto.register.schemas",
                "normalize.schemas",
                "propagate.schema.tags",
                "use.schema.id",
                "id.compatibility.strict",
                "latest.compatibility.strict",
                "schema.format",
                "key.schema.id.serializer",
                "value.schema.id.serializer",
            ),
            WRITING_ONLY,
        ),
        **dict.fromkeys(
            ("key.subject.name.strategy", "value.subject.name.strategy"),
            "schemas are found by their ids, whatever their subjects",
        ),
        **dict.fromkeys(
            (
                "max.schemas.per.subject",
                "schemas.cache.config",
                "schemas.cache.size",
                "latest.cache.size",
                "latest.cache.ttl.sec",
                "missing.cache.size",
                "missing.*.cache.ttl.sec",
            ),
            _CACHE,
        ),
        "schemas.enable": "these records always have schemas",
        "use.latest.version=false": _LATEST,
        "use.latest.with.metadata=": _LATEST,
        "rule.executors=": _RULES,
        "rule.actions=": _RULES,
        "rule.service.loader.enable": _RULES,
        "context.name.strategy=io.confluent.*.nullcontextnamestrategy": "it is the default",
        "*.schema.id.deserializer=io.confluent.*.dualschemaiddeserializer": "it is the default",
        "*bearer.auth.cache.expiry.buffer.seconds": "a token is renewed at 80% of its life",
        "ssl.*": "the registry's TLS keys start with schema.registry.ssl.",
        "*bearer.auth.*.claim.name": "a token's claims are not read",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "use.latest.version": f"{_LATEST}: remove this key",
        "use.latest.with.metadata": f"{_LATEST}: remove this key",
        "rule.executors*": _RULES,
        "rule.actions*": _RULES,
        "context.name.strategy": f"{_CLASS}: end schema.registry.url with /contexts/NAME",
        "*.schema.id.deserializer": "an id is read from its header if any, else from the prefix",
        "*bearer.auth.custom.provider.class": _CLASS,
    }

    urls: Names = key(
        "schema.registry.url",
        REQUIRED,
        "The URLs of one registry, tried in turn. Each may hold user:password@, and may end with "
        "/contexts/NAME.",
        min_length=1,
    )
    basic_source: Annotated[Literal["url", "user_info", "sasl_inherit"], AnyCase] = _client_key(
        "basic.auth.credentials.source", "url", "Where the user name and password come from."
    )
    user_info: str = _client_key(
        "basic.auth.user.info", "", "user:password, for USER_INFO.", secret=True
    )
    jaas: str = _client_key(
        "sasl.jaas.config", "", "Gives the username and password, for SASL_INHERIT.", secret=True
    )
    bearer_source: Annotated[Literal["static_token", "oauthbearer"], AnyCase] = _client_key(
        "bearer.auth.credentials.source", "static_token", "Where a bearer token comes from."
    )
    issuer: str = _client_key(
        "bearer.auth.issuer.endpoint.url", "", "The token endpoint, for OAUTHBEARER."
    )
    client_id: str = _client_key("bearer.auth.client.id", "", "For the token endpoint.")
    client_secret: str = _client_key(
        "bearer.auth.client.secret", "", "For the token endpoint.", secret=True
    )
    scope: str = _client_key("bearer.auth.scope", "", "For the token endpoint.")
    token: str = _client_key("bearer.auth.token", "", "The token, for STATIC_TOKEN.", secret=True)
    logical_cluster: str = _client_key(
        "bearer.auth.logical.cluster", "", "Sent with a token, as the header target-sr-cluster."
    )
    identity_pool: str = _client_key(
        "bearer.auth.identity.pool.id",
        "",
        "Sent with a token, as the header Confluent-Identity-Pool-Id.",
    )
    headers: dict[str, str] = key(
        "request.header.*", {}, "Further headers for each request.", secret=True
    )
    tls: dict[str, str] = key(
        f"{_PREFIX}ssl.*", {}, "Trust store, key store and hostname checking, as for Kafka."
    )
    proxy_host: str = _client_key("proxy.host", "", "An HTTP proxy on the way to the registry.")
    proxy_port: int = _client_key("proxy.port", -1, "The proxy's port.", le=65535)
    connect_timeout_ms: int = _client_key(
        "http.connect.timeout.ms", 10_000, "How long a connection may take to open.", gt=0
    )
    read_timeout_ms: int = _client_key(
        "http.read.timeout.ms", 30_000, "How long an answer may take.", gt=0
    )
    retries: int = _client_key(
        "max.retries", 3, "Further tries of a request before the task backs off.", ge=0
    )
    first_wait_ms: int = _client_key(
        "retries.wait.ms", 1000, "The longest wait before the first of them. It doubles.", ge=0
    )
    longest_wait_ms: int = _client_key(
        "retries.max.wait.ms", 20_000, "The longest wait before any of them.", ge=0
    )
    rules_disabled: bool = key(
        "rule.executors._default_.disabled",
        False,
        "Read records as they are stored, even if their schema has rules such as decryption.",
    )
    unusable: Annotated[Literal["fail", "reject"], AnyCase] = key(
        "tailrace.unusable.schemas",
        "fail",
        "For a schema that the registry has but that cannot be used, such as one past a limit: "
        "fail the task whatever errors.tolerance says, or reject the schema's records.",
    )

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        return settings, notes | review(dict(settings._access().tls), _PREFIX)

    @cached_property
    def schemas(self) -> SchemaCache:
        return shared_cache(self._access())

    @cached_property
    def reading_options(self) -> str:
        """Equal for settings that read a given schema's records alike."""
        of_access = {*RegistrySettings.model_fields} - {"rules_disabled", "unusable"}
        return self.model_dump_json(exclude=of_access)

    @field_validator("urls")
    @classmethod
    def _check_urls(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        if not all(map(_is_url, urls)):
            raise ValueError(
                "should be http:// or https:// URLs with no query, and with any of /?#@, "
                "in a password percent-encoded"
            )
        return urls

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        if tls := self._access().tls:
            try:
                ssl_context(dict(tls))
            except InvalidConfig as error:
                problems = {_PREFIX + name: text for name, text in error.problems.items()}
                raise InvalidConfig(problems) from None
        return self

    def _access(self) -> Access:
        tls = tuple(sorted((f"ssl.{name}", value) for name, value in self.tls.items()))
        return Access(
            tuple(self._server(URL(url)) for url in self.urls),
            self._login(tls),
            tls,
            self._proxy(),
            self.connect_timeout_ms / 1000,
            self.read_timeout_ms / 1000,
            self.retries,
            self.first_wait_ms / 1000,
            self.longest_wait_ms / 1000,
        )

    def _server(self, url: URL) -> Server:
        headers = self._bearer_headers()
        if user_info := self._user_info(url):
            if self._uses_bearer:
                problem = "cannot be used together with basic authentication"
                raise InvalidConfig({"bearer.auth.credentials.source": problem})
            headers["authorization"] = f"Basic {base64.b64encode(user_info.encode()).decode()}"
        for name, value in self.headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise InvalidConfig({f"request.header.{name}": "is not the name of a header"})
            headers[name.lower()] = _header_value(f"request.header.{name}", value)
        return Server(str(url.with_user(None)).rstrip("/"), tuple(headers.items()))

    def _user_info(self, url: URL) -> str:
        if self.basic_source == "user_info":
            if ":" not in self.user_info:
                raise InvalidConfig({"basic.auth.user.info": "should be user:password"})
            return self.user_info
        if self.basic_source == "sasl_inherit":
            options = jaas_options(self.jaas) if self.jaas else {}
            if not {"username", "password"} <= options.keys():
                problem = (
                    "must give a username and a password for SASL_INHERIT, under the converter's "
                    "own prefix: Kafka's credentials are never sent to a registry unasked"
                )
                raise InvalidConfig({"sasl.jaas.config": problem})
            return f"{options['username']}:{options['password']}"
        return f"{url.user or ''}:{url.password or ''}" if url.user or url.password else ""

    @property
    def _uses_bearer(self) -> bool:
        return self.bearer_source == "oauthbearer" or bool(self.token)

    def _login(self, tls: Pairs) -> Bearer | None:
        if self.bearer_source != "oauthbearer":
            return None
        given = {
            "bearer.auth.issuer.endpoint.url": self.issuer,
            "bearer.auth.client.id": self.client_id,
            "bearer.auth.client.secret": self.client_secret,
        }
        if missing := [name for name, value in given.items() if not value]:
            raise InvalidConfig(dict.fromkeys(missing, "is required for OAUTHBEARER"))
        if not _is_url(self.issuer.partition("?")[0]):
            problem = "should be an http:// or https:// URL"
            raise InvalidConfig({"bearer.auth.issuer.endpoint.url": problem})
        credentials = self.client_id, self.client_secret
        return Bearer(TokenEndpoint(self.issuer, *credentials, self.scope or None, False, tls), ())

    def _bearer_headers(self) -> dict[str, str]:
        if not self._uses_bearer:
            return {}
        sent = {
            "authorization": ("bearer.auth.token", self.token and f"Bearer {self.token}"),
            "target-sr-cluster": ("bearer.auth.logical.cluster", self.logical_cluster),
            "confluent-identity-pool-id": ("bearer.auth.identity.pool.id", self.identity_pool),
        }
        return {header: _header_value(name, text) for header, (name, text) in sent.items() if text}

    def _proxy(self) -> str | None:
        if not self.proxy_host:
            return None
        proxy = f"http://{self.proxy_host}:{self.proxy_port}"
        # The key is no secret, so it must hold no password.
        if "@" in proxy or not _is_url(proxy):
            raise InvalidConfig({"proxy.host": "should be a host name, with proxy.port set"})
        return proxy


def _is_url(text: str) -> bool:
    try:
        url = URL(text)
    except ValueError:
        return False
    # An @ after the host is the end of a password that had a slash in it.
    tidy = not (url.query_string or url.fragment or "@" in url.raw_path)
    return url.scheme in ("http", "https") and bool(url.host) and tidy


def _header_value(name: str, value: str) -> str:
    if not value.isprintable():
        raise InvalidConfig({name: "goes into a header, so it must be one line of text"})
    return value
