"""OpenSearch as the target of a transfer."""
