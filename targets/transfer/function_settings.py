"""The keys of a transfer's function."""

import re
import ssl
from typing import Annotated, Self

from pydantic import AfterValidator, ByteSize, model_validator
from yarl import URL

from tailrace.config.keys import Settings, key
from tailrace.core import plugins
from tailrace.core.errors import InvalidConfig
from tailrace.formats.functions import Function

PLUGIN = "function.plugin"
UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_SPAN = r"(\d+(?:\.\d+)?) *(ms|s|m|h) *"


def _seconds(text: str) -> float:
    if not re.fullmatch(f"({_SPAN})+", text.lower()):
        raise ValueError("must be a time with its unit, such as 500ms, 10s or 1m30s")
    return sum(float(number) * UNITS[unit] for number, unit in re.findall(_SPAN, text.lower()))


def _check_time(text: str) -> str:
    _seconds(text)
    return text


def _check_url(text: str) -> str:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("must be an http or https URL")
    return text


Time = Annotated[str, AfterValidator(_check_time)]


class FunctionSettings(Settings):
    function_url: Annotated[str, AfterValidator(_check_url)] | None = key(
        "function.url", None, "An HTTP function that sees each value before the parser does."
    )
    function_token: str | None = key(
        "function.token", None, "Its bearer token.", secret=True, pattern=r"^[!-~]+$"
    )
    function_ca: str | None = key(
        "function.tls.ca", None, "The certificates to trust for it, as PEM. Default: the system's."
    )
    function_buffer: ByteSize = key(
        "function.buffer.size",
        1_000_000,
        "The size of a request, such as 20kB. A larger record goes alone.",
        ge=1,
        le=3_670_016,
    )
    function_flush: Time = key(
        "function.flush.interval", "1s", "The longest that records wait for a call."
    )
    function_timeout: Time = key("function.timeout", "30s", "The longest that a call may take.")
    function_retries: int = key(
        "function.retries", 3, "Further tries of a call, before the task starts over.", ge=0, le=100
    )
    function_plugin: str | None = key(PLUGIN, None, "A Python function, in place of a URL.")
    function_plugin_config: dict[str, str] = key(f"{PLUGIN}.*", {}, "That plugin's settings.")

    @model_validator(mode="after")
    def _one_function(self) -> Self:
        if self.function_url and self.function_plugin:
            raise InvalidConfig({PLUGIN: "set only one of function.url and function.plugin"})
        if not self.function_url and self.function_token:
            raise InvalidConfig({"function.url": "is required with function.token"})
        if self.function_token and URL(self.function_url or "").user:
            raise InvalidConfig({"function.url": "must hold no user beside function.token"})
        if not self.timeout_seconds:
            raise InvalidConfig({"function.timeout": "must be more than 0s"})
        if self.function_ca:
            self.function_tls()
        if self.function_plugin:
            self.bind_function()
        elif self.function_plugin_config:
            raise InvalidConfig({PLUGIN: "is required with its settings"})
        return self

    @property
    def flush_seconds(self) -> float:
        return _seconds(self.function_flush)

    @property
    def timeout_seconds(self) -> float:
        return _seconds(self.function_timeout)

    def function_tls(self) -> ssl.SSLContext:
        from tailrace.config.stores import trusted_certificates

        try:
            trusted = self.function_ca and trusted_certificates(self.function_ca.encode(), None)
            return ssl.create_default_context(cadata=b"".join(trusted) if trusted else None)
        except (ValueError, ssl.SSLError):
            raise InvalidConfig({"function.tls.ca": "holds no certificate in PEM"}) from None

    def bind_function(self) -> tuple[Function, Settings]:
        function = plugins.load("function", self.function_plugin or "", PLUGIN)
        try:
            return function, function.settings.parse(self.function_plugin_config)[0]
        except InvalidConfig as error:
            problems = {f"{PLUGIN}.{name}": text for name, text in error.problems.items()}
            raise InvalidConfig(problems) from None
