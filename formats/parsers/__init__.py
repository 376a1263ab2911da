"""Parsers: from records to the changes of tables."""
