"""Noticing that what configs refer to has changed, and has come to rest."""

import asyncio
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tailrace.config.extensions import WorkerExtensions
from tailrace.config.renewal import file_versions
from tailrace.core.errors import InvalidConfig

LOOK_SECONDS = 1.0
#: For a provider that names no files, and so must be asked for its values.
ASK_SECONDS = 5.0
#: Whoever writes a file in pieces, or several files in turn, has this long for each step.
REST_SECONDS = 2.5
#: After a change that could not be followed.
RECHECK_SECONDS = 30.0


class Source(NamedTuple):
    """Some keys of a provider, or just a file."""

    alias: str
    path: str
    keys: tuple[str, ...] = ()
    #: Those that decide its values. None if the provider must be asked.
    files: tuple[Path, ...] | None = None

    @classmethod
    def of_file(cls, path: str) -> "Source":
        return cls("", path, files=(Path(path),))


def safe_cause(error: Exception) -> str:
    """Why new values could not be read. Only a refusal has had them taken out of its message."""
    return str(error) if isinstance(error, InvalidConfig) else type(error).__name__


@dataclass
class _Sighting:
    state: object
    since: float
    is_at_rest: bool = False


class Watcher:
    """Each source is looked at once, however many configs use it. Files are not opened."""

    def __init__(self, worker: WorkerExtensions) -> None:
        self._worker = worker
        self._sources: Collection[Source] = ()
        self._seen: dict[Source, _Sighting] = {}
        self._asking: dict[str, asyncio.Task[None]] = {}

    def at_rest_since(self, sources: Iterable[Source]) -> float | None:
        """It differs after each change of one of them, and is None while they may yet change."""
        latest = 0.0
        for source in sources:
            if (seen := self._seen.get(source)) is None or not seen.is_at_rest:
                return None
            latest = max(latest, seen.since)
        return latest

    async def look(self, sources: Collection[Source]) -> None:
        """Other sources are forgotten. It does not wait for a provider that must be asked."""
        self._sources = sources
        self._seen = {each: seen for each, seen in self._seen.items() if each in sources}
        for alias in {each.alias for each in sources if each.files is None}:
            if alias not in self._asking or self._asking[alias].done():
                self._asking[alias] = asyncio.create_task(self._ask_all(alias))
        if on_disk := {each: each.files for each in sources if each.files}:
            states = await asyncio.to_thread(list, map(file_versions, on_disk.values()))
            for source, state in zip(on_disk, states, strict=True):
                self._note(source, state)

    async def _ask_all(self, alias: str) -> None:
        for source in [each for each in self._sources if each.alias == alias]:
            self._note(source, await asyncio.to_thread(self._ask, source))
        await asyncio.sleep(ASK_SECONDS)

    def _ask(self, source: Source) -> dict[str, str] | None:
        try:
            settings, _ = self._worker.provider_settings(source.alias)
            found = self._worker.provider(source.alias).get(settings, source.path, source.keys)
            return {name: found[name] for name in source.keys}
        except Exception:
            return None  # Whoever reads the values says why.

    def _note(self, source: Source, state: object) -> None:
        seen, now = self._seen.get(source), time.monotonic()
        if seen is None or seen.state != state:
            self._seen[source] = _Sighting(state, now)
        elif now - seen.since >= REST_SECONDS:
            seen.is_at_rest = True
