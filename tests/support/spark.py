"""Spark with Java's Iceberg: a reader, and a foreign writer, that shares no code with Tailrace."""

import json
import os
import secrets
import socket
from pathlib import Path

from tailrace.testing.sandbox import conda
from tailrace.testing.sandbox.java import classpath
from tailrace.testing.sandbox.server import HOST, Server

JARS = (
    "org.apache.spark:spark-sql_2.13:4.1.4",
    "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
)
POSTGRES_JAR = "org.postgresql:postgresql:42.7.4"
STORE_JARS = ("org.apache.iceberg:iceberg-aws-bundle:1.12.0", "org.xerial:sqlite-jdbc:3.46.1.0")
OPENED = (
    "java.lang",
    "java.lang.invoke",
    "java.nio",
    "java.util",
    "sun.nio.ch",
    "sun.util.calendar",
)
SETTINGS = {
    "spark.master": "local[1]",
    "spark.driver.host": HOST,
    "spark.driver.bindAddress": HOST,
    "spark.ui.enabled": "false",
    "spark.log.level": "WARN",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
}


class Spark(Server):
    """One JVM for any number of statements, on tables in this store."""

    def __init__(self, minio):
        super().__init__()
        self._minio = minio
        self._scratch = None

    def sql(self, statement):
        """The rows as Spark's JSON has them, which leaves nulls out."""
        with socket.create_connection((HOST, self.port), timeout=300) as connection:
            connection.sendall(statement.replace("\n", " ").encode() + b"\n")
            *rows, outcome = connection.makefile("rb").read().splitlines()
        assert outcome == b"OK", outcome.decode()
        return [json.loads(row) for row in rows]

    def attach(self, properties, name=None):
        """Add a catalog with these properties of Java's, and return its name in Spark."""
        name = name or f"lake_{secrets.token_hex(4)}"
        self.sql(f"SET spark.sql.catalog.{name}=org.apache.iceberg.spark.SparkCatalog")
        store = {
            "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
            "s3.endpoint": self._minio.endpoint,
            "s3.path-style-access": "true",
            "cache-enabled": "false",
        }
        for key, value in (store | properties).items():
            self.sql(f"SET `spark.sql.catalog.{name}.{key}`={value}")
        return name

    def table_at(self, metadata_location):
        """The name in Spark of the table that this file describes, whatever its catalog."""
        self._scratch = self._scratch or self.attach(
            {
                "type": "jdbc",
                "uri": f"jdbc:sqlite:{self.folder / 'scratch.db'}",
                "warehouse": "s3://unused",
            },
            "scratch",
        )
        name = f"db.t_{secrets.token_hex(4)}"
        self.sql(f"CREATE NAMESPACE IF NOT EXISTS {self._scratch}.db")
        self.sql(f"CALL {self._scratch}.system.register_table('{name}', '{metadata_location}')")
        return f"{self._scratch}.{name}"

    def read(self, metadata_location):
        return self.sql(f"SELECT * FROM {self.table_at(metadata_location)}")

    def _prepare(self):
        jars = [classpath(*JARS), classpath(*STORE_JARS), classpath(POSTGRES_JAR)]
        return [
            # Spark does not run on the sandbox's Java, which also lacks a compiler.
            conda.installed("openjdk", "17") / "lib" / "jvm" / "bin" / "java",
            *("-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xverify:none"),
            *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED),
            f"-Djava.io.tmpdir={self.folder}",
            *(f"-D{key}={value}" for key, value in SETTINGS.items()),
            *("-cp", os.pathsep.join(jars)),
            Path(__file__).with_name("SparkSql.java"),
            str(self.port),
        ]

    def _process_options(self):
        return {
            "env": {
                "PATH": os.defpath,
                "SPARK_LOCAL_IP": HOST,
                "SPARK_LOCAL_HOSTNAME": "localhost",
                "AWS_EC2_METADATA_DISABLED": "true",
                "AWS_ENDPOINT_URL": self._minio.endpoint,
                "AWS_REGION": self._minio.region,
                "AWS_ACCESS_KEY_ID": self._minio.access_key,
                "AWS_SECRET_ACCESS_KEY": self._minio.secret_key,
            }
        }

    def _is_ready(self):
        socket.create_connection((HOST, self.port), timeout=5).close()
        return True
