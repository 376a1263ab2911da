"""A topic that records are published to."""
