"""The order of a cutover. It runs in the command line, between Connect and a worker.

One side is started only after the other was told to stop and was seen to have drained. The worker
stores the direction first, so a run that was killed can be followed by one in either direction.
"""

import re
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import orjson

from tailrace.core.errors import TailraceError
from tailrace.service.moving_connect import Connect, JavaConnector

Json = dict[str, Any]

#: The first release that can both stop a connector and change its offsets.
OLDEST_CONNECT = (3, 6)
#: Of MirrorMaker's positions in a request, which with the config must stay below 256 KiB.
MAX_OFFSETS_BYTES = 200_000
POLL_SECONDS = 0.25
MAX_SHOWN = 5
MIRROR, COMPANIONS = "mirrorsource", ("mirrorcheckpoint", "mirrorheartbeat")


class Worker(Protocol):
    def names(self) -> list[str]: ...

    def ask(self, name: str, route: str) -> Any: ...

    def tell(self, name: str, step: str, body: object = None) -> Any: ...


def _role(connector: JavaConnector) -> str:
    simple = (connector.config.get("connector.class") or "").strip().rpartition(".")[2]
    return simple.lower().removesuffix("connector")


def _aliases(connector: JavaConnector) -> list[str]:
    given = ((side, connector.config.get(f"{side}.cluster.alias")) for side in ("source", "target"))
    return [(alias or side).strip() for side, alias in given]


def _in_words(state: str, tasks: Iterable[str]) -> str:
    counts = ", ".join(f"{count} {each}" for each, count in sorted(Counter(tasks).items()))
    return f"{state}, tasks: {counts}" if counts else state


def _refuse(subject: str, problems: Sequence[str]) -> None:
    if problems:
        raise TailraceError(f"{subject}: {_some(problems)}")


def _some(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - MAX_SHOWN} more"] if len(lines) > MAX_SHOWN else []
    return "; ".join([*lines[:MAX_SHOWN], *more])


def _place(entry: Json) -> bytes:
    return orjson.dumps(entry["partition"], option=orjson.OPT_SORT_KEYS)


def _by_partition(entries: Iterable[Json]) -> dict[bytes, Json]:
    return {_place(entry): entry["offset"] for entry in entries if entry["offset"]}


def _last(offset: Json | None) -> int:
    """The last record that a mirror has copied."""
    return int(offset["offset"]) if offset else -1


def _as_text(entries: list[Json]) -> str | None:
    """None if they are too many for a config."""
    text = orjson.dumps({"offsets": entries}).decode()
    return text if len(orjson.dumps(text)) <= MAX_OFFSETS_BYTES else None


