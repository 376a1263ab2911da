"""The keys of the catalog and the warehouse."""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator
from sqlalchemy import URL

from tailrace.config.keys import REQUIRED, AnyCase, Settings, key
from tailrace.targets.iceberg.catalogs.jdbc import POSTGRES_PROPERTIES, database_url

S3_SCHEMES = ("s3", "s3a", "s3n")
JDBC_CATALOG = "org.apache.iceberg.jdbc.JdbcCatalog"
NO_HADOOP = "Hadoop's settings are not read: use iceberg.catalog.s3.* and client.region"


def _check_warehouse(location: str) -> str:
    if not re.fullmatch(rf"({'|'.join(S3_SCHEMES)})://[\w.-]+(/[^?#;]*)?", location):
        raise ValueError("should be s3://bucket/path or s3a://bucket/path")
    return location


def _check_endpoint(url: str) -> str:
    if not re.fullmatch(r"https?://[^/@?#\s]+/?", url):
        raise ValueError("should be http://host:port or https://host:port")
    return url.rstrip("/")


class CatalogSettings(Settings):
    catalog_name: str = key("iceberg.catalog", "iceberg", "The catalog's name in its database.")
    catalog_type: Annotated[str | None, AnyCase] = key(
        "iceberg.catalog.type", None, "jdbc. Set this or catalog-impl."
    )
    catalog_impl: str | None = key("iceberg.catalog.catalog-impl", None, f"{JDBC_CATALOG}.")
    catalog_uri: str = key(
        "iceberg.catalog.uri", "", "A jdbc:sqlite: or jdbc:postgresql: URL.", secret=True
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
    warehouse: Annotated[str, AfterValidator(_check_warehouse)] = key(
        "iceberg.catalog.warehouse", REQUIRED, "Where new tables go: s3://bucket/path."
    )
    region: str | None = key(
        "iceberg.catalog.client.region",
        None,
        "The bucket's region. Default: AWS_REGION, else us-east-1.",
        formerly="iceberg.catalog.s3.region",
    )
    s3_endpoint: Annotated[str, AfterValidator(_check_endpoint)] | None = key(
        "iceberg.catalog.s3.endpoint", None, "The URL of a store other than AWS."
    )
    s3_path_style: bool | None = key(
        "iceberg.catalog.s3.path-style-access",
        None,
        "false puts the bucket in an endpoint's host name, not in the path.",
    )
    s3_access_key: str | None = key(
        "iceberg.catalog.s3.access-key-id", None, "Default: AWS's credential chain.", secret=True
    )
    s3_secret_key: str | None = key(
        "iceberg.catalog.s3.secret-access-key", None, "The access key's secret.", secret=True
    )
    s3_session_token: str | None = key(
        "iceberg.catalog.s3.session-token", None, "For temporary credentials.", secret=True
    )

    inert: ClassVar[Mapping[str, str]] = {
        "iceberg.catalog.s3.sse.type=none": "the bucket's own encryption applies",
        "iceberg.catalog.io-impl": "files are written by Tailrace's S3 client",
        **dict.fromkeys(
            ("iceberg.catalog.jdbc.useSSL", "iceberg.catalog.jdbc.verifyServerCertificate"),
            "only MySQL's driver reads it: for PostgreSQL, set jdbc.sslmode",
        ),
        "iceberg.catalog.jdbc.strict-mode": "a namespace is always created before its table",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "iceberg.hadoop.*": NO_HADOOP,
        "iceberg.hadoop-conf-dir": NO_HADOOP,
        "iceberg.catalog.encryption.*": "table encryption is not supported",
        "iceberg.catalog.table-default.*": "use iceberg.tables.auto-create-props.*",
        "iceberg.catalog.table-override.*": "use iceberg.tables.auto-create-props.*",
        "iceberg.catalog.s3.sse.*": "not supported: set the bucket's default encryption",
        "iceberg.catalog.s3.acl": "not supported: use a bucket policy",
        "iceberg.catalog.s3.write.*": "tags and storage classes are not supported",
        "iceberg.catalog.s3.access-*": "access points and access grants are not supported",
        "iceberg.catalog.s3.remote-signing-enabled": "remote signing is not supported",
        "iceberg.catalog.http-client.proxy*": "proxies are not supported",
        **dict.fromkeys(
            (
                "iceberg.catalog.client.factory",
                "iceberg.catalog.client.assume-role.*",
                "iceberg.catalog.client.credentials-provider*",
            ),
            "not supported: use s3.access-key-id, or AWS's credential chain",
        ),
    }

    def catalog_problems(self) -> dict[str, str]:
        problems = {
            f"iceberg.catalog.jdbc.{name}": "this connection property is not supported"
            for name in self.jdbc_properties.keys() - POSTGRES_PROPERTIES
        }
        if self.catalog_impl not in (None, JDBC_CATALOG):
            problems["iceberg.catalog.catalog-impl"] = f"only {JDBC_CATALOG} is supported"
        if (self.catalog_type or ("jdbc" if self.catalog_impl else "hive")) != "jdbc":
            problems["iceberg.catalog.type"] = "should be jdbc: no other catalog is supported yet"
        if bool(self.s3_access_key) != bool(self.s3_secret_key):
            problems["iceberg.catalog.s3.secret-access-key"] = "goes with s3.access-key-id"
        if not problems:
            try:
                self.database_url()
            except ValueError as error:
                problems["iceberg.catalog.uri"] = str(error)
        return problems

    def database_url(self) -> URL:
        user = {"user": self.jdbc_user} if self.jdbc_user else {}
        return database_url(self.catalog_uri, self.jdbc_properties | user)
