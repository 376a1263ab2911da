"""What a worker does with an mm2.properties file as it starts."""

import logging
from dataclasses import replace

from tailrace.config.files import Definition
from tailrace.config.mm2_file import ConnectorFiles, Mm2File
from tailrace.config.secrets import unmasked
from tailrace.config.worker import WorkerSettings
from tailrace.service.connectors import Connectors
from tailrace.service.validation import check
from tailrace.tables.cluster import Cluster

log = logging.getLogger(__name__)


async def check_flows(file: Mm2File, settings: WorkerSettings) -> list[Definition]:
    """The connectors less their keys without effect, which are reported here, once."""
    checked = []
    for each in file.definitions:
        with file.blaming(each.name):
            notes = (await check(unmasked(each.config, stored={}, secret=()), settings)).notes
        file.notes[each.name] = notes
        config = {name: value for name, value in each.config.items() if name not in notes}
        checked.append(replace(each, config=config))
    for name, why in file.idle_keys().items():
        log.warning("%s: %s has no effect: %s", file.path, name, why)
    return checked


async def apply_flow(
    cluster: Cluster, connectors: Connectors, flow: Definition, *, standalone: bool
) -> None:
    """The file says which flows exist. A node that joins leaves the others' tasks, and a pause,
    alone; as with MirrorMaker 2, starting it again revives the tasks that have failed."""
    await cluster.catch_up(cluster.specs)
    await connectors.apply_file(flow, always=not cluster.specs[flow.name].exists)
    if standalone:
        await connectors.restart(flow.name, include_tasks=True, only_failed=True)


async def remove_old_flows(cluster: Cluster, connectors: Connectors, files: ConnectorFiles) -> None:
    """Delete the flows that an earlier edition of a file had. Their positions stay."""
    await cluster.catch_up(cluster.specs)
    for spec in cluster.specs.existing():
        is_ours = spec.file_digest and any(file.speaks_for(spec.name) for file in files.mm2)
        if is_ours and spec.name not in files.names:
            log.info("Connector %s is no longer in its file", spec.name)
            await connectors.delete(spec.name)
