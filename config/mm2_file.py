"""An mm2.properties file among connector files, spoken of in the words that its writer used."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tailrace.config.files import (
    Definition,
    blaming,
    definitions_in,
    files_at,
    flatten,
    read_document,
    without_nulls,
)
from tailrace.config.mm2 import FLOW_NAME, Keys, Mm2Config
from tailrace.core.errors import InvalidConfig

#: In place of a connector's name.
WORKER = ""
_CLIENT_KEY = re.compile(r"(source|target)\.(cluster\.(?!alias)|(?=consumer|producer|admin))")
_WORD = re.compile(r"[\w.-]*\w")


class Mm2File:
    def __init__(self, path: Path, document: Mapping[str, Any], targets: Collection[str]) -> None:
        """With `targets`, only the flows into those clusters. Raises `InvalidConfig`."""
        self.path = path
        with blaming(path):
            self._config = config = Mm2Config(without_nulls(flatten(document)))
            if unknown := [alias for alias in targets if alias not in config.clusters]:
                listed = ", ".join(config.clusters)
                raise InvalidConfig({"--clusters": f"{unknown[0]} is not one of {listed}"})
        self.clusters = config.clusters
        self.targets = [alias for alias in config.clusters if alias in (targets or config.clusters)]
        self._parts = config.into(self.targets)
        self.definitions = [Definition(name, _values(keys)) for name, keys in self._parts.items()]
        #: Why keys have no effect, by the connector that says so, and under its names for them.
        self.notes: dict[str, Mapping[str, str]] = {}

    @property
    def home(self) -> str:
        return self._config.home(self.targets)

    def take_worker_keys(self, home: str | None) -> dict[str, str]:
        self._parts[WORKER] = self._config.worker(home)
        return _values(self._parts[WORKER])

    def speaks_for(self, name: str) -> bool:
        """Whether a connector is that of a flow between two of its clusters, enabled or not."""
        match = FLOW_NAME.fullmatch(name)
        return match is not None and match[1] in self.clusters and match[2] in self.targets

    def reword(self, part: str, message: str) -> str:
        """A message about a connector or the worker, with each key as the file has it."""
        keys, flow = self._parts[part], FLOW_NAME.fullmatch(part)

        def as_written(word: re.Match[str]) -> str:
            name = word[0]
            # A key of one word is also a plain word, unless a colon follows it.
            if name in keys and ("." in name or message.startswith(":", word.end())):
                return keys[name].key or name
            if flow and (side := _CLIENT_KEY.match(name)):
                return f"{flow[1 if side[1] == 'source' else 2]}.{name[side.end() :]}"
            return name

        return _WORD.sub(as_written, message)

    @contextmanager
    def blaming(self, part: str) -> Iterator[None]:
        try:
            yield
        except InvalidConfig as error:
            where = f"{self.path}, for {part}" if part else str(self.path)
            raise InvalidConfig({where: self.reword(part, str(error))}) from None

    def idle_keys(self) -> dict[str, str]:
        """Why each key without effect has none, going by `notes`."""
        reasons: dict[str, str] = {}
        used = set(self._config.switches)
        for part, keys in self._parts.items():
            for name, written in keys.items():
                if reason := self.notes.get(part, {}).get(name):
                    reasons.setdefault(written.key, reason)
                else:
                    used.add(written.key)
        # What only other targets' flows use is for their workers to judge.
        others = [keys for name, keys in self._config.connectors.items() if name not in self._parts]
        used |= {written.key for keys in others for written in keys.values()} - reasons.keys()
        return {
            name: reasons.get(name) or self._config.why_unused(name)
            for name in self._config.keys
            if name not in used
        }


class ConnectorFiles(NamedTuple):
    plain: dict[Path, Definition]
    mm2: list[Mm2File]

    @property
    def names(self) -> set[str]:
        flows = (each for file in self.mm2 for each in file.definitions)
        return {each.name for each in (*self.plain.values(), *flows)}


def is_mm2(document: Mapping[str, Any]) -> bool:
    """Guides put either kind of file's keys in the other, where Java ignores them."""
    signs = ["clusters" in document, any("->" in name for name in document)]
    if "connector.class" not in document:
        return any(signs)
    return all(signs) and not any(name.endswith(".cluster.bootstrap.servers") for name in document)


def read_connector_files(
    paths: Iterable[Path], targets: Collection[str] = (), *, with_pipes: bool = False
) -> ConnectorFiles:
    """The connectors in some files and folders."""
    files = dict.fromkeys(file for path in paths for file in files_at(path, may_be_pipe=with_pipes))
    documents = {file: read_document(file) for file in files}
    mm2 = {file: Mm2File(file, each, targets) for file, each in documents.items() if is_mm2(each)}
    plain = definitions_in({file: each for file, each in documents.items() if file not in mm2})
    files_by_name = {each.name: path for path, each in plain.items()}
    for path, file in mm2.items():
        for each in file.definitions:
            if (other := files_by_name.setdefault(each.name, path)) != path:
                raise InvalidConfig({str(path): f"{each.name} is also a connector in {other}"})
    return ConnectorFiles(plain, list(mm2.values()))


def _values(keys: Keys) -> dict[str, str]:
    return {name: written.value for name, written in keys.items()}
