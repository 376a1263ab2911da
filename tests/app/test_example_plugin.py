"""examples/plugin, installed with pip and run by a real worker."""

import hmac
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.kafka import admin, create_topic, produce, read_to_end
from tests.support.s3 import read_objects
from tests.support.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
PIPELINE = {
    "value.converter": "com.acme.connect.CsvConverter",
    "value.converter.columns": "email,country",
    "transforms": "hide",
    "transforms.hide.type": "com.acme.connect.Pseudonymize$Value",
    "transforms.hide.field": "email",
    "transforms.hide.salt": "${vault:privacy:salt}",
    "transforms.hide.predicate": "german",
    "predicates": "german",
    "predicates.german.type": "FieldEquals",
    "predicates.german.field": "country",
    "predicates.german.value": "de",
    "errors.tolerance": "all",
    "errors.log.enable": "true",
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins") / "acme"
    offline = ["--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", folder, EXAMPLE]
    subprocess.run(pip, check=True)
    return folder


def hidden(salt):
    return {"email": hmac.digest(salt.encode(), b"a@b", "sha256").hex(), "country": "de"}


def test_all_six_kinds_load_by_entry_point(installed):
    page = subprocess.check_output(
        [Path(sys.executable).with_name("tailrace"), "settings"],
        env=os.environ | {"PYTHONPATH": str(installed)},
        text=True,
    )
    assert page.count("Named `com.acme.connect.") == 6
    assert "Unusable" not in page


def test_all_six_kinds_run_from_plugin_path(
    installed, new_worker, kafka, minio, bucket, unique, tmp_path
):
    topic, group, vault = unique("people"), unique("cluster"), tmp_path / "vault.json"
    create_topic(kafka.bootstrap, topic)
    produce(kafka.bootstrap, topic, [b"a@b,de", b"one cell", b"c@d,fr"])
    properties = {
        "plugin.path": f"{tmp_path}/absent,{installed.parent}",
        "config.providers": "vault",
        "config.providers.vault.class": "com.acme.connect.JsonConfigProvider",
        "config.providers.vault.param.file": vault,
        "offset.flush.interval.ms": 200,
    }
    lines = PIPELINE | {"connector.class": "LinesSink", "topics": topic}
    archive = PIPELINE | {
        "connector.class": "s3",
        "topics": topic,
        "aws.s3.bucket.name": bucket,
        "aws.s3.endpoint": minio.endpoint,
        "aws.s3.region": minio.region,
        "aws.access.key.id": minio.access_key,
        "aws.secret.access.key": "${vault:store:key}",
        "format.output.type": "jsonl",
        "format.output.envelope": "false",
        "file.compression.type": "none",
        "partitioner.class": "com.acme.connect.FieldPartitioner",
        "partitioner.field": "country",
        "transforms.hide.salt": "literal-salt",
    }

    def mount(salt):
        document = {"privacy": {"salt": salt}, "store": {"key": minio.secret_key}}
        vault.with_suffix(".new").write_text(json.dumps(document))
        vault.with_suffix(".new").replace(vault)

    def written():
        files = tmp_path.glob("out-*.jsonl")
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    def is_archived():
        objects = read_objects(minio, bucket).items()
        found = {name.partition("/")[0]: json.loads(data) for name, data in objects}
        status = worker.request("GET", "/connectors/archive/status")
        assert found == {"country=de": hidden("literal-salt"), "country=fr": french}, status

    def task():
        return worker.request("GET", "/connectors/lines/status")[1]["tasks"][0]

    french = {"email": "c@d", "country": "fr"}
    with new_worker(group, properties, {"ACME_LINES_FOLDER": str(tmp_path)}) as worker:
        listed = worker.request("GET", "/connector-plugins?connectorsOnly=false")[1]
        assert sorted(row["type"] for row in listed if row["class"].startswith("com.acme")) == [
            *("configprovider", "converter", "partitioner", "predicate", "sink", "transformation")
        ]
        code, refusal = worker.request("PUT", "/connectors/lines/config", lines)
        assert (code, "vault.json is not there" in refusal["message"]) == (400, True)

        mount("first-salt")
        code, info = worker.request("PUT", "/connectors/lines/config", lines)
        assert (code, info.get("config")) == (201, lines | {"name": "lines"})
        code, info = worker.request("PUT", "/connectors/archive/config", archive)
        assert code == 201, info
        assert info["config"]["transforms.hide.salt"] == "********"
        eventually(lambda: written() == [hidden("first-salt"), french])
        eventually(is_archived)

        vault.unlink()
        worker.request("POST", "/connectors/lines/tasks/0/restart")
        eventually(lambda: task()["state"] == "FAILED")
        assert "${vault:privacy:salt} cannot be read" in task()["trace"]
        produce(kafka.bootstrap, topic, [b"a@b,de"])
        mount("second-salt")
        eventually(lambda: written()[2:] == [hidden("second-salt")])
        eventually(lambda: task()["state"] == "RUNNING")

        public = worker.log_path.read_text() + worker.request("GET", "/metrics")[1]
    assert "absent has no effect" in public
    assert "ValueError in read_csv" in public
    assert "literal-salt" not in public
    topics = [name for name in admin(kafka.bootstrap).list_topics().topics if group in name]
    stored = [row.value() for name in topics for row in read_to_end(kafka.bootstrap, name)]
    assert "${vault:privacy:salt}" in str(stored)
    for secret in ("first-salt", "second-salt", minio.secret_key):
        assert secret not in public + str(stored)
