"""A connector that writes down its life and fails on request, and workers that have it.

A task appends `<pid> <task> <event>` to the file `journal` in its folder. While the link `fault`
is there, the task raises the error that the link names, quoting its secrets.
"""

import asyncio
import os
from pathlib import Path

from tailrace.agents.job import Connector
from tailrace.config.connector import SinkSettings
from tailrace.config.keys import key
from tailrace.core.errors import Fatal, Transient
from tailrace.core.events import Batch, Drain

FAULTS = {"fatal": Fatal, "transient": Transient, "bug": ZeroDivisionError}


class ProbeSettings(SinkSettings):
    folder: Path = key("probe.folder", Path(), "Holds the journal.")
    drain_seconds: float = key("probe.drain.seconds", 0.0, "How long a drain takes.")
    endpoint: str = key("probe.endpoint", "", "Never called.")
    pin: str = key("probe.pin", "", "A secret whose name does not look like one.", secret=True)


async def job(task, events):
    settings = task.settings

    def note(event):
        with (settings.folder / "journal").open("a") as journal:
            journal.write(f"{os.getpid()} {task.index} {event}\n")

    note("start")
    try:
        async for event in events:
            if (fault := settings.folder / "fault").is_symlink():
                raise FAULTS[fault.readlink().name](f"pin {settings.pin} at {settings.endpoint}")
            if isinstance(event, Batch):
                await task.positions.commit({event.data.origin: event.data.end})
            elif isinstance(event, Drain):
                await asyncio.sleep(settings.drain_seconds)
                note("drained")
            yield event
    finally:
        note("end")


CONNECTOR = Connector(ProbeSettings, job)


def install(folder):
    """Make the plugin findable, and return the environment in which it is."""
    metadata = folder / "probe-1.2.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: probe\nVersion: 1.2\n")
    (metadata / "entry_points.txt").write_text(
        "[tailrace.connectors]\nprobe = tests.support.probe:CONNECTOR\n"
    )
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(Path(__file__).parents[2])])}


class Probe:
    """A probe connector, as a test sees it."""

    def __init__(self, name, topic, folder):
        self.name = name
        self.topic = topic
        self.path = f"/connectors/{name}"
        self.config = {"connector.class": "probe", "topics": topic, "probe.folder": str(folder)}
        self._folder = folder
        (folder / "journal").touch()

    def put(self, worker, changes=None):
        code, info = worker.request("PUT", f"{self.path}/config", self.config | (changes or {}))
        assert code in (200, 201), info
        return info

    def status(self, worker):
        code, status = worker.request("GET", f"{self.path}/status")
        assert code == 200, status
        return status

    def states(self, worker):
        return [task["state"] for task in self.status(worker)["tasks"]]

    def events(self, pid=None):
        lines = (line.split() for line in (self._folder / "journal").read_text().splitlines())
        return [event for writer, _, event in lines if pid in (None, int(writer))]

    def is_working(self, pid=None):
        events = self.events(pid)
        return events.count("start") > events.count("end")

    def set_fault(self, kind):
        (self._folder / "fault").unlink(missing_ok=True)
        if kind:
            (self._folder / "fault").symlink_to(kind)
