"""How a config names stored connections and secrets, and the worker's keys to them."""

from collections.abc import Collection, Mapping
from typing import Annotated, Literal, NamedTuple, Protocol, Self

from pydantic import AfterValidator, PrivateAttr

from tailrace.config.keys import Settings, key
from tailrace.config.sealing import KEYS, check_keys
from tailrace.config.secrets import REFERENCE
from tailrace.core.errors import Fatal

Kind = Literal["connection", "secret", "endpoint"]

CONNECTION: Kind = "connection"
SECRET: Kind = "secret"
#: Of Yandex Data Transfer. It is stored like the others, but no config names one.
ENDPOINT: Kind = "endpoint"
#: Under these keys `${a:b}` may be a plugin's own template.
TEMPLATE_KEYS = ("transforms.", "predicates.")
NO_VAULT = (
    "stored connections and secrets are known only to a worker that has joined its cluster, so"
    " send this config with `tailrace apply`; for another provider, see docs/providers.md"
)


class Name(NamedTuple):
    kind: Kind
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def reference(self) -> str:
        return f"${{{self.kind}:{self.name}}}"


class Connection(NamedTuple):
    type: str
    config: dict[str, str]


class Vault(Protocol):
    """Its calls may come from any thread. They raise `Fatal`, also for what is not stored."""

    def secret(self, name: str) -> str: ...

    def connection(self, name: str) -> Connection: ...


class WorkerVault(Settings):
    sealing_keys: Annotated[str, AfterValidator(check_keys)] | None = key(
        KEYS,
        None,
        "The keys of stored secrets and connections: 32 bytes in base64 each. The first encrypts.",
        secret=True,
        repr=False,
    )
    _vault: Vault | None = PrivateAttr(None)

    @property
    def vault(self) -> Vault:
        if self._vault is None:
            raise Fatal(NO_VAULT)
        return self._vault

    def with_vault(self, vault: Vault) -> Self:
        copy = self.model_copy()
        copy._vault = vault
        return copy


def names_in(config: Mapping[str, str], providers: Collection[str]) -> dict[Name, str]:
    """What a config uses, each with a key that does. A provider with such an alias comes first."""
    return {
        Name(kind, match[0][len(kind) + 3 : -1]): name
        for name, value in config.items()
        if "${" in value
        for match in REFERENCE.finditer(value)
        for kind in (CONNECTION, SECRET)
        if match[1] == kind and kind not in providers
        if kind == SECRET or not name.startswith(TEMPLATE_KEYS)
    }
