"""Iceberg as the target of a transfer."""
