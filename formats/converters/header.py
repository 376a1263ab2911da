"""The converter that infers a header's type from its text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.config.keys import Settings
from tailrace.core.schemas import JSON
from tailrace.formats.converters import Converter
from tailrace.formats.converters.literals import read_literal
from tailrace.formats.converters.plain import PlainSettings
from tailrace.formats.json.strings import quote, utf8
from tailrace.formats.json.syntax import SOUND, compact

__all__ = ["SIMPLE_HEADER", "read_literal"]


def _simple_header(_settings: Settings, column: pa.Array) -> pa.Array:
    """A header that reads as JSON, other than a string, is that value. Any other is a string."""
    text = utf8(
        column, "not valid UTF-8 at byte {byte}; header.converter=bytes reads binary headers"
    )
    values, verdicts, _ = compact(text)
    values = values.storage
    nested = pc.or_(pc.starts_with(text, "{"), pc.starts_with(text, "["))
    verbatim = pc.and_not(pc.equal(values, text), pc.starts_with(text, '"'))
    inferred = pc.and_(pc.or_(nested, verbatim), pa.array(np.equal(verdicts, SOUND)))
    chosen = pc.if_else(inferred.fill_null(False), values, quote(text).storage)
    return pa.ExtensionArray.from_storage(JSON, chosen)


SIMPLE_HEADER = Converter(PlainSettings, "json", _simple_header)
