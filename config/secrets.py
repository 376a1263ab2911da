"""Finding the secrets in a config, masking them, and taking masks back."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote

from tailrace.config.key_names import MASK as MASK
from tailrace.config.key_names import SECRET_NAME as SECRET_NAME
from tailrace.config.key_names import without_pasted_secret
from tailrace.config.keys import Settings, trait
from tailrace.core import plugins
from tailrace.core.errors import InvalidConfig

#: Replacing shorter values wherever they occur would garble every message.
SHORTEST_SCRUBBED = 4

#: Passwords inside other text. Users leave `@` and `/` unescaped in them, so the first pattern
#: reaches to the last `@`, unless a port and a path follow the colon. A lone user name in an
#: HTTP URL is a token.
EMBEDDED = (
    re.compile(r"(://[^\s/:\[]*:)(?!\d+[/?,])((?:(?!://)\S)+)(?=@)"),
    re.compile(r"(https?://)([^\s/:@]+)(?=@)", re.IGNORECASE),
    re.compile(r"([?&;][\w.-]*(?:password|pwd|secret|token|sig)=)([^\s&;]+)", re.IGNORECASE),
    re.compile(
        r"([?&](?:[\w.-]*(?:(?:api|access|subscription).?key|signature)|key|code|auth)=)([^\s&]+)",
        re.IGNORECASE,
    ),
)
DESTINATION_NAME = re.compile(
    r"^target$|endpoint|proxy|(^|[._-])(ur[il]|host(name|s)?|port|servers?|class|impl)($|[._-])",
    re.IGNORECASE,
)
#: `${provider:path:key}` or `${provider:key}`.
REFERENCE = re.compile(r"\$\{([^${}:]*):(?:([^{}:]*):)?([^{}]*)\}")
#: The password in a secret that holds more: `user:password`, or a JAAS option.
INNER = re.compile(r'\A[^\s:]*:(\S+)\Z|(?:password|secret)\s*=\s*"([^"]+)"', re.IGNORECASE)
#: The keys that name a plugin. Its own keys follow the first group and the separator.
PLUGIN_KEYS: tuple[tuple[re.Pattern[str], plugins.Kind, str], ...] = (
    (re.compile(r"((?:key|value|header)\.converter)"), "converter", "."),
    (re.compile(r"(transforms\..+)\.type"), "transform", "."),
    (re.compile(r"(predicates\..+)\.type"), "predicate", "."),
    (re.compile(r"(function\.plugin)"), "function", "."),
    (re.compile(r"(partitioner)\.class"), "partitioner", "."),
    (re.compile(r"(config\.providers\..+)\.class"), "provider", ".param."),
)


def secret_keys(
    settings: type[Settings], config: Mapping[str, str], looks: re.Pattern[str] = SECRET_NAME
) -> list[str]:
    """The keys declared secret, and those without a declaration of their own that look it.

    It imports those plugins that the config gives keys to, for their declarations.
    """
    nested = {name: scope for name in config if (scope := plugin_scope(name))}

    def is_secret(name: str) -> bool:
        is_switch = config[name].strip().lower() in ("true", "false")
        fields = [settings.field_for(name)] + [
            plugin_settings(kind, config[owner]).field_for(name.removeprefix(prefix))
            for owner, (prefix, kind) in nested.items()
            if name.startswith(prefix) and not is_switch
        ]
        if any(field and trait(field, "secret") for field in fields):
            return True
        declared = any(field and not (field.alias or "").endswith(".*") for field in fields)
        return not (declared or is_switch or name in nested) and bool(looks.search(name))

    return [name for name in config if is_secret(name)]


def connector_secret_keys(config: Mapping[str, str]) -> list[str]:
    return secret_keys(connector_settings(config), config)


def connector_settings(config: Mapping[str, str]) -> type[Settings]:
    """As much as can be known of a config's declarations, also if it would be refused."""
    with suppress(InvalidConfig):
        return plugins.load_connector(config).settings
    return plugin_settings("connector", config.get("connector.class", ""))


def plugin_settings(kind: plugins.Kind, name: str) -> type[Settings]:
    with suppress(InvalidConfig):
        if plugins.named(kind, name):
            return plugins.load(kind, name, kind).settings
    return Settings


def plugin_scope(name: str) -> tuple[str, plugins.Kind] | None:
    """If a key names a plugin: what that plugin's own keys start with, and its kind."""
    for pattern, kind, separator in PLUGIN_KEYS:
        if match := pattern.fullmatch(name):
            return match[1] + separator, kind
    return None


