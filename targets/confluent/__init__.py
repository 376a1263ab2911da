"""What Confluent's S3 sink takes and writes."""
