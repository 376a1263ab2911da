"""Bytes to columns and back: converters, parsers and file encoders."""
