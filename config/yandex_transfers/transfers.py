"""A transfer and its two endpoints as the config of one connector."""

import re

from tailrace.config.yandex_transfers.access import Cloud
from tailrace.config.yandex_transfers.endpoints import kind_of, translate_endpoint
from tailrace.config.yandex_transfers.fields import Fields, Translation, Tree
from tailrace.config.yandex_transfers.source import KAFKA_SOURCE
from tailrace.config.yandex_transfers.targets import put_renames
from tailrace.core.errors import InvalidConfig

#: A new transfer with this label takes its value as its id, and so as its consumer group.
ID_LABEL = "tailrace-transfer-id"
ID_FIELD = f"labels[{ID_LABEL}]"
_DESCRIPTIVE = ("folder_id", "name", "description", "labels", "source_id", "target_id")


def chosen_id(transfer: Tree) -> str | None:
    chosen = transfer.get("labels", {}).get(ID_LABEL)
    if chosen is not None and not re.fullmatch(r"[a-z0-9][-_a-z0-9]{0,49}", chosen):
        raise InvalidConfig({ID_FIELD: "must be up to 50 small letters, digits, '-' and '_'"})
    return chosen


def translate_transfer(
    cloud: Cloud, transfer_id: str, transfer: Tree, source: Tree, target: Tree
) -> Translation:
    """Raises `InvalidConfig`, which names the fields of Yandex's `Transfer`."""
    if kind_of(source) != KAFKA_SOURCE:
        raise InvalidConfig({"source_id": f"is a {kind_of(source)}, not a {KAFKA_SOURCE}"})
    if kind_of(target) == KAFKA_SOURCE:
        raise InvalidConfig({"target_id": f"is a {KAFKA_SOURCE}, not a target"})
    if chosen_id(transfer) not in (None, transfer_id):
        raise InvalidConfig({ID_FIELD: "the id of a transfer cannot change"})
    made = Translation({"connector.class": "transfer", "transfer.id": transfer_id})
    for path, endpoint in (("source", source), ("target", target)):
        part = translate_endpoint(cloud, endpoint, path)
        made.keys |= part.keys
        made.sources |= part.sources
        made.notes |= part.notes
    fields = Fields(transfer, made)
    for name in _DESCRIPTIVE:
        fields.take(name)
    if fields.text("type") != "INCREMENT_ONLY":
        fields.refuse("type", "must be INCREMENT_ONLY, as the source is Kafka")
    fields.forbid("regular_snapshot.settings", "a Kafka source has no snapshots")
    fields.take("regular_snapshot")
    fields.forbid("data_objects.include_objects", "list the topics in the source endpoint")
    for runtime in (fields / "runtime.yc_runtime", fields / "replication_runtime.yc_runtime"):
        runtime.copy({"job_count": "tasks.max"})
        runtime.ignore("flavor", "tasks share the workers")
        runtime.ignore("upload_shard_params", "a Kafka source has no snapshots")
    _transformers(fields, is_renamed="table.renames" in made.keys or "table.name" in made.keys)
    fields.finish()
    return made


def _transformers(fields: Fields, *, is_renamed: bool) -> None:
    for index, transformer in enumerate(fields.take("transformation.transformers") or ()):
        kind = next(iter(transformer), "")
        path = f"transformation.transformers[{index}].{kind}".rstrip(".")
        if kind != "rename_tables":
            fields.refuse(path, "is not supported: the only transformer here is rename_tables")
        if is_renamed:
            fields.refuse(path, "tables can be renamed only once, here or in an endpoint")
        is_renamed, rules = True, transformer[kind].get("rename_tables", ())
        pairs = [(rule.get("original_name", {}), rule.get("new_name", {})) for rule in rules]
        if any("." in new.get("name", ".") for _, new in pairs):
            fields.refuse(path, "each new_name needs a name, with no dot in it")
        put_renames(fields, path, ((_dotted(old), _dotted(new)) for old, new in pairs))


def _dotted(table: Tree) -> str:
    return ".".join(filter(None, (table.get("name_space"), table.get("name"))))
