"""Noticing plugins whose results cannot be made again, as they use the clock or chance."""

import asyncio

from tailrace.agents.failures import Failure
from tailrace.agents.intake import ConvertingIntake
from tailrace.agents.pipeline import Pipeline
from tailrace.agents.verify.check import Check
from tailrace.agents.verify.prints import of_column
from tailrace.agents.verify.report import OF_CONTENT
from tailrace.core.columns import Mixed
from tailrace.core.compute import compute
from tailrace.core.records import Records

#: A clock that counts whole seconds has moved on by then.
PAUSE_SECONDS = 1.0
#: The class names of the transforms that come with Tailrace, and of a mirror's last step.
_BUILT_IN = ("org.apache.kafka.connect.", "org.apache.iceberg.", "io.tabular.iceberg.")
_MIRRORS_OWN = "mirror"


class Rerunning(ConvertingIntake):
    """Runs the first batch that meets a plugin twice."""

    check: Check

    async def _convert(
        self, originals: Records, pipeline: Pipeline
    ) -> tuple[Records, list[Failure]]:
        result, check = await super()._convert(originals, pipeline), self.check
        plugins = ", ".join(
            step.label
            for step in pipeline.transforms
            if not (step.class_name.startswith(_BUILT_IN) or step.class_name == _MIRRORS_OWN)
        )
        if plugins and len(originals) and not check.has_rerun_plugins:
            check.has_rerun_plugins = True
            await asyncio.sleep(PAUSE_SECONDS)
            again, _ = await super()._convert(originals, pipeline)
            if await compute(_outline, result[0]) == await compute(_outline, again):
                check.report.note(f"{plugins}: a plugin is taken to give the same result each time")
            else:
                why = f"{plugins}: a plugin gives another result each time"
                check.report.doubt(why, problems=OF_CONTENT)
        return result


def _outline(records: Records) -> list[bytes]:
    columns = [records.offsets, records.timestamps, records.headers, records.shown_places()]
    for column in (records.key, records.value):
        is_mixed = isinstance(column, Mixed)
        columns += [data.array for _, data in column.groups] if is_mixed else [column]
    return [of_column(column).tobytes() for column in columns]
