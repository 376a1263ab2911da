"""The Hive Metastore, on PostgreSQL or an embedded Derby database."""

import os
import socket
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from tailrace.testing.sandbox import conda
from tailrace.testing.sandbox.downloads import cached, import_extra
from tailrace.testing.sandbox.minio import Minio
from tailrace.testing.sandbox.postgres import Postgres
from tailrace.testing.sandbox.server import HOST, Server

_PACKAGE = "org.apache.hadoop.hive.metastore"
#: For each version, its artifact and the version of its database schema.
_RELEASES = {
    "3.1.3": ("hive-standalone-metastore", "3.1.0"),
    "4.0.1": ("hive-standalone-metastore-server", "4.0.0"),
}
_AWS_MODULES = """
    annotations apache-client arns auth aws-core aws-query-protocol aws-xml-protocol checksums
    checksums-spi crt-core endpoints-spi http-auth http-auth-aws http-auth-spi http-client-spi
    identity-spi json-utils metrics-spi profiles protocol-core regions retries retries-spi s3
    s3-transfer-manager sdk-core third-party-jackson-core utils
"""
#: Taken without their dependencies, which come to more than 600 MB.
_JARS = (
    *(f"org.apache.hadoop:hadoop-{part}:3.4.1" for part in ("client-api", "client-runtime")),
    *(f"org.apache.hadoop:hadoop-{part}:3.4.1" for part in ("hdfs", "aws")),
    *(f"org.apache.derby:{part}:10.14.2.0" for part in ("derby", "derbytools")),
    "commons-cli:commons-cli:1.5.0",
    "commons-io:commons-io:2.16.1",
    "commons-collections:commons-collections:3.2.2",
    "javax.servlet:javax.servlet-api:3.1.0",
    "com.google.code.gson:gson:2.10.1",
    "commons-codec:commons-codec:1.17.1",
    "commons-logging:commons-logging:1.2",
    "org.apache.httpcomponents:httpclient:4.5.14",
    "org.apache.httpcomponents:httpcore:4.4.16",
    "org.reactivestreams:reactive-streams:1.0.4",
    "org.slf4j:slf4j-api:1.7.36",
    *(f"software.amazon.awssdk:{module}:2.29.52" for module in _AWS_MODULES.split()),
)

# The main class of 3.1 listens on every interface. This is its handler and server, on loopback.
_LAUNCHER = f"""
import {_PACKAGE}.*;
import {_PACKAGE}.security.TUGIContainingTransport;
import org.apache.thrift.server.TThreadPoolServer;

class Launcher {{
  public static void main(String[] port) throws Exception {{
    var settings = {_PACKAGE}.conf.MetastoreConf.newMetastoreConf();
    var handler = new HiveMetaStore.HMSHandler("sandbox", settings, false);
    var calls = new TUGIBasedProcessor<>(RetryingHMSHandler.getProxy(settings, handler, false));
    var address = new java.net.InetSocketAddress("{HOST}", Integer.parseInt(port[0]));
    var listener = new org.apache.thrift.transport.TServerSocket(address);
    var options = new TThreadPoolServer.Args(listener);
    options.processor(calls).transportFactory(new TUGIContainingTransport.Factory());
    new TThreadPoolServer(options).serve();
  }}
}}
"""


def _download(folder: Path, coordinate: str, **kind: str) -> Path:
    group, name, version = coordinate.split(":")
    context = import_extra("jgo.maven").MavenContext(repo_cache=folder)
    return Path(context.project(group, name).at_version(version).artifact(**kind).resolve())


def _release(version: str) -> Path:
    def unpack(folder: Path) -> None:
        coordinate = f"org.apache.hive:{_RELEASES[version][0]}:{version}"
        archive = _download(folder, coordinate, classifier="bin", packaging="tar.gz")
        with tarfile.open(archive) as files:
            for member in files:
                if member.name.endswith((".jar", ".sql")) and "/derby-" not in member.name:
                    content = files.extractfile(member)
                    assert content
                    (folder / Path(member.name).name).write_bytes(content.read())
        archive.unlink()

    return cached(f"hive-metastore-{version}", f"the Hive Metastore {version}", unpack)


def lone_jars(name: str, what: str, coordinates: Sequence[str]) -> list[str]:
    """The paths of these jars, without their dependencies. A changed list needs a new `name`."""

    def download(folder: Path) -> None:
        for coordinate in coordinates:
            _download(folder, coordinate)

    return sorted(map(str, cached(name, what, download).rglob("*.jar")))


