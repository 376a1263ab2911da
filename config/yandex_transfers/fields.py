"""Reading a tree into keys, so that a field which nothing has read is refused and never lost."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from tailrace.config.secrets import MASK
from tailrace.config.yandex import value_at
from tailrace.core.errors import InvalidConfig

Tree = dict[str, Any]

_NETWORK = "workers connect from their own network"
#: Wherever they stand, by their last name.
_NO_EFFECT = {"subnet_id": _NETWORK, "security_groups": _NETWORK}


@dataclass
class Translation:
    keys: dict[str, str] = field(default_factory=dict)
    #: The field that each key comes from, or would.
    sources: dict[str, str] = field(default_factory=dict)
    #: Why each field without effect has none.
    notes: dict[str, str] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)

    def blame(self, error: InvalidConfig) -> InvalidConfig:
        """A refusal of the keys, with fields in their place."""
        return InvalidConfig({self.sources.get(k, k): text for k, text in error.problems.items()})


class Fields:
    """One message of a tree. It reads as empty if it is not set. Paths may have dots."""

    def __init__(self, root: Tree, made: Translation, path: str = "") -> None:
        self._root = root
        self._made = made
        self._path = path

    def __truediv__(self, path: str) -> "Fields":
        return Fields(self._root, self._made, self._whole(path))

    def has(self, path: str) -> bool:
        return self.peek(path) is not None

    def peek(self, path: str) -> Any:
        return value_at(self._root, self._whole(path))

    def take(self, path: str) -> Any:
        """A value, or a whole message, which then counts as read."""
        self._made.read.add(self._whole(path))
        return self.peek(path)

    def text(self, path: str) -> str:
        return str(self.take(path) or "").strip()

    def required(self, path: str) -> str:
        return self.text(path) or self.refuse(path, "is required")

    def one_of(self, *names: str) -> str:
        found = next(filter(self.has, names), None)
        return found or self.refuse("", f"set one of {', '.join(names)}")

    def put(self, key: str, value: object, path: str = "") -> None:
        """Empty text and None set nothing."""
        self._made.sources[key] = self._whole(path)
        if value not in ("", None):
            text = str(value).lower() if isinstance(value, bool) else str(value)
            if MASK in text:
                self.refuse(path, "holds a mask: send the secret again")
            self._made.keys[key] = text

    def copy(self, keys: Mapping[str, str]) -> None:
        """Fields that are keys as they stand."""
        for path, key in keys.items():
            self.put(key, self.take(path), path)

    def ignore(self, path: str, why: str) -> None:
        if self.take(path):
            self._made.notes[self._whole(path)] = why

    def forbid(self, path: str, why: str) -> None:
        if self.has(path):
            self.refuse(path, f"is not supported: {why}")

    def refuse(self, path: str, problem: str) -> NoReturn:
        raise InvalidConfig({self._whole(path): problem})

    def finish(self) -> None:
        """Refuse all that was not read."""
        unread = [*self._unread(self._path, self.peek("") if self._path else self._root)]
        if unread:
            problem = "is not supported here, and ignoring it could change data or security"
            raise InvalidConfig(dict.fromkeys(unread, problem))

    def _unread(self, path: str, value: Any) -> Iterator[str]:
        if path in self._made.read or value is None:
            return
        if why := _NO_EFFECT.get(path.rpartition(".")[2]):
            self._made.notes[path] = why
        elif isinstance(value, dict) and (not value or self._was_entered(path)):
            for name, inner in value.items():
                yield from self._unread(f"{path}.{name}".lstrip("."), inner)
        else:
            yield path

    def _was_entered(self, path: str) -> bool:
        return not path or any(each.startswith(f"{path}.") for each in self._made.read)

    def _whole(self, path: str) -> str:
        return ".".join(filter(None, (self._path, path)))
