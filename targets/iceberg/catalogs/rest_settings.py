"""The keys of a REST catalog."""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator

from tailrace.config import tls
from tailrace.config.keys import AnyCase, Settings, key
from tailrace.targets.iceberg.storage_settings import Keys, Region
from tailrace.targets.s3.connection import matching

CATALOG = "iceberg.catalog."
TLS = "tailrace.iceberg.rest."
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
HEADER_VALUE = re.compile(r"[ -~]*")
OWN_HEADERS = ("host", "content-length", "transfer-encoding", "connection")
HTTP_URL = re.compile(r"https?://([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?(/[^\s?#]*)?", re.I | re.A)
HTTP_URL_RULE = "should be an http or https URL, with no user name and no query"
AUTH_MANAGERS = {
    "org.apache.iceberg.rest.auth.noopauthmanager": "none",
    "org.apache.iceberg.rest.auth.basicauthmanager": "basic",
    "org.apache.iceberg.rest.auth.oauth2manager": "oauth2",
    "org.apache.iceberg.aws.restsigv4authmanager": "sigv4",
}


def _auth_type(text: str) -> str:
    name = AUTH_MANAGERS.get(text.lower(), text.lower())
    if name not in AUTH_MANAGERS.values():
        raise ValueError("should be none, basic, oauth2 or sigv4")
    return name


def _check_token_url(url: str) -> str:
    is_relative = re.fullmatch(r"[\w.-]+(/[\w.-]+)*", url, re.ASCII)
    if not (is_relative or HTTP_URL.fullmatch(url.partition("?")[0])):
        raise ValueError("should be an http or https URL with no user name, or a path under uri")
    return url


Printable = Annotated[str, matching("[!-~]+", "printable, with no spaces")]


