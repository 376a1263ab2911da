"""The keys that choose a catalog, and those of the SQL and Glue catalogs."""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from sqlalchemy import URL

from tailrace.config.keys import AnyCase, key
from tailrace.targets.iceberg.catalogs.hive_settings import HiveSettings, metastore_addresses
from tailrace.targets.iceberg.catalogs.jdbc import POSTGRES_PROPERTIES, database_url
from tailrace.targets.iceberg.catalogs.rest_settings import HTTP_URL, HTTP_URL_RULE, RestSettings
from tailrace.targets.iceberg.storage_settings import (
    PROVIDER,
    S3_SCHEMES,
    Endpoint,
    StorageSettings,
)

TYPE, IMPL = "iceberg.catalog.type", "iceberg.catalog.catalog-impl"
URI, WAREHOUSE = "iceberg.catalog.uri", "iceberg.catalog.warehouse"
CLASSES = {
    "org.apache.iceberg.hive.HiveCatalog": "hive",
    "org.apache.iceberg.rest.RESTCatalog": "rest",
    "org.apache.iceberg.jdbc.JdbcCatalog": "jdbc",
    "org.apache.iceberg.aws.glue.GlueCatalog": "glue",
    "org.apache.iceberg.hadoop.HadoopCatalog": "hadoop",
    "org.apache.iceberg.nessie.NessieCatalog": "nessie",
    "org.apache.iceberg.gcp.bigquery.BigQueryMetastoreCatalog": "bigquery",
}
REFUSED = {
    "hadoop": "it has no atomic commit on S3",
    "nessie": "use type rest, with Nessie's Iceberg REST endpoint",
    "bigquery": "its tables are not on S3",
}
KINDS = [kind for kind in CLASSES.values() if kind not in REFUSED]
S3_LOCATION = re.compile(rf"({'|'.join(S3_SCHEMES)})://[\w.-]+(/[^?#;]*)?")


