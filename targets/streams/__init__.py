"""Kafka and Yandex Data Streams as the targets of a transfer."""
