"""Keys, and a vault that needs no cluster."""

import base64

from tailrace.config.vault import Connection
from tailrace.core.errors import Fatal

OLD_KEY, NEW_KEY = (base64.b64encode(bytes([fill]) * 32).decode() for fill in (1, 2))


class DictVault(dict):
    """Holds a text for a secret, and a type with a config for a connection."""

    def secret(self, name):
        return self._get("secret", name)

    def connection(self, name):
        return Connection(*self._get("connection", name))

    def _get(self, kind, name):
        if name not in self:
            raise Fatal(f"there is no {kind} {name}")
        return self[name]
