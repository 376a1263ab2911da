"""Columns with a schema: to and from JSON, and as the types that tables have."""
