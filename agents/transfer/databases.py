"""The built-in targets that are databases."""
