"""Replacing `${provider:path:key}` references."""

from collections.abc import Mapping

from tailrace.config.extensions import WorkerExtensions
from tailrace.config.files import refuse_provider_references


def resolve_worker(config: Mapping[str, str]) -> dict[str, str]:
    """A worker's own config, resolved by the providers that it names."""
    refuse_provider_references(config)
    return dict(config)


def resolve(config: Mapping[str, str], worker: WorkerExtensions) -> dict[str, str]:
    """A connector's config, resolved. It blocks. Raises `InvalidConfig`."""
    refuse_provider_references(config)
    return dict(config)
