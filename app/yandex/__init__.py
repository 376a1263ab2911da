"""Yandex's APIs of Managed Kafka's connectors and of Data Transfer, over REST and gRPC."""
