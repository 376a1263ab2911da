"""Telling whether a connector's config is still the one that someone began to edit."""

from contextlib import suppress

from tailrace.config.secrets import masked
from tailrace.core.errors import Fatal
from tailrace.tables.history import History
from tailrace.tables.specs import Spec, digest_of


def config_tag(spec: Spec) -> str:
    """It changes with the config alone.

    A digest of the secrets would confirm guesses at them, so the history tells of their changes.
    """
    mark = f"spec {spec.revision}"
    with suppress(Fatal):
        last = History.of(spec.history).up_to(spec.config, spec.secret_keys)[-1]
        mark = f"{last.number} {last.time}"
    return digest_of({"mark": mark, "shown": digest_of(masked(spec.config, spec.secret_keys))})
