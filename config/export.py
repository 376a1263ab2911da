"""What the command and the worker both know of an export's file."""

from collections.abc import Mapping
from typing import Any

from tailrace.core.errors import Fatal, InvalidConfig, require_format

FORMAT = 1
#: The field that holds the format.
MARK = "tailrace_export"
MAX_FILE_BYTES = 256 << 20
#: Of one request of a rebuild.
MAX_PART_BYTES = 16 << 20


def require_export(document: object) -> Mapping[str, Any]:
    if not (isinstance(document, dict) and MARK in document):
        raise InvalidConfig({MARK: "is missing, so `tailrace export` did not write this"})
    try:
        require_format("the export", document[MARK], FORMAT)
    except Fatal as error:
        raise InvalidConfig({MARK: str(error)[:200]}) from None
    return document
