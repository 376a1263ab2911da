"""Kafka's protocol: fetch, produce, groups, admin and the batch kernels."""
