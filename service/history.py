"""A connector's earlier configs, and going back to one. No reply holds a secret."""

from collections.abc import Mapping
from typing import Any

from tailrace.core.compute import compute
from tailrace.core.errors import Fatal
from tailrace.service.connectors import Conflict, Connectors, NotFound, existing
from tailrace.service.revisions import differences, with_newest_secrets
from tailrace.service.status import Json
from tailrace.tables.history import History, Revision
from tailrace.tables.specs import Spec


def _revisions(spec: Spec) -> list[Revision]:
    try:
        if existing(spec).unreadable:
            raise Fatal(spec.unreadable)
        return History.of(spec.history).up_to(spec.config, spec.secret_keys)
    except Fatal as error:
        raise Conflict(f"The history of connector {spec.name} cannot be read: {error}") from None


def history_of(spec: Spec) -> Json:
    """Work for the compute pool. The oldest revision that is kept lists all its keys as new."""
    revisions = _revisions(spec)
    secret = {key for revision in revisions for key in revision.secret_keys}
    earlier = [{}, *(revision.config for revision in revisions)]
    shown = [
        {
            "revision": revision.number,
            "time": revision.time,
            "current": revision is revisions[-1],
            "changes": differences(before, revision.config, secret),
        }
        for before, revision in zip(earlier, revisions, strict=False)
    ]
    return {"name": spec.name, "revisions": shown[::-1]}


def _going_back(
    spec: Spec, number: int | None, *, old_secrets: bool
) -> tuple[int, dict[str, str], list[str]]:
    """The revision's number, the config to put, and notes on its secrets."""
    revisions = _revisions(spec)
    numbers = [revision.number for revision in revisions]
    if number is None and len(numbers) == 1:
        raise NotFound(f"Connector {spec.name} has no earlier revision")
    if (number := numbers[-2] if number is None else number) not in numbers:
        span = f"it keeps {numbers[0]} to {numbers[-1]}"
        raise NotFound(f"Connector {spec.name} has no revision {number}: {span}")
    wanted, *later = revisions[numbers.index(number) :]
    config, lender = with_newest_secrets(wanted, [] if old_secrets else later)
    notes = []
    if kept := [key for key in sorted(config) if config[key] != wanted.config[key]]:
        whose = "the present value" if lender == numbers[-1] else f"the value of revision {lender}"
        notes += [f"{key} has {whose}; --old-secrets takes that of {number}" for key in kept]
    return number, config, notes


async def roll_back(
    connectors: Connectors, name: str, number: int | None, *, old_secrets: bool, dry_run: bool
) -> Json:
    """It is checked like any new config, and becomes the next revision."""
    reply: Json = {}

    async def edit(spec: Spec) -> Mapping[str, Any]:
        chosen, config, notes = await compute(
            lambda: _going_back(spec, number, old_secrets=old_secrets)
        )
        tried = await connectors.try_config(spec, config)
        reply.update(tried, revision=chosen, dry_run=dry_run, notes=notes + tried["notes"])
        return {} if dry_run else {"config": config}

    await connectors.amend(name, edit)
    return reply
