"""Outside systems that connectors write to."""