class Cutover:
    def __init__(self, worker: Worker, connect: Connect, name: str, patience: float) -> None:
        self._worker = worker
        self._connect = connect
        self._name = name
        self._patience = patience
        self._names = [name]
        self._warnings: list[str] = []
        self._is_under_way = False

    def run(self, *, back: bool, validates: bool) -> Json:
        """It reports a failure beside the states that it leaves."""
        try:
            self._go_back() if back else self._go_forward(validates)
        except TailraceError as error:
            outcome = {"result": "failed", "problem": str(error), "advice": self._advice()}
        else:
            outcome = {"result": "done"}
        return outcome | {"connectors": self._states(), "warnings": self._warnings}

    def _go_forward(self, validates: bool) -> None:
        javas, kafka_id = self._survey()
        standings = self._choose(javas, back=False)
        resting = [name for name, ours in standings.items() if ours["state"] == "STOPPED"]
        for name in resting:
            self._foresee(javas[name], kafka_id, validates)
        self._note("arrive", javas, standings)
        self._stop_javas(self._names)
        offsets = {name: self._await_java_drain(name) for name in resting}
        _refuse("Connect has not stayed stopped", self._javas_not_stopped(self._names))
        for name in resting:
            self._worker.tell(name, "start", {"offsets": _as_text(offsets[name])})
        for name in self._names:
            self._await_own_start(name, expects_positions=bool(offsets.get(name)))

    def _go_back(self) -> None:
        javas, _ = self._survey()
        standings = self._choose(javas, back=True)
        self._note("leave", javas, standings)
        self._warnings += [
            f"{name} was edited here, and Connect runs its own config"
            for name, ours in standings.items()
            if ours["edited"]
        ]
        self._await("Tailrace has not stopped", self._ours_not_stopped)
        for name in self._names:
            is_overtaken = self._worker.ask(name, "cutover")["overtaken"]
            if not is_overtaken or _role(javas[name]) == MIRROR:
                self._give_positions(name, is_overtaken=is_overtaken)
        for name in self._names:
            self._warnings += self._worker.tell(name, "release")["warnings"]
        for name in self._names:
            self._connect.tell(name, "resume")
        self._await("Connect has not started", self._javas_unstarted)
        for name in self._names:
            self._worker.tell(name, "left")

    def _note(
        self, step: str, javas: Mapping[str, JavaConnector], standings: Mapping[str, Json]
    ) -> None:
        self._is_under_way = True
        for name, ours in standings.items():
            runs_there = javas[name].is_active
            self._worker.tell(name, step, {"url": self._connect.url, "runs_there": runs_there})
            if runs_there and ours["state"] != "STOPPED":
                self._warnings.append(f"{name} was active on both sides: look for doubles")

    def _survey(self) -> tuple[dict[str, JavaConnector], str | None]:
        version, kafka_id = self._connect.identity()
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_CONNECT:
            raise TailraceError(
                f"a cutover needs Kafka Connect 3.6 or later, and this is {version}"
            )
        javas = self._connect.connectors()
        if self._name not in javas:
            raise TailraceError(f"Connect at {self._connect.url} has no connector {self._name}")
        return javas, kafka_id

    def _choose(self, javas: Mapping[str, JavaConnector], *, back: bool) -> dict[str, Json]:
        """A side's checkpoints need its own mirror, so they and the heartbeats go with a flow's
        last mirror. One that is stopped on both sides stays so, unless a cutover stopped it."""
        chosen, mirror = {self._name: self._worker.ask(self._name, "cutover")}, javas[self._name]
        flow = [
            java
            for java in javas.values()
            if _role(mirror) == MIRROR and java is not mirror and _aliases(java) == _aliases(mirror)
        ]
        here = self._worker.names()
        ours = {j.name: self._worker.ask(j.name, "cutover") for j in flow if j.name in here}
        there = {java.name for java in flow if java.state != "STOPPED"}
        active = {name for name, each in ours.items() if each["state"] != "STOPPED"}
        halfway = {name for name, each in ours.items() if each["phase"] in ("arriving", "leaving")}
        mirrors = {java.name for java in flow if _role(java) == MIRROR}
        companions = [java.name for java in flow if _role(java) in COMPANIONS]
        if companions and (staying := sorted(mirrors & (active if back else there))):
            self._warnings.append(f"{', '.join(companions)} will move with {', '.join(staying)}")
            return chosen
        for name in companions:
            if name in ours and name in there | active | halfway:
                chosen[name] = ours[name]
            elif name in there and not back:
                raise TailraceError(f"{name} belongs to this mirror: import it, or stop it there")
        self._names = list(chosen)
        return chosen

    def _foresee(self, java: JavaConnector, kafka_id: str | None, validates: bool) -> None:
        body = {"url": self._connect.url, "config": java.config, "kafka_cluster_id": kafka_id}
        theirs = self._connect.offsets(java.name)
        found = self._worker.tell(java.name, "check", body | {"validates": validates})
        _refuse(java.name, found["problems"])
        problems, ours = [], found["offsets"]
        if ours is not None and _by_partition(theirs).keys() - _by_partition(ours).keys():
            problems.append("Tailrace does not see Connect's offsets: check its brokers and group")
        is_sound = {"RUNNING", "PAUSED"}.issuperset(java.tasks) or java.state == "STOPPED"
        if found["needs_clean_stop"] and not is_sound:
            problems.append(
                "a task in Connect has failed or is lost, and may have uploaded what it did not"
                " commit: restart it there, or see Taking over in docs/objects.md"
            )
        if _role(java) == MIRROR and not (_as_text(theirs) or found["finds_positions"]):
            problems.append(
                f"{len(theirs)} positions are too many for a config: set offsets.storage.topic"
                " here to the topic in which Connect keeps them"
            )
        _refuse(java.name, problems)

    def _await(self, failure: str, look: Callable[[], Sequence[str]]) -> None:
        """Until `look` finds nothing to wait for."""
        deadline = time.monotonic() + self._patience
        while waiting := look():
            if time.monotonic() > deadline:
                raise TailraceError(f"{failure} in {self._patience:g} seconds: {_some(waiting)}")
            time.sleep(POLL_SECONDS)

    def _javas(self) -> list[JavaConnector]:
        javas = self._connect.connectors()
        if gone := [name for name in self._names if name not in javas]:
            raise TailraceError(f"Connect no longer lists {', '.join(gone)}")
        return [javas[name] for name in self._names]

    def _stop_javas(self, names: Sequence[str]) -> None:
        for name in names:
            self._connect.tell(name, "stop")
        self._await("Connect has not stopped", lambda: self._javas_not_stopped(names))

    def _javas_not_stopped(self, names: Sequence[str]) -> list[str]:
        return [
            f"{java.name} is {_in_words(java.state, java.tasks)}"
            for java in self._javas()
            if java.name in names and (java.state != "STOPPED" or java.tasks)
        ]

    def _ours(self, name: str) -> tuple[str, list[Json]]:
        status = self._worker.ask(name, "status")
        return status["connector"]["state"], status["tasks"]

    def _ours_not_stopped(self) -> list[str]:
        return [f"{name} is draining" for name in self._names if self._ours(name)[0] != "STOPPED"]

    def _await_java_drain(self, name: str) -> list[Json]:
        """Connect's offsets, once they stand still."""
        readings: list[list[Json]] = []

        def look() -> Sequence[str]:
            drain = self._worker.ask(name, "cutover/connect-drain")
            _refuse(name, drain["problems"])
            if drain["waiting"]:
                return [*drain["waiting"]]
            readings.append(self._connect.offsets(name))
            if drain["offsets"] is not None:
                is_same = _by_partition(drain["offsets"]) == _by_partition(readings[-1])
                return [] if is_same else ["Tailrace sees other offsets than Connect does"]
            last = [_by_partition(each) for each in readings[-2:]]
            return [] if last[1:] == last[:1] else ["its offsets still move"]

        self._await(f"{name} has not drained in Connect", look)
        return readings[-1]

    def _await_own_start(self, name: str, *, expects_positions: bool) -> None:
        def look() -> Sequence[str]:
            state, tasks = self._ours(name)
            if any(java.name == name and java.is_active for java in self._javas()):
                self._worker.tell(name, "leave", {"url": self._connect.url, "runs_there": True})
                raise TailraceError(f"{name} was resumed in Connect, so it was stopped here")
            traces = [task["trace"] for task in tasks if "trace" in task]
            states = {state, *(task["state"] for task in tasks)}
            if "FAILED" in states:
                raise TailraceError(f"{name} has failed in Tailrace: {_some(traces)}")
            if state == "STOPPED" or not states <= {"RUNNING", "PAUSED", "STOPPED"}:
                return [f"it is {_in_words(state, (task['state'] for task in tasks))}"]
            start = self._worker.ask(name, "cutover/own-start")
            is_late = expects_positions and not start["begun"]
            return start["held"] or (traces or ["it has no position yet"] if is_late else [])

        self._await(f"{name} has not taken up the work in Tailrace", look)

    def _give_positions(self, name: str, *, is_overtaken: bool) -> None:
        drain: Json = {}

        def look() -> Sequence[str]:
            drain.update(self._worker.ask(name, "cutover/own-drain"))
            return [*drain["waiting"]]

        self._await(f"{name} has not drained in Tailrace", look)
        if drain["problems"]:
            raise TailraceError(
                f"{name}: Connect would double or miss records, as {_some(drain['problems'])}."
                " Let it run here until it has committed, and go back then"
            )
        entries = drain["offsets"] or []
        if entries and is_overtaken:
            # Someone resumed it there. It must still skip what it has not yet copied again.
            self._stop_javas([name])
            theirs = _by_partition(self._await_java_drain(name))
            entries = [e for e in entries if _last(e["offset"]) > _last(theirs.get(_place(e)))]
        if entries:
            # Connect refuses a last copied offset of -1, and null says the same.
            given = [e | {"offset": None} if _last(e["offset"]) < 0 else e for e in entries]
            self._connect.set_offsets(name, given)

    def _javas_unstarted(self) -> list[str]:
        waiting = []
        for java in self._javas():
            if self._worker.ask(java.name, "cutover")["state"] != "STOPPED":
                self._connect.tell(java.name, "stop")
                raise TailraceError(f"{java.name} was resumed here, so it was stopped in Connect")
            states = {java.state, *java.tasks}
            if "FAILED" in states:
                raise TailraceError(f"{java.name} has failed in Connect: its status has the cause")
            # MirrorMaker's connectors have no tasks while they have no work.
            if states != {"RUNNING"} or not (java.tasks or _role(java).startswith("mirror")):
                waiting.append(f"{java.name} is {_in_words(java.state, java.tasks)}")
        return waiting

    def _states(self) -> list[Json]:
        def theirs(name: str) -> str:
            java = self._connect.connectors().get(name)
            return _in_words(java.state, java.tasks) if java else "absent"

        def ours(name: str) -> str:
            state, tasks = self._ours(name)
            return _in_words(state, (task["state"] for task in tasks))

        def asked(side: Callable[[str], str], name: str) -> str:
            try:
                return side(name)
            except TailraceError:
                return "unknown: it does not answer"

        return [
            {"name": name, "connect": asked(theirs, name), "tailrace": asked(ours, name)}
            for name in self._names
        ]

    def _advice(self) -> str:
        if not self._is_under_way:
            return "Nothing was changed."
        command = f"tailrace cutover {shlex.quote(self._name)}"
        return f"`{command}` runs it in Tailrace, and `{command} --back` in Connect."
