"""Shared types, errors, the memory budget and metrics."""
