"""The mirror, and the connectors that run beside it."""
