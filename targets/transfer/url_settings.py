"""The keys of a database that has one URL."""

from typing import ClassVar, Self

from pydantic import field_validator, model_validator
from yarl import URL

from tailrace.config.keys import REQUIRED, key
from tailrace.config.tls import TRUST_TEXT, ssl_context
from tailrace.core.errors import InvalidConfig
from tailrace.targets.transfer.settings import DatabaseSettings


class UrlSettings(DatabaseSettings):
    #: Without TLS, and with it.
    schemes: ClassVar[tuple[str, str]] = ("http", "https")

    url: str = key("target.url", REQUIRED, "The server's URL. Its scheme turns TLS on.")
    tls_ca: str | None = key(
        "target.tls.ca", None, "The certificates to trust, as PEM. Default: the public ones."
    )

    @field_validator("url")
    @classmethod
    def _check_url(cls, text: str) -> str:
        try:
            url = URL(text)
        except ValueError:
            url = URL()
        if url.scheme not in cls.schemes or not url.host or not url.port:
            raise ValueError("must be {}://host:port or {}://host:port".format(*cls.schemes))
        if url.user or url.password or url.query_string:
            raise ValueError("must hold no login and no query: those have keys of their own")
        return str(url)

    @model_validator(mode="after")
    def _check_authority(self) -> Self:
        if self.tls_ca and not self.uses_tls:
            raise InvalidConfig({"target.tls.ca": f"needs a target.url with {self.schemes[1]}://"})
        if self.tls_ca:
            try:
                ssl_context({TRUST_TEXT: self.tls_ca})
            except InvalidConfig:
                raise InvalidConfig({"target.tls.ca": "holds no certificate in PEM"}) from None
        return self

    @property
    def uses_tls(self) -> bool:
        return URL(self.url).scheme == self.schemes[1]
