"""The flags of Google's and Yandex's commands, against a worker."""

import json
import shlex
import socket

import pytest
import yaml
from click.testing import CliRunner

from tailrace.app.cli import main
from tailrace.app.client import Client

MASK = "********"


@pytest.fixture
def tailrace(worker):
    def call(line, code=0):
        env = {"TAILRACE_URL": worker.url, "SECRET": "hunter2"}
        result = CliRunner().invoke(main, shlex.split(line), env=env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        assert "hunter2" not in result.output
        return result

    return call


@pytest.fixture
def config_of(worker):
    return lambda name: worker.request("GET", f"/connectors/{name}/config")[1]


@pytest.fixture
def closed():
    """An address that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_create_and_update_as_gcloud(tailrace, config_of, worker, probe, tmp_path):
    name, file = probe.name, tmp_path / "config"
    file.write_text(yaml.safe_dump(probe.config) + "probe.pin: hunter2\ntasks.max: 2\n")
    create = f"create {name} --config-file {file} --state stopped --task-restart-min-backoff 90s"
    assert f"  + probe.pin={MASK}\n" in tailrace(f"{create} --dry-run").stdout
    assert "not found" in tailrace(f"update {name} --config-file {file}", 1).stderr
    assert tailrace(create).stdout == f"{name}: created\n"
    assert "already exists" in tailrace(f"{create} --dry-run", 1).stderr
    assert probe.status(worker)["connector"]["state"] == "STOPPED"
    policy = {"tailrace.restart.policy": "automatic", "tailrace.restart.backoff.min.ms": "90000"}
    created = probe.config | policy | {"name": name, "probe.pin": MASK, "tasks.max": "2"}
    assert config_of(name) == created

    update = f"update {name} --configs topics=a,b,probe.drain.seconds=1 --remove tasks.max"
    diff = f"  + probe.drain.seconds=1\n  - tasks.max=2\n  - topics={probe.topic}\n  + topics=a,b\n"
    assert tailrace(f"{update} --dry-run").stdout == f"{name}: would be updated\n{diff}"
    assert config_of(name) == created
    assert tailrace(update).stdout == f"{name}: updated\n{diff}"
    assert "has no key tasks.max" in tailrace(update, 1).stderr

    tailrace(f"update {name} --config-file {file}")
    assert config_of(name) == created
    same = tailrace(f"update {name} --from-env probe.pin=SECRET -o json")
    assert json.loads(same.stdout)["result"] == "unchanged"
    tailrace(f"update --task-retry-disabled {name}")
    assert config_of(name)["tailrace.restart.policy"] == "off"


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("create a", 2, "Give --config-file or --configs"),
        ("update a", 2, "Give a flag"),
        ("create a --config-file '{name: b, pin: hunter2}'", 1, "is 'b' here, but 'a'"),
        ("create a --config-file '{pin: hunter2'", 1, "--config-file: line 1: is not YAML"),
        ("create a --configs connector.class=probe,topics=t,task.max=1", 1, "mean tasks.max?"),
        ("connector-mirrormaker create a --topics t", 2, "Give --direction"),
        ("connector-s3-sink create a --topics t --bucket-name b", 1, "--storage-endpoint: is req"),
        ("connector list --cluster-name other", 1, "--cluster-name: that of the worker is"),
        ("connector get a", 1, "Connector a not found"),
    ],
)
def test_refusals_name_the_cause(tailrace, line, code, message):
    assert message in tailrace(line, code).stderr


def test_a_mirror_as_yc(tailrace, config_of, closed):
    external = f"alias=far,bootstrap-servers={closed},{closed},security-protocol=sasl_ssl"
    tailrace(
        "connector-mirrormaker create m --direction ingress --topics 'a|b' --tasks-max 1"
        " --replication-factor 1 --this-cluster-alias near"
        " --properties sync.topic.acls.enabled:false"
        f" --external-cluster {external},sasl-username=me,sasl-password-env=SECRET"
    )
    created = config_of("m")
    assert created.items() >= {
        ("source.cluster.alias", "far"),
        ("source.cluster.bootstrap.servers", f"{closed},{closed}"),
        ("source.cluster.security.protocol", "SASL_SSL"),
        ("source.cluster.sasl.jaas.config", MASK),
        ("target.cluster.alias", "near"),
        ("sync.topic.acls.enabled", "false"),
    }
    tailrace("connector-mirrormaker update m --tasks-max 2")
    assert config_of("m") == created | {"tasks.max": "2"}
    assert tailrace("connector list").stdout == "NAME  TASKS MAX\nm     2\n"
    assert yaml.safe_load(tailrace("connector pause m").stdout)["status"] == "PAUSED"
    assert json.loads(tailrace("connector get m --format json-rest").stdout)["tasksMax"] == "2"
    moved = tailrace(
        f"connector-mirrormaker update m --external-cluster bootstrap-servers={closed}", 1
    )
    assert "--external-cluster sasl-password: must be sent again" in moved.stderr
    assert "is not an S3 sink" in tailrace("connector-s3-sink update m --topics c", 1).stderr

    external += ",sasl-username=me,sasl-password=hunter2"
    tailrace(f"connector-mirrormaker update m --direction egress --external-cluster {external}")
    turned = config_of("m")
    assert (turned["source.cluster.alias"], turned["target.cluster.alias"]) == ("near", "far")
    assert turned["target.cluster.bootstrap.servers"] == f"{closed},{closed}"
    assert "source.cluster.sasl.jaas.config" not in turned
    tailrace("connector delete m")
    assert tailrace("connector list -o json").stdout == "[]\n"


def test_an_s3_sink_as_yc(tailrace, config_of, closed):
    tailrace(
        f"connector-s3-sink create s --topics t --bucket-name bucket --storage-endpoint {closed}"
        " --access-key-id id --secret-access-key-env SECRET --file-max-records 5"
        " --properties format.output.type=jsonl,format.output.fields=key,value"
    )
    created = config_of("s")
    assert created.items() >= {
        ("aws.s3.endpoint", f"https://{closed}"),
        ("aws.s3.region", "ru-central1"),
        ("file.compression.type", "none"),
        ("format.output.fields", "key,value"),
    }
    update = "connector-s3-sink update s"
    tailrace(f"{update} --properties errors.tolerance=all")
    assert config_of("s") == created | {"errors.tolerance": "all"}
    tailrace(f"{update} --remove-properties errors.tolerance")
    assert config_of("s") == created
    refused = tailrace(f"{update} --file-compression-type gzip", 2)
    assert "--file-compression-type: cannot be changed" in refused.stderr


def test_one_sink_through_every_interface_loses_no_edit(
    tailrace, config_of, worker, shared_group, closed, monkeypatch
):
    tailrace(
        f"connector-s3-sink create s --topics t --bucket-name bucket --storage-endpoint {closed}"
        " --access-key-id id --secret-access-key-env SECRET --properties my.token=hunter2,gone=1"
    )
    created, call = config_of("s"), Client.call
    google = f"/v1/projects/p/locations/l/connectClusters/{shared_group}/connectors/s"

    def after_another_edit(client, method, *rest):
        if method == "PATCH":
            body = {"configs": {"by.google": "1"}}
            assert worker.request("PATCH", f"{google}?updateMask=configs.by.google", body)[0] == 200
        return call(client, method, *rest)

    with monkeypatch.context() as patched:
        patched.setattr(Client, "call", after_another_edit)
        tailrace("connector-s3-sink update s --properties by.Yandex=2 --remove-properties gone")
    tailrace("update s --configs by.connect=3")
    del created["gone"]
    expected = created | {"by.google": "1", "by.Yandex": "2", "by.connect": "3"}
    assert config_of("s") == worker.request("GET", google)[1]["configs"] == expected
    assert yaml.safe_load(tailrace("connector get s").stdout)["properties"]["my.token"] == MASK
    secrets = "--from-env aws.secret.access.key=SECRET,my.token=SECRET"
    assert tailrace(f"update s {secrets}").stdout == "s: unchanged\n"


def test_an_iceberg_sink_as_yc(tailrace, config_of, closed):
    tailrace(
        "connector-iceberg-sink create --evolve-schema-enabled i --topics t --control-topic control"
        f" --catalog-uri thrift://{closed} --warehouse s3a://bucket/w --storage-endpoint {closed}"
        " --access-key-id id --secret-access-key hunter2 --tables db.t --commit-interval-ms 5000"
    )
    created = config_of("i")
    assert created.items() >= {
        ("iceberg.tables", "db.t"),
        ("iceberg.tables.evolve-schema-enabled", "true"),
        ("iceberg.control.commit.interval-ms", "5000"),
    }
    tailrace("connector-iceberg-sink update i --evolve-schema-enabled=false")
    del created["iceberg.tables.evolve-schema-enabled"]
    assert config_of("i") == created
