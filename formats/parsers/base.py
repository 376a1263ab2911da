"""What every parser is."""

import re
from collections.abc import Callable
from typing import TypeAlias

from tailrace.core.changes import Changes
from tailrace.core.records import Records

#: From keys, values and header values as bytes to changes, none of them empty. It is called on
#: several threads, and waits on no I/O, but may raise `Unready`. It rejects nothing: what it
#: cannot read becomes a row of a fallback table. The same records always give the same changes.
Parser: TypeAlias = Callable[[Records], list[Changes]]


def table_of(topic: str) -> str:
    return re.sub("[/@]", "_", topic)
