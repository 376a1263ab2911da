"""The sandbox, and helpers for testing agents with no broker."""
