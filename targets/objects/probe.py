"""Trying a bucket and the rights to it. No object appears."""

import asyncio
import secrets
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, suppress
from typing import Any, cast

from tailrace.config.worker import WorkerSettings
from tailrace.core.checklist import Checklist
from tailrace.core.errors import TailraceError
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.store import Store
from tailrace.targets.objects.sweep import SWEEP_KEY, KeepsParts

ABORT_SECONDS = 2
GRANT = "grant the right that the cause names"


async def probe(settings: ArchiveSettings, worker: WorkerSettings, checks: Checklist) -> None:
    naming = settings.naming()
    # Rights are often given for the start of a name alone.
    start, *rest = (naming.prefix or naming.template).pieces
    if rest[:1] == ["topic"] and settings.topic_names:
        start += settings.topic_names[0] + rest[1]
    await probe_store(settings.open_store(), start, checks, overwrites=naming.template.keeps_last)


async def probe_store(
    opening: AbstractAsyncContextManager[Store],
    start: str,
    checks: Checklist,
    *,
    overwrites: bool = False,
    label: str = "",
) -> None:
    """Try it with a name that begins with `start`."""
    name, label = f"{start}tailrace-check-{secrets.token_hex(4)}", label and f"{label} "
    async with AsyncExitStack() as stack:
        fix = "check the bucket's name, the endpoint, the region and the credentials"
        with checks.trying(f"{label}bucket", "sign in, and ask for the bucket", fix) as opened:
            store = await stack.enter_async_context(opening)
            opened.tried += f" {store.url('')}"
        if not opened.is_ok:
            checks.skip(f"{label}bucket rights", "the bucket was not reached")
            return
        await _try_upload(store, name, checks, label)
        if overwrites:
            tried = f"look for {store.url(name)}, as files that are named by key need"
            with checks.trying(f"{label}read objects", tried, GRANT):
                await store.find(name)
            if not isinstance(store, KeepsParts):
                why = "only replacing an object would show the right to replace one"
                checks.skip(f"{label}replace objects", why, "grant storage.objects.delete")
        if isinstance(store, KeepsParts) and store.sweeps:
            tried, fix = "list unfinished uploads", f"{GRANT}, or set {SWEEP_KEY}=false"
            with checks.trying(f"{label}sweep uploads", tried, fix, optional=True):
                async with aclosing(cast(Any, store.unfinished())) as pages:
                    await anext(pages)


async def _try_upload(store: Store, name: str, checks: Checklist, label: str) -> None:
    upload = store.upload(name, {})
    try:
        tried = f"begin an upload of {store.url(name)}, and abandon it"
        with checks.trying(f"{label}create objects", tried, GRANT):
            await upload.send(1, b"")
        if isinstance(store, KeepsParts) and (upload_id := getattr(upload, "id", None)):
            fix = f"{GRANT}, or have a lifecycle rule remove unfinished uploads such as this one"
            with checks.trying(f"{label}abort uploads", "abort that upload", fix, optional=True):
                await store.discard(name, upload_id)
    finally:
        with suppress(TailraceError, TimeoutError):
            await asyncio.wait_for(upload.abort(), ABORT_SECONDS)
