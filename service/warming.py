"""Making a worker ready for a connector, while another worker still runs it."""

from tailrace.agents.plan import Plan
from tailrace.core.compute import compute
from tailrace.service.offsets_site import Scope
from tailrace.service.preview import Choice, preview
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.wire.admin import Edge
from tailrace.wire.log import BATCH_BYTES
from tailrace.wire.packing import pack_pairs

LAST_RECORDS = Choice(Scope(), Edge.STABLE, limit=8)


async def warm_up(plan: Plan) -> None:
    """A preview loads the libraries and compiled loops that the connector's records need."""
    if not plan.connector.has_job:
        return
    await compute(pack_pairs, [(b"a position's", b"copy")], BATCH_BYTES)
    if isinstance(plan.settings, ArchiveSettings):
        # A preview has no store, and a process's first client reads the description of its API.
        async with plan.settings.open_store():
            pass
    # A transfer's function may count its calls, or charge for them.
    if not any(name.startswith("function.") for name in plan.config):
        await preview(plan, LAST_RECORDS)
