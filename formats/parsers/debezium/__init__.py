"""The parser of Debezium's change events."""
