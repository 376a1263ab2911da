"""Columns of JSON text: quoting, picking members, inferring schemas and typing."""

from tailrace.formats.json.inference import infer
from tailrace.formats.json.members import extract
from tailrace.formats.json.strings import quote
from tailrace.formats.json.typed import Typed, to_arrow

__all__ = ["Typed", "extract", "infer", "quote", "to_arrow"]
