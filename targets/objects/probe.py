"""Trying a bucket and the rights to it. No object appears."""

import secrets
from contextlib import AbstractAsyncContextManager, AsyncExitStack

from tailrace.config.worker import WorkerSettings
from tailrace.core.checklist import Checklist
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.patience import HURRIED
from tailrace.targets.objects.store import Store
from tailrace.targets.objects.sweep import SWEEP_KEY, KeepsParts

GRANT = "grant the right that the cause names"
BUCKET_FIX = "check the bucket's name, the endpoint, the region and the credentials"


async def probe(settings: ArchiveSettings, worker: WorkerSettings, checks: Checklist) -> None:
    naming = settings.naming()
    # Rights are often given for the start of a name alone.
    start, *rest = (naming.prefix or naming.template).pieces
    if rest[:1] == ["topic"] and settings.topic_names and not settings.transforms:
        start += settings.topic_names[0] + rest[1]
    name = trial_name(start)
    async with AsyncExitStack() as stack:
        if store := await try_writing(stack, settings.open_store(), name, checks):
            if naming.template.keeps_last:
                await _try_replacing(store, name, checks)
            if isinstance(store, KeepsParts) and store.sweeps:
                fix = f"{GRANT}, or have a lifecycle rule remove them and set {SWEEP_KEY}=false"
                with checks.trying("unfinished uploads", "list and abort", fix, optional=True):
                    await anext(store.unfinished())
                    await store.discard(name, "none")


def trial_name(start: str) -> str:
    return f"{start}tailrace-check-{secrets.token_hex(4)}"


async def try_writing(
    stack: AsyncExitStack,
    opening: AbstractAsyncContextManager[Store],
    name: str,
    checks: Checklist,
    label: str = "bucket",
) -> Store | None:
    """The store, open on the stack, if it was reached."""
    HURRIED.set(True)
    with checks.trying(label, "sign in, and ask for the bucket", BUCKET_FIX) as opened:
        store = await stack.enter_async_context(opening)
    if not opened.is_ok:
        checks.skip(f"{label} rights", "the bucket was not reached")
        return None
    with checks.trying(f"{label} write right", f"rehearse writing {store.url(name)}", GRANT):
        await store.rehearse(name)
    return store


async def _try_replacing(store: Store, name: str, checks: Checklist) -> None:
    tried = f"look for {store.url(name)}, as files that are named by key need"
    with checks.trying("bucket read right", tried, GRANT):
        await store.find(name)
    if store.replacing_right:
        why = "only replacing an object would show the right to replace one"
        checks.skip("bucket replace right", why, f"make sure of {store.replacing_right}")
