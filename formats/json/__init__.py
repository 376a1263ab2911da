"""JSON text in columns: checking it, splitting it and giving it types."""
