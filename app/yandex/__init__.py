"""The ConnectorService of Yandex Managed Kafka, over REST and gRPC."""
