"""What the targets that store documents share."""
