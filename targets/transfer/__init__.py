"""What the targets of a transfer share."""
