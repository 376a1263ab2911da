"""Writing a backup back to Kafka."""