class RestSettings(Settings):
    rest_prefix: str | None = key(
        f"{CATALOG}prefix", None, "The part of the path after /v1. The catalog may override it."
    )
    rest_headers: dict[str, str] = key(
        f"{CATALOG}header.*", {}, "Sent with each request to a REST catalog.", secret=True
    )
    rest_auth_type: Annotated[str, AfterValidator(_auth_type)] | None = key(
        f"{CATALOG}rest.auth.type",
        None,
        "none, basic, oauth2 or sigv4. Default: oauth2 with a token or a credential.",
    )
    rest_token: Printable | None = key(f"{CATALOG}token", None, "A bearer token.", secret=True)
    rest_credential: str | None = key(
        f"{CATALOG}credential", None, "client-id:secret, to get tokens with.", secret=True
    )
    token_url: Annotated[str, AfterValidator(_check_token_url)] = key(
        f"{CATALOG}oauth2-server-uri", "v1/oauth/tokens", "Where tokens come from.", secret=True
    )
    token_scope: str = key(f"{CATALOG}scope", "catalog", "The scope of those tokens.")
    token_audience: str | None = key(f"{CATALOG}audience", None, "Their audience.")
    token_resource: str | None = key(f"{CATALOG}resource", None, "Their resource.")
    basic_user: str | None = key(f"{CATALOG}rest.auth.basic.username", None, "For basic.")
    basic_password: str | None = key(
        f"{CATALOG}rest.auth.basic.password", None, "For basic.", secret=True
    )
    sigv4_enabled: bool = key(f"{CATALOG}rest.sigv4-enabled", False, "As rest.auth.type=sigv4.")
    sigv4_delegate: Annotated[Literal["none", "basic", "oauth2"], AnyCase] = key(
        f"{CATALOG}rest.auth.sigv4.delegate-auth-type", "oauth2", "What goes with a signature."
    )
    signing_name: Printable = key(
        f"{CATALOG}rest.signing-name", "execute-api", "The service to sign for: glue, s3tables..."
    )
    signing_region: Region | None = key(
        f"{CATALOG}rest.signing-region", None, "Default: client.region."
    )
    signing_access_key: Printable | None = key(
        f"{CATALOG}rest.access-key-id", None, "Default: AWS's credential chain.", secret=True
    )
    signing_secret_key: str | None = key(
        f"{CATALOG}rest.secret-access-key", None, "That access key's secret.", secret=True
    )
    signing_token: Printable | None = key(
        f"{CATALOG}rest.session-token", None, "That access key's token.", secret=True
    )
    rest_connect_ms: int = key(
        f"{CATALOG}rest.client.connection-timeout-ms", 5000, "The wait for a connection.", ge=1
    )
    rest_answer_ms: int = key(
        f"{CATALOG}rest.client.socket-timeout-ms", 60_000, "The wait for an answer.", ge=1
    )
    rest_trust_file: str | None = key(
        TLS + tls.TRUST_FILE, None, "The authorities to trust: PEM, JKS or PKCS12."
    )
    rest_trust_text: str | None = key(TLS + tls.TRUST_TEXT, None, "The same, as PEM text.")
    rest_trust_password: str | None = key(
        f"{TLS}ssl.truststore.password", None, "The trust store's password.", secret=True
    )

    inert: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            (
                f"{CATALOG}token-{name}"
                for name in ("refresh-enabled", "exchange-enabled", "expires-in-ms")
            ),
            "a credential always gets a new token in time, and a given token is never exchanged",
        ),
        f"{CATALOG}snapshot-loading-mode": "only the heads of branches are loaded for a commit",
        f"{CATALOG}rest-metrics-reporting-enabled": "no metrics are sent to the catalog",
        f"{CATALOG}rest.client.max-retries": "the task tries again, and shows why in status",
        **dict.fromkeys(
            (
                f"{CATALOG}rest.client.*connections*",
                f"{CATALOG}rest-page-size",
                f"{CATALOG}rest-table-cache.*",
                f"{CATALOG}cache-enabled",
            ),
            "it tunes Java's client",
        ),
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        f"{CATALOG}rest.client.proxy.*": "proxies are not supported",
        f"{CATALOG}rest.client.tls.*": f"Java classes cannot run here: set {TLS}{tls.TRUST_FILE}",
        f"{CATALOG}rest.auth.oauth2.*": "use credential, scope and oauth2-server-uri",
        f"{CATALOG}urn:ietf:*": "token exchange is not supported",
        f"{TLS}ssl.key*": "client certificates are not supported",
    }

    @property
    def signs_requests(self) -> bool:
        return self.sigv4_enabled or self.rest_auth_type == "sigv4"

    @property
    def rest_login(self) -> str:
        """none, basic or oauth2: what is sent besides any signature."""
        kind = self.sigv4_delegate if self.signs_requests else self.rest_auth_type or "oauth2"
        return (
            "none" if kind == "oauth2" and not (self.rest_token or self.rest_credential) else kind
        )

    @property
    def signing_keys(self) -> Keys | None:
        return Keys.of(self.signing_access_key, self.signing_secret_key, self.signing_token)

    @property
    def rest_tls(self) -> dict[str, str]:
        return {
            tls.TRUST_FILE: self.rest_trust_file or "",
            tls.TRUST_TEXT: self.rest_trust_text or "",
            "ssl.truststore.password": self.rest_trust_password or "",
        }

    def rest_problems(self) -> dict[str, str]:
        problems = {}
        for name, value in self.rest_headers.items():
            if not HEADER_NAME.fullmatch(name) or name.lower() in OWN_HEADERS:
                problems[f"{CATALOG}header.{name}"] = "is not a header that may be set"
            elif not HEADER_VALUE.fullmatch(value):
                problems[f"{CATALOG}header.{name}"] = "should be one line of ASCII"
        if self.rest_login == "basic" and not (self.basic_user and self.basic_password):
            problems[f"{CATALOG}rest.auth.basic.password"] = "basic needs a username and this"
        if self.rest_auth_type == "oauth2" and self.rest_login == "none":
            problems[f"{CATALOG}credential"] = "oauth2 needs this or a token"
        if bool(self.signing_access_key) != bool(self.signing_secret_key):
            problems[f"{CATALOG}rest.secret-access-key"] = "goes with rest.access-key-id"
        return problems

    def rest_notes(self) -> dict[str, str]:
        unused = {
            "token": self.rest_token and self.rest_login != "oauth2",
            "credential": self.rest_credential and self.rest_login != "oauth2",
            "rest.auth.basic.username": self.basic_user and self.rest_login != "basic",
            "rest.access-key-id": self.signing_keys and not self.signs_requests,
        }
        reason = "rest.auth.type does not choose this way to sign in"
        notes = {CATALOG + name: reason for name, is_unused in unused.items() if is_unused}
        if self.rest_token and self.rest_credential:
            notes.setdefault(f"{CATALOG}token", "tokens are got with the credential")
        return notes
