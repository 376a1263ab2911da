"""A connector's config, checked and resolved against the worker's settings and the plugins."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import orjson

from tailrace.agents.job import Connector
from tailrace.agents.outlet import side_clients
from tailrace.agents.pipeline import Pipeline
from tailrace.config.clients import check_clients, open_stores
from tailrace.config.connections import review
from tailrace.config.connector import RATE_BYTES, RATE_RECORDS, Column, SinkSettings
from tailrace.config.keys import trait
from tailrace.config.pipeline import REPLAY, TOLERANCE
from tailrace.config.providers import Resolution
from tailrace.config.secrets import masked, secret_keys
from tailrace.config.worker import WorkerSettings
from tailrace.core import plugins
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.formats.forms import schemas_come_with_records
from tailrace.formats.steps import DEFAULT_CONVERTERS, Binder, Step
from tailrace.tables.specs import Spec
from tailrace.targets.kafka.pipeline_settings import MirrorPipeline

#: Keys that say how a converter reaches its registry. The present ones apply, if it has any.
REGISTRY_ACCESS = re.compile(r"\w+\.converter\.(schema\.registry|basic\.auth|bearer\.auth)\.")


@dataclass(frozen=True)
class Plan:
    connector: Connector[Any]
    settings: Any
    worker: WorkerSettings
    #: The config with the converters that it takes from the worker, or by default, written out.
    #: References to config providers are not resolved.
    config: Mapping[str, str]
    #: Why each key without effect has none.
    notes: Mapping[str, str]
    resolution: Resolution = field(repr=False, compare=False)
    #: None but for a sink. A mirror has one for each topic that its transforms open.
    pipeline: Pipeline | None = None

    @cached_property
    def rules(self) -> dict[str, str]:
        """The keys that shape output. They are stored, and so leave out what holds a secret."""
        shown = masked(self.config, secret_keys(self.connector.settings, self.config))
        return {
            name: value
            for name, value in self.config.items()
            if self._shapes(name) and value == shown[name]
        }

    @cached_property
    def rules_id(self) -> str:
        text = orjson.dumps(self.rules, option=orjson.OPT_SORT_KEYS)
        return hashlib.sha256(text).hexdigest()[:16]

    def under(self, rules: Mapping[str, str]) -> "Plan":
        """This connector, shaping its output as an earlier revision did."""
        rest = {name: value for name, value in self.config.items() if name not in self.rules}
        access = {name: value for name, value in self.config.items() if REGISTRY_ACCESS.match(name)}
        # What either revision tolerates must not hold up the other's work for ever.
        tolerant = {TOLERANCE: "all"} if getattr(self.settings, "tolerance", "") == "all" else {}
        renewed = {name.partition(".")[0] for name in access}
        kept = {
            name: value
            for name, value in rules.items()
            if not (REGISTRY_ACCESS.match(name) and name.partition(".")[0] in renewed)
        }
        config = {**rest, **kept, **access, **tolerant}
        try:
            return make_plan(config, self.worker).approving(self.settings.resolved)
        except InvalidConfig as error:
            raise Fatal(
                f"work was left unfinished under earlier settings, which no longer work ({error}):"
                " restore the connector's earlier config until it has committed"
            ) from None

    def approving(self, tokens: Iterable[str]) -> "Plan":
        resolved = tuple(dict.fromkeys([*self.settings.resolved, *tokens]))
        return replace(self, settings=self.settings.model_copy(update={"resolved": resolved}))

    def _shapes(self, name: str) -> bool:
        declared = self.connector.settings.field_for(name)
        return bool(declared and trait(declared, "shapes") and not trait(declared, "secret"))


def make_plan(config: Mapping[str, str], worker: WorkerSettings) -> Plan:
    """It blocks while a plugin is first imported, or a provider reads.

    Raises `InvalidConfig`, which shows no secret and no provided value.
    """
    config = {name.strip(): value for name, value in config.items()}
    resolution = Resolution.of_connector(config, worker)
    with resolution.hiding_values():
        return _plan(config, resolution, worker)


def _plan(config: Mapping[str, str], resolution: Resolution, worker: WorkerSettings) -> Plan:
    resolved = resolution.config
    connector = plugins.load_connector(resolved)
    settings, notes = connector.settings.parse(resolved)
    notes |= check_clients(settings, worker) | settings.check_against(worker)
    limits = [name for name in (RATE_RECORDS, RATE_BYTES) if resolved.get(name, "").strip()]
    if limits and connector.feed:
        raise InvalidConfig(dict.fromkeys(limits, "only a connector that reads Kafka has a limit"))
    if not (connector.has_job or connector.has_targets):
        notes |= dict.fromkeys(limits, "this connector copies no records")
    if isinstance(settings, MirrorPipeline):
        notes |= settings.check_transforms(resolved)
    plan = Plan(connector, settings, worker, config, notes, resolution)
    return _with_pipeline(plan, resolved) if isinstance(settings, SinkSettings) else plan


def _with_pipeline(plan: Plan, resolved: Mapping[str, str]) -> Plan:
    settings, config, binder = plan.settings, dict(plan.config), Binder()
    for role in settings.side_topics(settings.name):
        for client in side_clients(role, settings, plan.worker):
            open_stores(client)
    binder.notes |= review(settings.reporter_producer, "reporter.producer.")
    binder.notes |= review(settings.reporter_admin, "reporter.admin.")
    transforms = binder.transforms(settings)
    steps = [*transforms, *(step.predicate for step in transforms if step.predicate)]
    written = {column for step in transforms for column in step.plugin.writes}
    read = {column for step in steps for column in step.plugin.reads} | (written & {"header"})
    taken = settings.columns()
    if settings.takes_raw_bytes:
        raw = {f"{column}.converter": "bytes" for column in taken}
        unused = [name for name in resolved if ".".join(name.split(".")[:2]) in raw]
        binder.notes |= dict.fromkeys(unused, "records are kept as bytes, with no converter")
        resolved = raw
    lender = plan.worker if settings.inherits_converters else None
    converters = {
        column: _converter(column, taken.get(column, default), resolved, lender, config, binder)
        for column, default in DEFAULT_CONVERTERS.items()
        if column in taken or column in read
    }
    forms, produced = {}, {}
    for column in taken:
        given = converters[column].plugin.produces
        form = "json" if column == "header" else settings.form(column)
        is_transformed = column in written and column != "header"
        forms[column] = form if is_transformed or "typed" in (given, form) else given
        is_open = given == "typed" and schemas_come_with_records(converters[column].settings)
        produced[column] = (form if is_transformed or is_open else given).replace("typed", "json")
    settings.check_converters(produced)
    return replace(
        plan,
        config=config,
        notes={**plan.notes, **binder.notes},
        pipeline=Pipeline(
            plugins.class_name("connector", settings.connector_class), converters, transforms, forms
        ),
    )


def _converter(
    column: Column,
    default: str,
    resolved: Mapping[str, str],
    worker: WorkerSettings | None,
    config: dict[str, str],
    binder: Binder,
) -> Step:
    """Bind a column's converter, and write into `config` what it takes from elsewhere."""
    name = f"{column}.converter"
    own = {key: value for key, value in resolved.items() if f"{key}.".startswith(f"{name}.")}
    if own.get(name, "").strip():
        return binder.converter(column, own)
    if not (inherited := worker.converter_keys(column) if worker else None):
        config[name] = default
        return binder.converter(column, {**own, name: default})
    # As in Kafka Connect, sub-keys count only beside the converter's own key.
    for key in own:
        binder.notes[key] = f"the connector does not set {name}: the worker's is used"
        del config[key]
    config |= inherited
    try:
        return binder.converter(column, inherited)
    except InvalidConfig as error:
        problems = error.problems.items()
        raise InvalidConfig({k: f"{t} (in the worker's settings)" for k, t in problems}) from None


def plan_of(spec: Spec, worker: WorkerSettings) -> Plan:
    """It blocks. What it raises shows no secret."""
    config = spec.config | ({REPLAY: spec.replay} if spec.replay else {})
    return make_plan(config, worker).approving(spec.resolved)
