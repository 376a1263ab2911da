"""A Kafka cluster as the target of a mirror."""
