"""ClickHouse as the target of a transfer."""
