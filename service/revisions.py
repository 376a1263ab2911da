"""Recording configs, telling them apart, and choosing the secrets of a rollback. No I/O."""

import re
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tailrace.config.secrets import DESTINATION_NAME, MASK, masked, unmasked
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.tables.history import History, Revision
from tailrace.tables.specs import Spec

#: With its command around it, a spec must stay below Kafka's limit of a million bytes.
MAX_SPEC_BYTES = 900_000
#: The keys that say whose secret it is, or what it opens.
OWNER_NAME = re.compile(
    r"(^|[._-])(user(name)?|login|principal|client.id|mechanism|location|path)$", re.IGNORECASE
)


def differences(
    old: Mapping[str, str], new: Mapping[str, str], secret: Collection[str]
) -> list[dict[str, str | None]]:
    """A secret that has changed is a mask on both sides."""
    keys = sorted({key for key, _ in old.items() ^ new.items()})
    was, now = (masked({k: side[k] for k in keys if k in side}, secret) for side in (old, new))
    return [{"key": key, "old": was.get(key), "new": now.get(key)} for key in keys]


def next_history(before: Spec, after: Spec) -> dict[str, Any] | None:
    """One that this release cannot read is left to the release that can."""
    if not after.exists:
        return None
    try:
        history = History.of(before.history if before.exists else None)
        known = history.up_to(before.config, before.secret_keys) if before.exists else []
    except Fatal:
        return before.history
    number = known[-1].number + 1 if known else 1
    new = Revision(
        number=number, time=time.time(), config=after.config, secret_keys=after.secret_keys
    )
    room = MAX_SPEC_BYTES - len(after.model_copy(update={"history": None}).encode())
    return history.holding([*known, new], room).model_dump()


def with_newest_secrets(wanted: Revision, later: Sequence[Revision]) -> tuple[dict[str, str], int]:
    """Its config with the last secrets that went with its addresses, and their revision's number.

    A secret that was replaced has most likely been revoked.
    """
    for lender in reversed(later):
        if config := _borrowing(wanted, lender):
            return config, lender.number
    return wanted.config, wanted.number


def _borrowing(wanted: Revision, lender: Revision) -> dict[str, str] | None:
    secret = {*wanted.secret_keys, *lender.secret_keys}
    ours = masked(wanted.config, secret)
    hidden = {key for key, text in ours.items() if text != wanted.config[key]}
    # A secret that has moved to a provider is lent as its reference, on the same terms.
    shown = masked(lender.config, secret)
    referred = {k: shown[k] for k in hidden & secret if shown.get(k, "") not in ("", MASK)}
    lent = lender.config | dict.fromkeys(referred, "a secret")
    theirs = masked(lent, secret)
    common = {key: ours[key] for key in hidden if ours[key] == theirs.get(key)}
    changed = {key for key, _ in ours.items() ^ theirs.items()}
    if not common or any(map(OWNER_NAME.search, changed)):
        return None
    try:
        config = unmasked(wanted.config | common, lent, secret) | referred
    except InvalidConfig:
        return None
    # An address may itself be a secret, and must then get none that was not meant for it.
    moved = (key for key in common if config[key] != wanted.config[key])
    if hidden - common.keys() and any(map(DESTINATION_NAME.search, moved)):
        return None
    return config
