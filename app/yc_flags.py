"""The flags of `yc managed-kafka`, and the fields of Yandex's connector spec that they set."""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import click

from tailrace.app.flag_values import pairs, secret
from tailrace.app.verbs import Switch
from tailrace.config.yandex import ICEBERG, MIRROR, S3, STORE, value_at


class Flag(NamedTuple):
    field: str
    help: str
    kind: type = str

    def option(self, name: str) -> click.Option:
        if self.kind is bool:
            return Switch([name], help=self.help)
        return click.Option([name], type=self.kind, help=self.help)


_TOPICS = {"--topics": Flag("topics", "Names or patterns, joined by commas.")}
_STORAGE = {
    "--storage-endpoint": Flag(f"{STORE}.endpoint", "The store's host or URL."),
    "--region": Flag(f"{STORE}.region", "Default: ru-central1."),
    "--access-key-id": Flag(f"{STORE}.access_key_id", "The key's id."),
    "--secret-access-key": Flag(f"{STORE}.secret_access_key", "The key's secret."),
}
_TABLE, _CONTROL = "tables_config.", "control_config."
FLAGS = {
    MIRROR: _TOPICS | {"--replication-factor": Flag("replication_factor", "Of new topics.", int)},
    S3: {
        **_TOPICS,
        "--file-compression-type": Flag("file_compression_type", "none, gzip, snappy or zstd."),
        "--file-max-records": Flag("file_max_records", "The most records in an object.", int),
        "--bucket-name": Flag("s3_connection.bucket_name", "The bucket to write to."),
        **_STORAGE,
    },
    ICEBERG: {
        **_TOPICS,
        "--topics-regex": Flag("topics_regex", "A pattern, in place of --topics."),
        "--control-topic": Flag("control_topic", "The topic that coordinates commits."),
        "--catalog-uri": Flag("metastore_connection.catalog_uri", "thrift://host:9083."),
        "--warehouse": Flag("metastore_connection.warehouse", "s3a://bucket/path."),
        "--tables": Flag("static_tables.tables", "The tables, joined by commas."),
        "--route-field": Flag("dynamic_tables.route_field", "The field that names the table."),
        "--default-commit-branch": Flag(_TABLE + "default_commit_branch", "Default: main."),
        "--default-id-columns": Flag(_TABLE + "default_id_columns", "The columns of a row's key."),
        "--default-partition-by": Flag(_TABLE + "default_partition_by", "For new tables."),
        "--evolve-schema-enabled": Flag(_TABLE + "evolve_schema_enabled", "Add columns.", bool),
        "--schema-force-optional": Flag(_TABLE + "schema_force_optional", "Allow nulls.", bool),
        "--schema-case-insensitive": Flag(_TABLE + "schema_case_insensitive", "Ignore case.", bool),
        "--group-id-prefix": Flag(_CONTROL + "group_id_prefix", "Of the control group."),
        "--commit-interval-ms": Flag(_CONTROL + "commit_interval_ms", "Between commits.", int),
        "--commit-timeout-ms": Flag(_CONTROL + "commit_timeout_ms", "The wait for tasks.", int),
        "--commit-threads": Flag(_CONTROL + "commit_threads", "Tables committed at once.", int),
        "--transactional-prefix": Flag(_CONTROL + "transactional_prefix", "Of transactional ids."),
        **_STORAGE,
    },
}
#: Their fields are not in Yandex's update message.
CREATE_ONLY = ("--file-compression-type", "--tables", "--route-field")
EXTERNAL_SECRETS = ("sasl-password", "ssl-truststore-certificates")
EXTERNAL_KEYS = ("bootstrap-servers", "security-protocol", "sasl-mechanism", "sasl-username")
#: By direction, the sides of this cluster and of the external one.
SIDES = {
    "egress": ("source_cluster", "target_cluster"),
    "ingress": ("target_cluster", "source_cluster"),
}


def options_of(kind: str) -> list[click.Option]:
    options = [flag.option(name) for name, flag in FLAGS[kind].items()]
    if kind != MIRROR:
        return [
            *options,
            click.Option(["--secret-access-key-file"], metavar="PATH", help="A file with it."),
            click.Option(["--secret-access-key-env"], metavar="NAME", help="A variable with it."),
        ]
    keys = ", ".join(("alias", *EXTERNAL_KEYS, *EXTERNAL_SECRETS))
    return [
        *options,
        click.Option(
            ["--direction"],
            type=click.Choice(list(SIDES), case_sensitive=False),
            help="Out of this cluster, or into it.",
        ),
        click.Option(["--this-cluster-alias"], help="This cluster's alias."),
        click.Option(
            ["--external-cluster"],
            multiple=True,
            metavar="KEY=VALUE,...",
            help=f"{keys}. The last two also with -file or -env.",
        ),
    ]


