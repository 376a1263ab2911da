"""Verifying a transfer: its source as changes, against what its target reads back."""
