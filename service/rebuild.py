"""Making again what an export holds, where it is missing.

A connector's positions are stored before its spec, and the spec in one change. So a rebuild that
is cut short leaves each connector whole or absent, and can be repeated.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tailrace.agents.plan import plan_of
from tailrace.config.files import named
from tailrace.config.named_connections import check_connection
from tailrace.config.secrets import masked
from tailrace.config.vault import CONNECTION, ENDPOINT, SECRET, Connection, Name
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, InvalidConfig, TailraceError
from tailrace.core.plugins import on_plugin_thread
from tailrace.service.connectors import Conflict, Connectors
from tailrace.service.export import Emit, for_each
from tailrace.service.export_format import Item
from tailrace.service.export_positions import Homes
from tailrace.service.rebuild_positions import Recovery, recover
from tailrace.service.revisions import differences
from tailrace.service.status import Json
from tailrace.service.validation import check
from tailrace.service.vault import LEGAL_NAME
from tailrace.tables.cluster import Cluster
from tailrace.tables.specs import Spec
from tailrace.tables.vault import FIELD, StoredVault, entry_of, holding, is_stored, name_of

#: The fields that belong to the cluster that was lost, or follow from the config.
NOT_CARRIED = {"name", "revision", "request", "run", "task_runs", "topics_era", "unreadable"}
NOT_CARRIED |= {"kind", "tasks", "secret_keys"}
MAX_NAMED_KEYS = 5


@dataclass(frozen=True)
class Options:
    dry_run: bool = False
    #: Go on from the file's position also where records may be delivered twice.
    allow_repeats: bool = False
    #: Leave every connector that is created STOPPED.
    stopped: bool = False


@dataclass
class _Case:
    item: Item
    #: "created", "unchanged" or "refused".
    result: str = "unchanged"
    error: str | None = None
    #: The keys whose secrets must be supplied.
    missing: list[str] = field(default_factory=list)
    recovery: Recovery = field(default_factory=Recovery)
    #: What is to be stored, if anything.
    wanted: Spec | None = None

    def described(self) -> Json:
        told = {"result": self.result, "error": self.error, "missing": self.missing}
        return {"kind": self.item.kind, "name": self.item.name} | told | self.recovery.described()


class _Foreseen(StoredVault):
    """The vault with the entries that a dry run would have stored."""

    def __init__(self, cluster: Cluster) -> None:
        settings = cluster.settings
        super().__init__(cluster.specs, settings.sealing_keys, settings.providers, lambda: True)
        self.added: dict[Name, Spec] = {}

    def row(self, name: Name) -> Spec:
        return self.added.get(name) or super().row(name)


class Rebuild:
    def __init__(self, cluster: Cluster, connectors: Connectors, options: Options) -> None:
        self._cluster = cluster
        self._connectors = connectors
        self._options = options
        self._vault = _Foreseen(cluster)
        self._worker = cluster.settings.with_vault(self._vault)
        self._homes = Homes()

    async def run(self, items: Sequence[Item], emit: Emit) -> None:
        """Emits a `result` for each. No mirror starts before all have their declarations back."""

        async def prepare(case: _Case) -> None:
            is_connector = case.item.kind == "connector"
            with self._refusing(case):
                await (self._prepare_connector if is_connector else self._prepare_entry)(case)

        async def finish(case: _Case) -> None:
            with self._refusing(case):
                await self._create(case)
            await emit({"result": case.described()})

        with self._homes:
            for kind in (SECRET, CONNECTION, ENDPOINT, "connector"):
                cases = [_Case(item) for item in items if item.kind == kind]
                await for_each(cases, prepare)
                await for_each(cases, finish)

    @contextmanager
    def _refusing(self, case: _Case) -> Iterator[None]:
        try:
            yield
        except TailraceError as error:
            case.result, case.error = "refused", self._cluster.scrubber.scrub(str(error))

    async def _prepare_entry(self, case: _Case) -> None:
        """One that is stored is newer than the file's, whatever it holds."""
        if is_stored(await self._connectors.spec(case.item.row_name)):
            return
        if not LEGAL_NAME.fullmatch(case.item.name):
            raise InvalidConfig({"name": f"is not that of a {case.item.kind}"})
        row, why_masked = await compute(case.item.opened, self._vault.keyring)
        name, entry = name_of(row), entry_of(row)
        try:
            if entry.sealed or name.kind == SECRET:
                self._vault.open(name, entry)
        except Fatal as error:
            raise Fatal(f"{error}. Or set it anew with `tailrace {name.kind} set`") from None
        if why_masked and case.item.hidden:
            lack = f"It has no password, as {why_masked}: send that with its next update"
            case.recovery.notes.append(lack)
        wanted = holding(row, entry.model_copy(update={"claims": {}, "restarting": ""}))
        if name.kind == CONNECTION and not entry.sealed:
            check_connection(Connection(entry.type, entry.shown))
        case.wanted = wanted

    async def _prepare_connector(self, case: _Case) -> None:
        item, options = case.item, self._options
        spec, why_masked = await compute(item.opened, self._vault.keyring)
        spec = spec.model_copy(update={"config": named(item.name, spec.config)})
        self._cluster.scrubber.learn(spec.config, item.hidden)
        if (live := await self._connectors.spec(item.name)).exists:
            _require_same(live, spec)
            if live.state != "STOPPED":
                return
            spec = live
        elif missing := item.lacking(spec):
            case.missing = missing
            raise Conflict(f"give {', '.join(missing)} with --secrets, as {why_masked}")
        else:
            tasks = (await check(spec.config, self._worker)).tasks
            stopped = [index for index in spec.stopped_tasks if 0 <= index < tasks]
            state = "STOPPED" if options.stopped else spec.state
            spec = spec.model_copy(update={"stopped_tasks": stopped, "state": state})
        plan = await on_plugin_thread(plan_of, spec, self._worker)
        case.recovery = await recover(
            self._homes, plan, item, may_repeat=options.allow_repeats, dry_run=options.dry_run
        )
        if case.recovery.doubts and not options.allow_repeats:
            raise Conflict(
                "its positions are lost, and the target does not show how far it has come since"
                " the export. --allow-repeats goes on as `doubts` say"
            )
        case.wanted = None if live.exists else spec

    async def _create(self, case: _Case) -> None:
        if (wanted := case.wanted) is None:
            return
        case.result = "created"
        if self._options.dry_run:
            if is_stored(wanted):
                self._vault.added[name_of(wanted)] = wanted
            return

        async def edit(live: Spec) -> Mapping[str, Any]:
            if live.exists:
                _require_same(live, wanted)
            if live.exists or is_stored(live):
                case.result = "unchanged"
                return {}
            names = {FIELD} if is_stored(wanted) else dict(wanted).keys() - NOT_CARRIED
            return {name: value for name, value in wanted if name in names}

        await self._connectors.amend(wanted.name, edit, is_caught_up=True)


def _require_same(live: Spec, saved: Spec) -> None:
    """Secrets may have been rotated since."""
    if live.unreadable:
        raise Conflict(live.unreadable)
    ours, theirs = (masked(each.config, live.secret_keys) for each in (live, saved))
    if keys := [str(each["key"]) for each in differences(ours, theirs, ())]:
        listed = ", ".join(keys[:MAX_NAMED_KEYS]) + ", ..." * (len(keys) > MAX_NAMED_KEYS)
        raise Conflict(f"it exists, and differs in {listed}. To have the file's, delete it first")
