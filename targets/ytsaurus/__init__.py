"""YTsaurus as the target of a transfer."""