def _blank_references(text: str) -> str:
    return REFERENCE.sub(lambda match: "\0" * len(match[0]), text)


def _is_only_references(text: str) -> bool:
    return bool(REFERENCE.search(text)) and not REFERENCE.sub("", text).strip(": ")


def _mask_embedded(text: str) -> str:
    for pattern in EMBEDDED:
        pieces, done = [], 0
        for match in pattern.finditer(_blank_references(text)):
            if match[2].strip("\0"):
                pieces += [text[done : match.start(2)], MASK]
                done = match.end(2)
        text = "".join([*pieces, text[done:]])
    return text


def masked(config: Mapping[str, str], secret: Collection[str]) -> dict[str, str]:
    return {
        without_pasted_secret(name): MASK
        if value and name in secret and not _is_only_references(value)
        else _mask_embedded(value)
        for name, value in config.items()
    }


def unmasked(
    config: Mapping[str, str], stored: Mapping[str, str], secret: Collection[str]
) -> dict[str, str]:
    """Put the stored secrets back in place of their masks.

    Not if an address has changed: whoever may edit a config could then have a secret that they
    cannot read sent to a server of their own. Nor if the plugin that it belongs to has: another
    might not keep it secret.
    """
    shown = masked(stored, secret)
    masks = [name for name, value in config.items() if MASK in value and value != stored.get(name)]
    if lost := [name for name in masks if config[name] != shown.get(name)]:
        raise InvalidConfig(dict.fromkeys(lost, "holds a mask, but no stored value matches it"))
    restored = {**config, **{name: stored[name] for name in masks}}
    for name in sorted(restored.keys() | stored.keys()):
        old, new = stored.get(name, ""), restored.get(name, "")
        if not masks or old == new:
            continue
        scope = plugin_scope(name)
        is_owner = scope and any(mask.startswith(scope[0]) for mask in masks)
        if is_owner or DESTINATION_NAME.search(name) or "://" in old + new:
            raise InvalidConfig(dict.fromkeys(masks, f"must be sent again, as {name} has changed"))
    return restored


def _secret_values(config: Mapping[str, str], secret: Collection[str]) -> Iterator[str]:
    for name, value in config.items():
        if name in secret and not _is_only_references(value):
            yield value.strip()
            yield from (m[1] or m[2] for m in INNER.finditer(_blank_references(value.strip())))
        for pattern in EMBEDDED:
            for match in pattern.finditer(_blank_references(value)):
                yield from (match[2], unquote(match[2]))


class Scrubber:
    """Takes secrets out of free text, such as a library's error message."""

    def __init__(self, config: Mapping[str, str] | None = None, secret: Collection[str] = ()):
        self._stand_ins: dict[str, str] = {}
        self.learn(config or {}, secret)

    def learn(self, config: Mapping[str, str], secret: Collection[str]) -> None:
        self.replace(dict.fromkeys(_secret_values(config, secret), MASK))

    def replace(self, stand_ins: Mapping[str, str]) -> None:
        """From now on, show each of these texts as its stand-in."""
        new = {
            form: stand_in
            for text, stand_in in stand_ins.items()
            if len(text) >= SHORTEST_SCRUBBED
            for form in (text, repr(text)[1:-1])
        }
        # Replaced as a whole, since any thread may be logging.
        self._stand_ins = new | self._stand_ins

    def scrub(self, text: str) -> str:
        stand_ins = self._stand_ins | PROVIDED._stand_ins
        if found := sorted((value for value in stand_ins if value in text), key=len, reverse=True):
            text = re.sub("|".join(map(re.escape, found)), lambda m: stand_ins[m[0]], text)
        return _mask_embedded(text)

    def shorten(self, text: str, length: int) -> str:
        """Scrubbed before it is cut, which could leave a part of a secret. It is valid Unicode."""
        text = self.scrub(text)
        if len(text) > length:
            text = f"{text[: length // 2]}\n...\n{text[-length // 2 :]}"
        return text.encode(errors="replace").decode()

    def refusal(self, error: InvalidConfig) -> InvalidConfig:
        return InvalidConfig({name: self.scrub(text) for name, text in error.problems.items()})


#: What config providers have given this process. Every scrubber takes it out too.
PROVIDED = Scrubber()
