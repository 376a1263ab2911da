"""Verifying Iceberg tables, for the sink and for transfers."""
