"""An Iceberg REST catalog: Apache Iceberg's own server code, over its JDBC catalog on SQLite."""

import hashlib
import os
import subprocess
from pathlib import Path
from typing import Any

from tailrace.testing.sandbox import conda
from tailrace.testing.sandbox.downloads import SandboxError, cached
from tailrace.testing.sandbox.java import classpath, java
from tailrace.testing.sandbox.minio import Minio
from tailrace.testing.sandbox.server import HOST, Server, write_properties

_VERSION = "1.12.0"
_JARS = (
    f"org.apache.iceberg:iceberg-core:{_VERSION}",
    f"org.apache.iceberg:iceberg-core:jar:tests:{_VERSION}",
    f"org.apache.iceberg:iceberg-aws:{_VERSION}",
    "org.eclipse.jetty:jetty-servlet:11.0.24",
    "org.slf4j:slf4j-simple:2.0.17",
)
_STORE_JARS = (
    f"org.apache.iceberg:iceberg-aws-bundle:{_VERSION}",
    "org.xerial:sqlite-jdbc:3.46.1.0",
)
_LAUNCHER = f"""
import java.util.*;
import org.apache.iceberg.rest.*;
import org.eclipse.jetty.servlet.*;

public class Launcher {{
  public static void main(String[] arguments) throws Exception {{
    var file = new Properties();
    file.load(new java.io.FileInputStream(arguments[0]));
    var settings = new HashMap<String, String>();
    file.forEach((name, value) -> settings.put((String) name, (String) value));
    var catalog = new org.apache.iceberg.jdbc.JdbcCatalog();
    catalog.initialize("sandbox", settings);
    var routes = new ServletContextHandler();
    var servlet = new RESTCatalogServlet(new RESTCatalogAdapter(catalog));
    routes.addServlet(new ServletHolder(servlet), "/*");
    var address = new java.net.InetSocketAddress("{HOST}", Integer.parseInt(arguments[1]));
    var server = new org.eclipse.jetty.server.Server(address);
    server.setHandler(routes);
    server.start();
  }}
}}
"""


def _classpath() -> str:
    jars = os.pathsep.join([classpath(*_JARS), classpath(*_STORE_JARS)])

    def build(folder: Path) -> None:
        (folder / "Launcher.java").write_text(_LAUNCHER)
        javac = conda.installed("openjdk", "17") / "bin" / "javac"
        command = [str(javac), "-proc:none", "-cp", jars, "Launcher.java"]
        built = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if built.returncode:
            raise SandboxError(built.stderr)

    digest = hashlib.sha256(_LAUNCHER.encode()).hexdigest()[:16]
    return os.pathsep.join([str(cached(f"iceberg-rest-{digest}", "a REST catalog", build)), jars])


class IcebergRest(Server):
    """Asks for no credentials, and vends none. New tables go under `warehouse`, in `store`."""

    def __init__(self, store: Minio, warehouse: str) -> None:
        super().__init__()
        self.uri = f"http://{HOST}:{self.port}"
        self.warehouse = warehouse
        self._store = store

    def _prepare(self) -> list[str | Path]:
        settings = {
            "uri": f"jdbc:sqlite:{self.folder / 'catalog.db'}",
            "clients": 1,
            "warehouse": self.warehouse,
            "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
            "client.region": self._store.region,
            "s3.endpoint": self._store.endpoint,
            "s3.path-style-access": True,
            "s3.access-key-id": self._store.access_key,
            "s3.secret-access-key": self._store.secret_key,
        }
        return [
            java(),
            *("-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
            "--enable-native-access=ALL-UNNAMED",
            f"-Djava.io.tmpdir={self.folder}",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            *("-cp", _classpath(), "Launcher"),
            write_properties(self.folder / "catalog.properties", settings),
            str(self.port),
        ]

    def _process_options(self) -> dict[str, Any]:
        return {"env": {"PATH": os.defpath, "AWS_EC2_METADATA_DISABLED": "true"}}

    def _is_ready(self) -> bool:
        return self._http("GET", "/v1/config")[0] == 200
