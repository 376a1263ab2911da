"""Flat configs as users write them: properties, JSON and YAML files, and request bodies."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast, get_args

from jproperties import Properties, PropertyError

from tailrace.config.key_names import refuse_pasted_secrets
from tailrace.core.errors import InvalidConfig

TargetState = Literal["RUNNING", "PAUSED", "STOPPED"]

MAX_CONFIG_BYTES = 256 << 10
SUFFIXES = (".properties", ".json", ".yaml", ".yml")
#: What a reply holds beside the name, so that a saved reply can be applied again.
CONFIG_AND_INFO = ("config", "tasks", "type", "warnings", "notes")
METADATA_COMMENT = re.compile(r"(?<!\\\n)(?<!\\\r\n)^([ \t]*[#!]):", re.MULTILINE)
STDIN = Path("-")
FIRST_LINE = re.compile(r"^[ \t]*([^\s#!].*)", re.MULTILINE)
LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True)
class Definition:
    """A connector as a file or a create request gives it."""

    name: str
    config: dict[str, str]
    initial_state: TargetState = "RUNNING"


def parse_json(text: str | bytes) -> dict[str, Any]:
    """A JSON object. Numbers stay as they were written, since settings are text."""
    try:
        document = json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InvalidConfig({"JSON": f"cannot be read: {error}"}) from None
    if not isinstance(document, dict):
        raise InvalidConfig({"JSON": "must be an object"})
    return document


def flatten(document: Mapping[str, Any]) -> dict[str, str | None]:
    """A JSON object's scalars as text, under trimmed keys."""
    refuse_pasted_secrets(document)
    flat: dict[str, str | None] = {}
    for name, value in document.items():
        if LONE_SURROGATE.search(f"{name}{value if isinstance(value, str) else ''}"):
            raise InvalidConfig({ascii(name): "is not valid Unicode"})
        if isinstance(value, list | dict):
            raise InvalidConfig({name: "must be text, a number or a boolean"})
        flat[name.strip()] = str(value).lower() if isinstance(value, bool) else value
    return flat


def without_nulls(config: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in config.items() if value is not None}


def named(name: str, config: Mapping[str, str]) -> dict[str, str]:
    """The config with its `name` key, which must agree with the name given beside it."""
    if config.get("name", name).strip() != name:
        raise InvalidConfig({"name": f"is {config['name']!r} in the config, but {name!r} outside"})
    return {**config, "name": name}


def definition(document: Mapping[str, Any]) -> Definition:
    """Read `{"name", "config", "initial_state"}`, or a flat config that holds its name."""
    if not isinstance(document.get("config"), dict):
        document = {"config": document}
    config = without_nulls(flatten(document["config"]))
    outer = without_nulls(flatten({k: v for k, v in document.items() if k not in CONFIG_AND_INFO}))
    name = outer.pop("name", config.get("name", "")).strip()
    state = outer.pop("initial_state", "RUNNING").strip().upper()
    if outer:
        raise InvalidConfig(dict.fromkeys(outer, "belongs inside config, or is misspelt"))
    if not name:
        raise InvalidConfig({"name": "is required"})
    if state not in get_args(TargetState):
        raise InvalidConfig({"initial_state": "should be RUNNING, PAUSED or STOPPED"})
    return Definition(name, named(name, config), cast(TargetState, state))


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong with it."""
    try:
        yield
    except OSError as error:
        raise InvalidConfig({str(path): error.strerror or str(error)}) from None
    except UnicodeError:
        raise InvalidConfig({str(path): "is not UTF-8 text"}) from None
    except (InvalidConfig, PropertyError) as error:
        raise InvalidConfig({str(path): str(error)}) from None


def read_text(path: Path) -> str:
    with nullcontext(sys.stdin.buffer) if path == STDIN and sys.stdin else path.open("rb") as file:
        data = file.read(MAX_CONFIG_BYTES + 1)
    if len(data) > MAX_CONFIG_BYTES:
        raise InvalidConfig({"size": f"is over {MAX_CONFIG_BYTES >> 10} KiB"})
    return data.decode("utf-8-sig")


def parse_properties(text: str) -> dict[str, str]:
    properties = Properties()
    # The library takes a comment that starts with a colon for metadata, which must then parse.
    properties.load(METADATA_COMMENT.sub(r"\1 :", text), encoding=None)
    return dict(properties.properties)


def is_pipe(path: Path) -> bool:
    return path in (STDIN, Path("/dev/stdin")) or path.is_fifo()


def _suffix_by_first_line(text: str) -> str:
    line = match[1] if (match := FIRST_LINE.search(text)) else ""
    if line.startswith("{"):
        return ".json"
    return ".yaml" if re.match(r"---|[^\s=]+ *:(\s|$)", line) else ".properties"


def read_document(path: Path, default_suffix: str = ".properties") -> dict[str, Any]:
    """A file in the format that its suffix names, or a pipe in that of its first line."""
    with blaming(path):
        text = read_text(path)
        if (suffix := path.suffix.lower()) not in SUFFIXES:
            suffix = _suffix_by_first_line(text) if is_pipe(path) else default_suffix
        if suffix in (".yaml", ".yml"):
            from tailrace.config.yaml_text import parse_yaml

            return parse_yaml(text)
        return parse_json(text) if suffix == ".json" else parse_properties(text)


def definitions_in(documents: Mapping[Path, Mapping[str, Any]]) -> dict[Path, Definition]:
    found: dict[Path, Definition] = {}
    files_by_name: dict[str, Path] = {}
    for file, document in documents.items():
        with blaming(file):
            found[file] = definition(document)
            if (other := files_by_name.setdefault(found[file].name, file)) != file:
                raise InvalidConfig({"name": f"is also that of the connector in {other}"})
    return found


def files_at(path: Path, *, may_be_pipe: bool = False) -> list[Path]:
    """A worker reads its files more than once, and so takes no pipe."""
    with blaming(path):
        if is_pipe(path) and not may_be_pipe:
            raise InvalidConfig({"pipe": "save it as a file whose suffix names its format"})
        if not path.is_dir():
            return [path]
        visible = (file for file in path.iterdir() if not file.name.startswith("."))
        return sorted(file for file in visible if file.suffix.lower() in SUFFIXES)
