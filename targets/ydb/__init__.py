"""YDB as the target of a transfer."""
