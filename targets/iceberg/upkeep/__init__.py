"""Compaction, snapshot expiry and file removal."""
