"""The keys that both document stores take."""

import re
import ssl
from typing import Self

from pydantic import model_validator

from tailrace.config.keys import REQUIRED, Addresses, key
from tailrace.config.tls import TRUST_TEXT, ssl_context
from tailrace.core.errors import InvalidConfig
from tailrace.targets.transfer.settings import DatabaseSettings


class DocumentSettings(DatabaseSettings):
    hosts: Addresses = key("target.hosts", REQUIRED, "Servers of one cluster, as host:port,...")
    user: str | None = key("target.user", None, "The user, if the servers ask for a login.")
    password: str | None = key("target.password", None, "Its password.", secret=True)
    tls: bool = key("target.tls", True, "Use TLS, and verify each server's certificate and name.")
    tls_ca: str | None = key(
        "target.tls.ca", None, "PEM text of the authorities to trust in place of the system's."
    )

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        places = [re.fullmatch(r"([\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5})", at) for at in self.hosts]
        if not all(place and 0 < int(place[2]) < 1 << 16 for place in places):
            raise InvalidConfig({"target.hosts": "must be host:port, with no login or path"})
        if bool(self.user) != bool(self.password):
            raise InvalidConfig({"target.password": "and target.user must be set together"})
        if self.tls_ca and not self.tls:
            raise InvalidConfig({"target.tls.ca": "needs target.tls=true"})
        if self.tls_ca:
            self.tls_context()
        return self

    def tls_context(self) -> ssl.SSLContext | None:
        try:
            trust = {"ssl.truststore.type": "PEM", TRUST_TEXT: self.tls_ca} if self.tls_ca else {}
            return ssl_context(trust) if self.tls else None
        except InvalidConfig as error:
            raise InvalidConfig({"target.tls.ca": "; ".join(error.problems.values())}) from None
