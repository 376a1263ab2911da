"""Going on from the Java Iceberg sink, which moves its offsets before it commits a table."""
