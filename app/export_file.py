"""An export's file, and the file of secrets that may go with it."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import orjson

from tailrace.config.export import MAX_FILE_BYTES, MAX_PART_BYTES, require_export
from tailrace.config.files import STDIN, blaming, flatten, read_document, without_nulls
from tailrace.core.errors import InvalidConfig

Item = dict[str, Any]

#: For what a request holds beside its items.
SPARE_BYTES = 1000


def write_export(path: Path, header: Mapping[str, Any], items: Sequence[Item]) -> None:
    """Whole or not at all, and for its owner alone."""
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    data = orjson.dumps({**header, "items": items}, option=options)
    with blaming(path):
        if len(data) > MAX_FILE_BYTES:
            raise InvalidConfig({"size": f"would be over {MAX_FILE_BYTES >> 20} MiB"})
        if path == STDIN:
            sys.stdout.buffer.write(data)
            return
        target = path.resolve()
        if target.exists() and not target.is_file():
            raise InvalidConfig({"file": "is not a regular file; - stands for standard output"})
        handle, draft = tempfile.mkstemp(dir=target.parent, prefix=".tailrace-export-")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(handle)
            Path(draft).replace(target)
        finally:
            Path(draft).unlink(missing_ok=True)


def read_export(path: Path) -> list[Item]:
    with blaming(path):
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InvalidConfig({"size": f"is over {MAX_FILE_BYTES >> 20} MiB"})
        try:
            items = require_export(orjson.loads(data.decode("utf-8-sig"))).get("items")
        except orjson.JSONDecodeError as error:
            raise InvalidConfig({"JSON": f"cannot be read: {error}"}) from None
        if not (isinstance(items, list) and all(map(_is_item, items))):
            raise InvalidConfig({"items": "must list objects, each with a kind, name and spec"})
        return items


def _is_item(item: object) -> bool:
    if not (isinstance(item, dict) and isinstance(spec := item.get("spec"), dict)):
        return False
    has_names = all(isinstance(item.get(part), str) for part in ("kind", "name"))
    lists = isinstance(item.get("hidden", []), list) and isinstance(spec.get("config", {}), dict)
    return has_names and lists


def supply_secrets(items: Sequence[Item], path: Path) -> None:
    """The file maps a connector's name, or a glob, to keys and values. A name beats a glob."""
    document = read_document(path, ".yaml")
    with blaming(path):
        if flat := [name for name, keys in document.items() if not isinstance(keys, dict)]:
            raise InvalidConfig({flat[0][:100]: "must name connectors, and hold keys and values"})
        given = {name: without_nulls(flatten(keys)) for name, keys in document.items()}
    for item in (item for item in items if "config" in item["spec"]):
        matching = [keys for glob, keys in given.items() if fnmatchcase(item["name"], glob)]
        for keys in (*matching, given.get(item["name"], {})):
            item["spec"]["config"] |= {k: v for k, v in keys.items() if k in item.get("hidden", ())}


def in_parts(items: Sequence[Item]) -> Iterator[list[Item]]:
    """Each fits in a request, and has all the stored entries, which a dry run does not keep."""
    entries = [item for item in items if item["kind"] != "connector"]
    part: list[Item] = []
    room = MAX_PART_BYTES - SPARE_BYTES - len(orjson.dumps(entries))
    left = room
    for item in (item for item in items if item["kind"] == "connector"):
        if (size := len(orjson.dumps(item)) + 1) > left and part:
            yield entries + part
            part, left = [], room
        part.append(item)
        left -= size
    yield entries + part
