"""Names of keys that speak of a secret, and those into which one was pasted."""

import re
from collections.abc import Mapping

from tailrace.core.errors import InvalidConfig

MASK = "********"
SECRET_NAME = re.compile(
    r"passw(or)?d|passphrase|secret|token|credential|authorization|cookie|jaas|user.?info"
    r"|(api|access|account|private|shared|signing|encryption|sse).?key|connection.?string"
    r"|ssl.?key(?!store\.(type|location|certificate\.chain)$)"
    r"|(^|[._-])(pwd|pass|sas)($|[._-])",
    re.IGNORECASE,
)
#: A key with more after it, as a properties file or YAML would separate a value.
WITH_VALUE = re.compile(r"([^\s:=]*)[\s:=]+[^\s:=]")
#: After these come users' own names of steps and tables, which may hold anything.
FREE_NAMES = re.compile(r"(transforms|predicates|iceberg\.table)\..+\.[a-z][\w-]*")
PASTED = "seems to hold its value: give the key and the value apart"


def without_pasted_secret(name: str) -> str:
    match = WITH_VALUE.match(name := name.strip())
    if match and SECRET_NAME.search(match[1]) and not FREE_NAMES.fullmatch(name):
        return f"{match[1]} {MASK}"
    return name


def refuse_pasted_secrets(config: Mapping[str, object]) -> None:
    """Before anything names a key. A null may still remove one that is stored."""
    shown = {name: without_pasted_secret(name) for name in config if config[name] is not None}
    if pasted := [safe for name, safe in shown.items() if safe != name.strip() or MASK in name]:
        raise InvalidConfig(dict.fromkeys(pasted, PASTED))


def unknown_key_as_shown(name: str, value: str) -> str:
    """It may hold its value, or be a line of a secret that was wrapped in a properties file."""
    if match := WITH_VALUE.match(name):
        return f"{match[1]} {MASK}"
    is_stray = not value.strip("= ") and not re.fullmatch(r"[a-z][\w-]*(\.[\w-]+)+", name)
    return f"{name[:2]}{MASK}" if is_stray else name
