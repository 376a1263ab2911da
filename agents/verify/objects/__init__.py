"""Verifying an object sink: its files, found by name, against the records of the source."""
