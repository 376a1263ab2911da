"""Columns of JSON text: quoting, picking members, inferring schemas and typing."""

from tailrace.formats.json.strings import quote

__all__ = ["quote"]