def flags_by_field(kind: str) -> dict[str, str]:
    flags = {f"{kind}.{flag.field}": name for name, flag in FLAGS[kind].items()}
    for side, key in product(SIDES["egress"], (*EXTERNAL_KEYS, *EXTERNAL_SECRETS)):
        field = f"{MIRROR}.{side}.external_cluster.{key.replace('-', '_')}"
        flags[field] = f"--external-cluster {key}"
    return flags | {"tasks_max": "--tasks-max", "properties": "--properties"}


def fields_from(
    kind: str, given: Mapping[str, Any], current: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """By dotted path, the fields to set: in a new connector, or in the `current` one."""
    values = {name: given[name[2:].replace("-", "_")] for name in FLAGS[kind]}
    for one, other in (("--topics", "--topics-regex"), ("--tables", "--route-field")):
        if None not in (values.get(one), values.get(other)):
            raise click.UsageError(f"Give {one} or {other}, not both.")
    for name in CREATE_ONLY if current else ():
        value = values.pop(name, None)
        if value and value != value_at(current or {}, f"{kind}.{FLAGS[kind][name].field}"):
            raise click.BadParameter("cannot be changed: create another connector", param_hint=name)
    if kind != MIRROR:
        ways = (given[f"secret_access_key{way}"] for way in ("", "_file", "_env"))
        values["--secret-access-key"] = secret("--secret-access-key", *ways)
    fields = {FLAGS[kind][name].field: value for name, value in values.items()}
    if kind == MIRROR:
        fields |= _cluster_fields(given, current[kind] if current else None)
    fields = {f"{kind}.{path}": value for path, value in fields.items()}
    fields["tasks_max"] = given["tasks_max"]
    return {path: value for path, value in fields.items() if value is not None}


def _external_cluster(texts: list[str]) -> dict[str, str]:
    typed = pairs("--external-cluster", texts)
    found = {name: typed.pop(name, None) for name in ("alias", *EXTERNAL_KEYS)}
    for name in EXTERNAL_SECRETS:
        found[name] = secret(name, *(typed.pop(name + way, None) for way in ("", "-file", "-env")))
    if typed:
        # It may be the end of a password that holds a comma.
        stray = "a key" if found["sasl-password"] else next(iter(typed))
        problem = f"{stray} is not one of {', '.join(found)}"
        raise click.BadParameter(problem, param_hint="--external-cluster")
    if protocol := found["security-protocol"]:
        found["security-protocol"] = protocol.upper().replace("-", "_")
    return {name.replace("-", "_"): value for name, value in found.items() if value is not None}


def _cluster_fields(given: Mapping[str, Any], mirror: Mapping[str, Any] | None) -> dict[str, Any]:
    external, alias = _external_cluster(given["external_cluster"]), given["this_cluster_alias"]
    if mirror and not (external or given["direction"] or alias is not None):
        return {}
    was = _direction_of(mirror or {})
    direction = given["direction"] or was
    if not direction:
        raise click.UsageError("Give --direction: ingress into this cluster, or egress out of it.")
    this, other = SIDES[direction]
    other_alias = external.pop("alias", None)
    if direction == was:
        fields = {f"{other}.external_cluster.{name}": value for name, value in external.items()}
        return fields | {f"{this}.alias": alias, f"{other}.alias": other_alias}
    if "bootstrap_servers" not in external:
        raise click.UsageError("Give --external-cluster in full, with bootstrap-servers.")
    if mirror and was:
        alias = alias or value_at(mirror, f"{other}.alias")
        other_alias = other_alias or value_at(mirror, f"{this}.alias")
    return {
        this: {"alias": alias or "", "this_cluster": {}},
        other: {"alias": other_alias or "", "external_cluster": external},
    }


def _direction_of(mirror: Mapping[str, Any]) -> str | None:
    for direction, (this, other) in SIDES.items():
        if "this_cluster" in mirror.get(this, {}) and "external_cluster" in mirror.get(other, {}):
            return direction
    return None
