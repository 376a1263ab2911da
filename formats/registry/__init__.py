"""Confluent's formats, whose schemas a Schema Registry holds."""
