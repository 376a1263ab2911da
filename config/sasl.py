"""How a client logs in, from Kafka's `sasl.*` keys."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from tailrace.core.errors import InvalidConfig

MECHANISM, JAAS = "sasl.mechanism", "sasl.jaas.config"
TOKEN_URL, SCOPE = "sasl.oauthbearer.token.endpoint.url", "sasl.oauthbearer.scope"
CLIENT_ID = "sasl.oauthbearer.client.credentials.client.id"
CLIENT_SECRET = "sasl.oauthbearer.client.credentials.client.secret"
URL_ENCODE = "sasl.oauthbearer.header.urlencode"
#: Java's own classes, whose work is done here.
KNOWN_CLASSES = {
    "sasl.login.callback.handler.class": "OAuthBearer(Unsecured)?LoginCallbackHandler",
    "sasl.oauthbearer.jwt.retriever.class": "(Default|ClientCredentials|File)JwtRetriever",
}
LOGIN_KEYS = (JAAS, TOKEN_URL, SCOPE, CLIENT_ID, CLIENT_SECRET, URL_ENCODE, *KNOWN_CLASSES)

_PASSWORD_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_GAP = r"(?:\s|/\*.*?\*/|//[^\n]*)*+"
_MODULE = re.compile(rf"{_GAP}[\w.$]+\s+(?i:required|requisite|sufficient|optional)\b", re.S)
_OPTION = re.compile(
    rf"""{_GAP}([\w.$-]+)\s*=\s*("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[^\s;"']+)""", re.S
)
_END = re.compile(rf"{_GAP};?{_GAP}", re.S)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)", re.S)
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))

Pairs = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Password:
    mechanism: str
    username: str
    password: str = field(repr=False)


@dataclass(frozen=True, repr=False)
class TokenEndpoint:
    url: str
    client_id: str
    client_secret: str
    scope: str | None
    url_encode: bool
    #: The `ssl.*` keys for the endpoint, which Java takes from the JAAS options.
    tls: Pairs


@dataclass(frozen=True)
class TokenFile:
    path: str


@dataclass(frozen=True)
class UnsecuredToken:
    claims: Pairs
    lifetime: float


TokenSource = TokenEndpoint | TokenFile | UnsecuredToken


@dataclass(frozen=True)
class Bearer:
    source: TokenSource
    extensions: Pairs
    mechanism = "OAUTHBEARER"


Login = Password | Bearer


def read_login(keys: Mapping[str, str]) -> Login:
    """Raises `InvalidConfig`, which quotes no secret."""
    mechanism = keys.get(MECHANISM, "").upper()
    if mechanism not in (*_PASSWORD_MECHANISMS, Bearer.mechanism):
        problem = "should be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER"
        raise InvalidConfig({MECHANISM: f"{problem}; Kerberos is not supported"})
    for name, known in KNOWN_CLASSES.items():
        if keys.get(name) and not re.fullmatch(rf"org\.apache\.kafka\.[\w.]+\.{known}", keys[name]):
            raise InvalidConfig({name: "names a Java class that cannot run here"})
    options = jaas_options(keys[JAAS]) if keys.get(JAAS) else {}
    if mechanism == Bearer.mechanism:
        return _bearer(keys, options)
    if not (options.get("username") and options.get("password")):
        raise InvalidConfig({JAAS: f"must give a username and a password for {mechanism}"})
    if options.get("tokenauth", "").lower() == "true":
        raise InvalidConfig({JAAS: "delegation tokens are not supported"})
    return Password(mechanism, options["username"], options["password"])


def jaas_options(text: str) -> dict[str, str]:
    """The options of `some.LoginModule required name="value" ...;`."""
    options, at = {}, 0
    if module := _MODULE.match(text):
        at = module.end()
        while option := _OPTION.match(text, at):
            value, at = option[2], option.end()
            options[option[1]] = _ESCAPE.sub(_unescape, value[1:-1]) if value[0] in "\"'" else value
    if not (module and _END.fullmatch(text, at)):
        form = 'one entry such as: PlainLoginModule required username="u" password="p";'
        raise InvalidConfig({JAAS: f"cannot be read past character {at}. It should be {form}"})
    return options


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match[1], 8)) if match[1][0] in "01234567" else _CONTROLS.get(match[1], match[1])


def _bearer(keys: Mapping[str, str], options: Mapping[str, str]) -> Bearer:
    extensions = _under(options, "extension_") | _under(options, "unsecuredLoginExtension_")
    for name, value in extensions.items():
        if not re.fullmatch("[A-Za-z]+", name) or name == "auth" or not value.isprintable():
            raise InvalidConfig({JAAS: f"the extension {name} is not one that SASL can carry"})
    source = _token_source(keys, options) if keys.get(TOKEN_URL) else _unsecured(options)
    return Bearer(source, tuple(extensions.items()))


def _token_source(keys: Mapping[str, str], options: Mapping[str, str]) -> TokenSource:
    try:
        url = urlsplit(keys[TOKEN_URL])
        is_web = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        raise InvalidConfig({TOKEN_URL: "is not a URL"}) from None
    if url.scheme == "file":
        return TokenFile(unquote(url.path))
    if not is_web:
        raise InvalidConfig({TOKEN_URL: "should be an https:, http: or file: URL"})
    client_id = keys.get(CLIENT_ID) or options.get("clientId")
    secret = keys.get(CLIENT_SECRET) or options.get("clientSecret")
    if not (client_id and secret):
        raise InvalidConfig({JAAS: "must give a clientId and a clientSecret for the endpoint"})
    return TokenEndpoint(
        keys[TOKEN_URL],
        client_id,
        secret,
        keys.get(SCOPE) or options.get("scope"),
        keys.get(URL_ENCODE, "").lower() == "true",
        tuple((name, value) for name, value in options.items() if name.startswith("ssl.")),
    )


def _unsecured(options: Mapping[str, str]) -> UnsecuredToken:
    claims: dict[str, Any] = _under(options, "unsecuredLoginStringClaim_")
    if not claims:
        problem = f"is required, unless {JAAS} has unsecuredLoginStringClaim_sub"
        raise InvalidConfig({TOKEN_URL: problem})
    for name, text in _under(options, "unsecuredLoginListClaim_").items():
        claims[name] = tuple(text[1:].split(text[0])) if text else ()
    try:
        numbers = _under(options, "unsecuredLoginNumberClaim_")
        claims |= {name: float(text) for name, text in numbers.items()}
        lifetime = float(options.get("unsecuredLoginLifetimeSeconds", 3600))
    except ValueError:
        lifetime = math.nan
    if not 0 < lifetime < math.inf:
        raise InvalidConfig({JAAS: "has a number claim or a lifetime that is not a number"})
    return UnsecuredToken(tuple(claims.items()), lifetime)


def _under(options: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {k.removeprefix(prefix): value for k, value in options.items() if k.startswith(prefix)}