class CatalogSettings(StorageSettings, RestSettings, HiveSettings):
    catalog_name: str = key("iceberg.catalog", "iceberg", "A SQL catalog's name in its database.")
    catalog_type: Annotated[str | None, AnyCase] = key(
        TYPE, None, "hive, rest, jdbc or glue. Default: that of catalog-impl, else hive."
    )
    catalog_impl: str | None = key(IMPL, None, "The Java class of one of those.")
    catalog_uri: str = key(
        URI,
        "",
        "A thrift:, http:, https:, jdbc:sqlite: or jdbc:postgresql: URL.",
        secret=True,
        formerly="iceberg.hadoop.hive.metastore.uris",
    )
    warehouse: str = key(
        WAREHOUSE,
        "",
        "Where new tables go: s3://bucket/path. A REST catalog may take a name.",
        formerly="iceberg.hadoop.hive.metastore.warehouse.dir",
    )

    jdbc_user: str | None = key("iceberg.catalog.jdbc.user", None, "The database's user.")
    jdbc_properties: dict[str, str] = key(
        "iceberg.catalog.jdbc.*", {}, "password, and other connection properties."
    )
    jdbc_schema_version: Annotated[Literal["v0", "v1"], AnyCase] = key(
        "iceberg.catalog.jdbc.schema-version", "v0", "V1 upgrades a V0 catalog. Both are read."
    )
    jdbc_init: bool = key(
        "iceberg.catalog.jdbc.init-catalog-tables", True, "Create the catalog's own SQL tables."
    )

    glue_id: str | None = key(
        "iceberg.catalog.glue.id", None, "The catalog's id. Default: the caller's account."
    )
    glue_endpoint: Endpoint | None = key(
        "iceberg.catalog.glue.endpoint", None, "Default: that of client.region."
    )
    glue_skip_archive: bool = key(
        "iceberg.catalog.glue.skip-archive", True, "false keeps a table version for each commit."
    )
    glue_any_name: bool = key(
        "iceberg.catalog.glue.skip-name-validation", False, "Allow - and capitals in names."
    )

    inert: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            ("iceberg.catalog.jdbc.useSSL", "iceberg.catalog.jdbc.verifyServerCertificate"),
            "only MySQL's driver reads it: for PostgreSQL, set jdbc.sslmode",
        ),
        "iceberg.catalog.name": "Java ignores it too: a SQL catalog's name is iceberg.catalog",
        "iceberg.catalog.ref": "with Nessie's REST endpoint, the branch is in uri or prefix",
        "iceberg.catalog.jdbc.strict-mode": "a namespace is always created before its table",
        "iceberg.catalog.glue.lakeformation-enabled=false": "Lake Formation is not used",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "iceberg.catalog.encryption.*": "table encryption is not supported",
        **dict.fromkeys(
            ("iceberg.catalog.table-default.*", "iceberg.catalog.table-override.*"),
            "use iceberg.tables.auto-create-props.*",
        ),
        "iceberg.catalog.glue.*access-key*": f"give Glue's keys after {PROVIDER}.",
        "iceberg.catalog.glue.lakeformation-enabled": "use type rest, with Glue's REST endpoint",
        **dict.fromkeys(
            ("iceberg.catalog.lock-impl", "iceberg.catalog.lock.table"),
            "commits check Glue's table version, and take no lock: remove it from every writer",
        ),
    }

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        given = [name.strip() for name, value in config.items() if value.strip()]
        notes |= settings.storage_notes(given) | settings.rest_notes()
        for name in given:
            if (owner := _owner(name)) and owner != settings.catalog_kind:
                notes[name] = (
                    f"it is for a {owner} catalog, and this one is {settings.catalog_kind}"
                )
        if settings.catalog_kind == "glue" and settings.catalog_uri:
            notes[URI] = "Glue is reached at glue.endpoint, or in client.region"
        return settings, notes

    @property
    def catalog_kind(self) -> str:
        return self.catalog_type or CLASSES.get(self.catalog_impl or "", "hive")

    def name_rule(self, table: str) -> str | None:
        """The rule of this kind of catalog that a table's name breaks, if there is one."""
        kind = self.catalog_kind
        if kind in ("glue", "hive") and table.count(".") > 1:
            return f"database.table, as a {kind} catalog has no nested namespaces"
        if kind == "glue" and not (self.glue_any_name or re.fullmatch("[a-z0-9_.]+", table)):
            return "a name for Glue, in lower-case letters, digits and _"
        if kind == "hive" and not re.fullmatch(r"[\w-]{1,128}\.[\w-]{1,128}", table, re.ASCII):
            return "a name for Hive, in ASCII, with at most 128 characters in each part"
        return None

    def database_url(self) -> URL:
        user = {"user": self.jdbc_user} if self.jdbc_user else {}
        return database_url(self.catalog_uri, self.jdbc_properties | user)

    def catalog_problems(self) -> dict[str, str]:
        if problems := self._kind_problems():
            return problems
        problems = self.storage_problems() | self._warehouse_problems()
        match self.catalog_kind:
            case "hive":
                try:
                    metastore_addresses(self.catalog_uri)
                except ValueError as error:
                    problems[URI] = str(error)
            case "jdbc":
                problems |= self._jdbc_problems()
            case "rest":
                problems |= self.rest_problems()
                if not HTTP_URL.fullmatch(self.catalog_uri):
                    problems[URI] = HTTP_URL_RULE
        return problems

    def _kind_problems(self) -> dict[str, str]:
        kind, impl = self.catalog_kind, self.catalog_impl
        if impl and impl not in CLASSES:
            classes = ", ".join(name for name in CLASSES if CLASSES[name] in KINDS)
            return {IMPL: f"Java classes cannot run here: it should be one of {classes}"}
        if impl and CLASSES[impl] != kind:
            return {IMPL: f"is a {CLASSES[impl]} catalog, and type says {kind}: set only one"}
        if kind in REFUSED:
            return {IMPL if impl else TYPE: f"a {kind} catalog is not supported: {REFUSED[kind]}"}
        if kind not in KINDS:
            return {TYPE: f"should be one of {', '.join(KINDS)}"}
        if not (impl or self.catalog_type) and re.match("(?i)jdbc:|https?:", self.catalog_uri):
            return {TYPE: "is hive unless it is set: for this uri, set it to jdbc or rest"}
        return {}

    def _warehouse_problems(self) -> dict[str, str]:
        if not self.warehouse:
            return {WAREHOUSE: "is required"} if self.catalog_kind == "jdbc" else {}
        is_name = self.catalog_kind == "rest" and not re.match(r"(?i)/|file:|.*://", self.warehouse)
        if is_name or S3_LOCATION.fullmatch(self.warehouse):
            return {}
        return {WAREHOUSE: "should be s3://bucket/path or s3a://bucket/path"}

    def _jdbc_problems(self) -> dict[str, str]:
        if unknown := self.jdbc_properties.keys() - POSTGRES_PROPERTIES:
            names = (f"iceberg.catalog.jdbc.{name}" for name in unknown)
            return dict.fromkeys(names, "this connection property is not supported")
        try:
            self.database_url()
        except ValueError as error:
            return {URI: str(error)}
        return {}


def _owner(name: str) -> str | None:
    """The one kind of catalog that reads a key."""
    if RestSettings.field_for(name):
        return "rest"
    if HiveSettings.field_for(name):
        return "hive"
    match = re.match(r"iceberg\.catalog\.(jdbc|glue)\.", name)
    return match[1] if match else None