class HiveMetastore(Server):
    """Reaches `s3a://` locations in `store`. No housekeeper runs, so no lock ever expires.

    4.0.1 needs `postgres` for its compare-and-swap, which fails on Derby.
    """

    def __init__(
        self, store: Minio, version: str = "4.0.1", postgres: Postgres | None = None
    ) -> None:
        super().__init__()
        self.version = version
        self.uri = f"thrift://{HOST}:{self.port}"
        self._store = store
        self._postgres = postgres

    def _prepare(self) -> list[str | Path]:
        release = _release(self.version)
        libraries = lone_jars("hive-libraries-2", "Hadoop, Derby and an S3 client", _JARS)
        java: list[str | Path] = [
            # Hadoop does not run on Java 24 or later.
            conda.installed("openjdk", "17") / "bin" / "java",
            *("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
            f"-Djava.io.tmpdir={self.folder}",
            "-Dderby.system.durability=test",
            *("-cp", os.pathsep.join([str(self.folder), *libraries, str(release / "*")])),
        ]
        schema = release / f"hive-schema-{_RELEASES[self.version][1]}"
        if self._postgres:
            database = self._in_postgres(self._postgres, Path(f"{schema}.postgres.sql"))
        else:
            database = self._in_derby(java, Path(f"{schema}.derby.sql"))
        self._write_site(
            "metastore-site.xml",
            {
                **{f"javax.jdo.option.Connection{key}": text for key, text in database.items()},
                "metastore.hmshandler.retry.interval": "100ms",
                "metastore.warehouse.dir": (self.folder / "warehouse").as_uri(),
                "datanucleus.connectionPool.maxPoolSize": "4",
                "metastore.thrift.bind.host": HOST,
                "metastore.expression.proxy": f"{_PACKAGE}.DefaultPartitionExpressionProxy",
                "metastore.task.threads.always": f"{_PACKAGE}.events.EventCleanerTask",
            },
        )
        self._write_site(
            "core-site.xml",
            {
                "fs.s3a.endpoint": self._store.endpoint,
                "fs.s3a.endpoint.region": self._store.region,
                "fs.s3a.path.style.access": "true",
                "fs.s3a.access.key": self._store.access_key,
                "fs.s3a.secret.key": self._store.secret_key,
                "fs.s3a.aws.credentials.provider": (
                    "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"
                ),
            },
        )
        if self.version.startswith("4."):
            return [*java, f"{_PACKAGE}.HiveMetaStore", "-p", str(self.port)]
        launcher = self.folder / "Launcher.java"
        launcher.write_text(_LAUNCHER)
        return [*java, launcher, str(self.port)]

    def _in_derby(self, java: list[str | Path], schema: Path) -> dict[str, str]:
        url = f"jdbc:derby:{self.folder / 'database'}"
        if not (self.folder / "database").exists():
            self._run(
                [*java, f"-Dij.database={url};create=true", "org.apache.derby.tools.ij", schema]
            )
        return {"URL": url}

    def _in_postgres(self, server: Postgres, schema: Path) -> dict[str, str]:
        import psycopg

        name = f"hive_{self.port}"
        address = f"{server.host}:{server.port}"
        url = f"postgresql://{server.user}:{server.password}@{address}"
        with suppress(psycopg.errors.DuplicateDatabase):
            with psycopg.connect(f"{url}/{server.database}", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            with psycopg.connect(f"{url}/{name}") as connection:
                connection.execute(schema.read_bytes())
        return {
            "URL": f"jdbc:postgresql://{address}/{name}",
            "DriverName": "org.postgresql.Driver",
            "UserName": server.user,
            "Password": server.password,
        }

    def _write_site(self, name: str, values: dict[str, str]) -> None:
        properties = "".join(
            f"<property><name>{key}</name><value>{escape(value)}</value></property>"
            for key, value in values.items()
        )
        (self.folder / name).write_text(f"<configuration>{properties}</configuration>")

    def _process_options(self) -> dict[str, Any]:
        return {"env": {"PATH": os.defpath, "AWS_EC2_METADATA_DISABLED": "true"}}

    def _is_ready(self) -> bool:
        socket.create_connection((HOST, self.port), timeout=5).close()
        return True
