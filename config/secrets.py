"""Finding the secrets in a config, masking them, and taking masks back."""

import re
from collections.abc import Collection, Iterator, Mapping
from urllib.parse import unquote

from tailrace.config.keys import Settings, trait
from tailrace.core.errors import InvalidConfig

MASK = "********"
#: Replacing shorter values wherever they occur would garble every message.
SHORTEST_SCRUBBED = 4

SECRET_NAME = re.compile(
    r"passw(or)?d|passphrase|secret|token|credential|authorization|cookie|jaas|user.?info"
    r"|(api|access|account|private|shared|signing|encryption|sse|ssl).?key|connection.?string"
    r"|(^|[._-])(pwd|pass|sas)($|[._-])",
    re.IGNORECASE,
)
#: Passwords inside other text. Users leave `@` and `/` unescaped in them, so the first pattern
#: reaches to the last `@`, unless a port and a path follow the colon.
EMBEDDED = (
    re.compile(r"(://[^\s/:\[]*:)(?!\d+[/?,])((?:(?!://)\S)+)(?=@)"),
    re.compile(r"([?&;][\w.-]*(?:password|pwd|secret|token|sig)=)([^\s&;]+)", re.IGNORECASE),
)
DESTINATION_NAME = re.compile(
    r"endpoint|proxy|(^|[._-])(ur[il]|host(name)?|port|servers?|class|impl)($|[._-])", re.IGNORECASE
)


def secret_keys(settings: type[Settings], config: Mapping[str, str]) -> list[str]:
    """The keys declared secret, and those without a declaration of their own that look it."""

    def is_secret(name: str) -> bool:
        field = settings.field_for(name)
        if field and trait(field, "secret"):
            return True
        declared = field and not (field.alias or "").endswith(".*")
        is_switch = config[name].strip().lower() in ("true", "false")
        return not declared and not is_switch and bool(SECRET_NAME.search(name))

    return [name for name in config if is_secret(name)]


def _mask_embedded(text: str) -> str:
    for pattern in EMBEDDED:
        text = pattern.sub(rf"\g<1>{MASK}", text)
    return text


def masked(config: Mapping[str, str], secret: Collection[str]) -> dict[str, str]:
    return {
        name: MASK if value and name in secret else _mask_embedded(value)
        for name, value in config.items()
    }


def unmasked(
    config: Mapping[str, str], stored: Mapping[str, str], secret: Collection[str]
) -> dict[str, str]:
    """Put the stored secrets back in place of their masks.

    Not if an address has changed: whoever may edit a config could then have a secret that they
    cannot read sent to a server of their own.
    """
    shown = masked(stored, secret)
    masks = [name for name, value in config.items() if MASK in value and value != stored.get(name)]
    if lost := [name for name in masks if config[name] != shown.get(name)]:
        raise InvalidConfig(dict.fromkeys(lost, "holds a mask, but no stored value matches it"))
    restored = {**config, **{name: stored[name] for name in masks}}
    for name in sorted(restored.keys() | stored.keys()):
        old, new = stored.get(name, ""), restored.get(name, "")
        if masks and old != new and (DESTINATION_NAME.search(name) or "://" in old + new):
            raise InvalidConfig(dict.fromkeys(masks, f"must be sent again, as {name} has changed"))
    return restored


def _secret_values(config: Mapping[str, str], secret: Collection[str]) -> Iterator[str]:
    for name, value in config.items():
        if name in secret:
            yield value.strip()
        for pattern in EMBEDDED:
            for match in pattern.finditer(value):
                yield from (match[2], unquote(match[2]))


class Scrubber:
    """Takes secrets out of free text, such as a library's error message."""

    def __init__(self, config: Mapping[str, str] | None = None, secret: Collection[str] = ()):
        self._longest_first: list[str] = []
        self.learn(config or {}, secret)

    def learn(self, config: Mapping[str, str], secret: Collection[str]) -> None:
        values = [text for text in _secret_values(config, secret) if len(text) >= SHORTEST_SCRUBBED]
        quoted = (repr(text)[1:-1] for text in values)
        # Replaced as a whole, since any thread may be logging.
        self._longest_first = sorted({*self._longest_first, *values, *quoted}, key=len)[::-1]

    def scrub(self, text: str) -> str:
        for value in self._longest_first:
            text = text.replace(value, MASK)
        return _mask_embedded(text)

    def refusal(self, error: InvalidConfig) -> InvalidConfig:
        return InvalidConfig({name: self.scrub(text) for name, text in error.problems.items()})
