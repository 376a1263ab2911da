"""Telling whether an Iceberg sink can go on from the Java sink, without changing anything."""

from contextlib import ExitStack, closing

from tailrace.agents.plan import Plan
from tailrace.core.errors import Transient
from tailrace.service.connectors import Conflict
from tailrace.service.status import Json
from tailrace.wire.cluster import Cluster
from tailrace.wire.offsets import GroupOffsets


async def check_takeover(plan: Plan) -> Json:
    """The plan need not be that of a stored connector.

    `state` is "drained"; "unfinished", if a task would commit the files of `tables` and go on;
    "doubtful", if it would stop; or "waiting", if there is no telling yet.
    """
    # Other connectors' workers never load Iceberg's libraries.
    from tailrace.agents.iceberg_takeover import Findings, IcebergLink, Takeover
    from tailrace.targets.iceberg.settings import IcebergSettings

    settings = plan.settings
    if not isinstance(settings, IcebergSettings):
        raise Conflict(f"Connector {settings.name} is not an Iceberg sink")
    with ExitStack() as stack:
        link, takeover = IcebergLink(settings, plan.worker), Takeover(settings, plan.worker, stack)
        home = stack.enter_context(Cluster(link.home, f"connector-adminclient-{settings.name}"))
        group = stack.enter_context(closing(GroupOffsets(home, link.group)))
        try:
            findings = await takeover.check()
            problems = findings.doubts + await takeover.forgotten_offsets(group)
            state = "doubtful" if problems else "unfinished" if findings.unfinished else "drained"
        except Transient as error:
            findings, problems, state = Findings(), [str(error)], "waiting"
    tables = [
        {
            "table": debt.table,
            "files": len(lack.files),
            "rows": sum(file.metrics.record_count for file in lack.files),
        }
        for debt, lack in findings.unfinished
    ]
    return {"name": settings.name, "state": state, "tables": tables, "problems": problems}
