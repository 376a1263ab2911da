"""MongoDB as the target of a transfer."""
