"""A client of Kafka Connect's API, for the command line: no worker sees its credentials."""

import ssl
import time
from base64 import b64encode
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

import orjson

from tailrace.core.errors import TailraceError

#: Connect gives up on a request after 90 seconds, and says why.
TIMEOUT_SECONDS = 100
REBALANCE_SECONDS = 60
MAX_REPLY_BYTES = 64 << 20
MAX_MESSAGE_LENGTH = 500


class Access(NamedTuple):
    user: str | None = None
    password: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None


class JavaConnector(NamedTuple):
    name: str
    config: dict[str, str | None]
    state: str
    #: Their states. Traces are left out, since they may quote secrets.
    tasks: list[str]

    @property
    def is_active(self) -> bool:
        """A stopped connector, too, reads UNASSIGNED while its worker is away."""
        return self.state in ("RUNNING", "PAUSED") or bool(self.tasks)


def _split(text: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(text if "://" in text else f"http://{text}")
        is_plain = not (url.query or url.fragment or "@" in url.path) and url.port != 0
        if url.scheme in ("http", "https") and url.hostname and is_plain:
            return url
    raise TailraceError(
        "Connect's URL must be of the form http://host:port."
        " Give credentials with --connect-user and KAFKA_CONNECT_PASSWORD"
    )


def _refuse_sealed_key() -> str:
    raise TailraceError("--connect-key-file must not be encrypted")


def _tls(access: Access) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=access.ca_file)
        if access.cert_file:
            context.load_cert_chain(access.cert_file, access.key_file, _refuse_sealed_key)
    except OSError as error:
        flags = "--connect-ca-file, --connect-cert-file and --connect-key-file"
        raise TailraceError(f"{flags} must be PEM files: {error}") from None
    return context


class Connect:
    def __init__(self, url: str, access: Access) -> None:
        parts = _split(url.strip())
        self._host = parts.netloc.rpartition("@")[2]
        self._root = parts.path.rstrip("/").removesuffix("/connectors")
        #: Without credentials.
        self.url = f"{parts.scheme}://{self._host}{self._root}"
        if parts.scheme == "http" and (access.ca_file or access.cert_file):
            raise TailraceError("certificates need a URL of Connect that starts with https://")
        self._tls = _tls(access) if parts.scheme == "https" else None
        self._headers = {"Content-Type": "application/json", "Accept": "application/json"}
        #: The credentials, and the configs that it has shown, which its errors may quote.
        self._known: dict[str, Mapping[str, str]] = {}
        if user := access.user or unquote(parts.username or ""):
            password = access.password or unquote(parts.password or "")
            pair = f"{user}:{password}" if password or ":" not in user else user
            basic = b64encode(pair.encode(errors="surrogateescape")).decode()
            self._headers["Authorization"] = f"Basic {basic}"
            self._known[""] = {"password": pair, "token": basic}

    def identity(self) -> tuple[str, str | None]:
        """Its version, and the id of its Kafka."""
        match self._call("GET", "/"):
            case {"version": str(version), "kafka_cluster_id": str() | None as kafka_id}:
                return version, kafka_id
        raise self._stranger()

    def connectors(self) -> dict[str, JavaConnector]:
        listed, found = self._call("GET", "/connectors?expand=info&expand=status"), {}
        try:
            for name, each in sorted(listed.items()):
                config, status = each["info"]["config"], each["status"]
                self._known[name] = {key: value for key, value in config.items() if value}
                tasks = [task["state"] for task in status["tasks"]]
                found[name] = JavaConnector(name, config, status["connector"]["state"], tasks)
        except (AttributeError, KeyError, TypeError):
            raise self._stranger() from None
        return found

    def tell(self, name: str, verb: str) -> None:
        self._call("PUT", f"/connectors/{quote(name, safe='')}/{verb}")

    def offsets(self, name: str) -> list[Any]:
        match self._call("GET", f"/connectors/{quote(name, safe='')}/offsets"):
            case {"offsets": list(entries)}:
                return entries
        raise self._stranger()

    def set_offsets(self, name: str, entries: list[Any]) -> None:
        self._call("PATCH", f"/connectors/{quote(name, safe='')}/offsets", {"offsets": entries})

    def _scrub(self, text: str) -> str:
        """Any value may be a secret: the plugin that knows may be installed on workers alone."""
        # Only now, as it would slow the start of every command.
        from tailrace.config.secrets import Scrubber

        scrubber = Scrubber()
        for config in self._known.values():
            scrubber.learn(config, config.keys() - {"name", "connector.class"})
        return scrubber.scrub(text)

    def _stranger(self) -> TailraceError:
        return TailraceError(f"what answers at {self.url} is not Kafka Connect 2.3 or later")

    def _call(self, method: str, path: str, body: object = None) -> Any:
        deadline = time.monotonic() + REBALANCE_SECONDS
        while (answer := self._exchange(method, path, body))[0] == 409:
            if time.monotonic() > deadline:
                break
            time.sleep(0.25)
        status, data = answer
        try:
            reply = orjson.loads(data) if data else None
        except ValueError:
            reply = None
        if status < 300:
            return reply
        if status in (401, 403):
            cause = "check --connect-user and KAFKA_CONNECT_PASSWORD"
        elif isinstance(reply, dict) and "message" in reply:
            cause = self._scrub(str(reply["message"]))[:MAX_MESSAGE_LENGTH]
        else:
            cause = "check its URL; redirects are not followed"
        raise TailraceError(
            f"Connect at {self.url} answered {method} {path} with {status}: {cause}"
        )

    def _exchange(self, method: str, path: str, body: object) -> tuple[int, bytes]:
        data = None if body is None else orjson.dumps(body)
        try:
            with closing(self._connection()) as connection:
                connection.request(method, self._root + path, data, self._headers)
                response = connection.getresponse()
                if len(data := response.read(MAX_REPLY_BYTES + 1)) > MAX_REPLY_BYTES:
                    raise TailraceError(f"Connect's reply is over {MAX_REPLY_BYTES >> 20} MiB")
                return response.status, data
        except ssl.SSLCertVerificationError as error:
            problem = f"{error.verify_message}; --connect-ca-file names the authority to trust"
            raise TailraceError(f"Connect at {self.url} is not trusted: {problem}") from None
        except (OSError, HTTPException, UnicodeError) as error:
            raise TailraceError(f"no answer from Connect at {self.url}: {error}") from None

    def _connection(self) -> HTTPConnection:
        if self._tls:
            return HTTPSConnection(self._host, timeout=TIMEOUT_SECONDS, context=self._tls)
        return HTTPConnection(self._host, timeout=TIMEOUT_SECONDS)
