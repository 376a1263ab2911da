"""A connector's config, checked and resolved against the worker's settings and the plugins."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import orjson

from tailrace.agents.conversion import Conversion
from tailrace.agents.job import Connector
from tailrace.config.connector import Column, SinkSettings
from tailrace.config.keys import trait
from tailrace.config.worker import WorkerSettings
from tailrace.core import plugins
from tailrace.core.errors import InvalidConfig


@dataclass(frozen=True)
class Plan:
    connector: Connector[Any]
    settings: Any
    worker: WorkerSettings
    #: The config with the converters that it takes from the worker, or by default, written out.
    config: Mapping[str, str]
    #: Why each key without effect has none.
    notes: Mapping[str, str]
    #: None for a job that takes Kafka's bytes as they are.
    conversion: Conversion | None = None

    @cached_property
    def rules(self) -> dict[str, str]:
        """The keys that shape output."""
        return {name: value for name, value in self.config.items() if self._shapes(name)}

    @cached_property
    def rules_id(self) -> str:
        text = orjson.dumps(self.rules, option=orjson.OPT_SORT_KEYS)
        return hashlib.sha256(text).hexdigest()[:16]

    def under(self, rules: Mapping[str, str]) -> "Plan":
        """This connector, shaping its output as an earlier revision did."""
        rest = {name: value for name, value in self.config.items() if not self._shapes(name)}
        return make_plan({**rest, **rules}, self.worker)

    def _shapes(self, name: str) -> bool:
        field = self.connector.settings.field_for(name)
        return bool(field and trait(field, "shapes") and not trait(field, "secret"))


def make_plan(config: Mapping[str, str], worker: WorkerSettings) -> Plan:
    """Raises `InvalidConfig`. It blocks while a plugin is first imported."""
    config = {name.strip(): value for name, value in config.items()}
    if not config.get("connector.class", "").strip():
        raise InvalidConfig({"connector.class": "is required"})
    connector = plugins.load("connector", config["connector.class"], "connector.class")
    settings, notes = connector.settings.parse(config)
    plan = Plan(connector, settings, worker, config, notes)
    if isinstance(settings, SinkSettings):
        plan = _with_converters(plan)
    return plan


def _with_converters(plan: Plan) -> Plan:
    config, notes, bound = dict(plan.config), dict(plan.notes), {}
    for column, default in plan.settings.columns().items():
        name = f"{column}.converter"
        own = {key: config.pop(key) for key in list(config) if f"{key}.".startswith(f"{name}.")}
        inherited = plan.worker.converter_keys(column)
        if own.get(name, "").strip():
            keys, origin = own, ""
        elif inherited:
            # As in Kafka Connect, sub-keys count only beside the converter's own key.
            notes |= dict.fromkeys(own, f"the connector does not set {name}: the worker's is used")
            keys, origin = inherited, " (in the worker's settings)"
        else:
            keys, origin = {**own, name: default}, ""
        try:
            bound[column] = _bind(column, keys, notes)
        except InvalidConfig as error:
            raise InvalidConfig({k: text + origin for k, text in error.problems.items()}) from None
        config |= keys
    plan.settings.check_converters({column: pair[0].produces for column, pair in bound.items()})
    return replace(plan, config=config, notes=notes, conversion=Conversion(bound))


def _bind(column: Column, keys: Mapping[str, str], notes: dict[str, str]) -> tuple[Any, Any]:
    name = f"{column}.converter"
    converter = plugins.load("converter", keys[name], name)
    own = {key.removeprefix(f"{name}."): value for key, value in keys.items() if key != name}
    try:
        settings, ignored = converter.settings.parse(own)
    except InvalidConfig as error:
        raise InvalidConfig({f"{name}.{k}": text for k, text in error.problems.items()}) from None
    notes |= {f"{name}.{key}": reason for key, reason in ignored.items()}
    return converter, settings
