"""Tasks, and the worker itself, follow what config providers give."""

import json
import secrets
import socket
import ssl
from itertools import count

import pytest

from tailrace.testing.sandbox import Minio
from tailrace.testing.sandbox.server import free_port
from tests.app.test_logs import call, logs, said
from tests.delivery.jobs import S3
from tests.delivery.source import Source
from tests.support.certificates import issue
from tests.support.probe import Probe
from tests.support.s3 import s3_client
from tests.support.waiting import eventually

PROVIDERS = {
    "config.providers": "file,dir",
    "config.providers.file.class": "file",
    "config.providers.dir.class": "directory",
}


class Mount:
    """A folder that changes as Kubernetes changes a secret: by swapping the link `..data`."""

    def __init__(self, folder, **files):
        self.folder, self._files, self._versions = folder, {}, count()
        self.swap(**files)
        for name in files:
            (folder / name).symlink_to(f"..data/{name}")

    def swap(self, **files):
        self._files |= files
        version = self.folder / f"..{next(self._versions)}"
        version.mkdir()
        for name, text in self._files.items():
            (version / name).write_text(text)
        (self.folder / "..new").symlink_to(version.name)
        (self.folder / "..new").replace(self.folder / "..data")

    def reference(self, name):
        return f"${{dir:{self.folder}:{name}}}"


def served_certificate(port):
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(("127.0.0.1", port)) as raw, context.wrap_socket(raw) as tls:
        return ssl.DER_cert_to_PEM_cert(tls.getpeercert(binary_form=True))


def states(worker, probe):
    return [task["state"] for task in call(worker, "GET", f"{probe.path}/status").json()["tasks"]]


def test_each_kind_of_task_and_the_worker_follow_a_rotation(new_worker, probe, tmp_path_factory):
    """The cases share their waits."""
    old, new, port = issue("old"), issue("new"), free_port()
    own = Mount(
        tmp_path_factory.mktemp("own"),
        token="may-write",
        key=old.key_pem(),
        chain=old.certificate_pem,
    )
    properties = PROVIDERS | {
        "tailrace.api.token": own.reference("token"),
        "listeners": f"http://127.0.0.1:8083,https://127.0.0.1:{port}",
        "listeners.https.ssl.keystore.key": own.reference("key"),
        "listeners.https.ssl.keystore.certificate.chain": own.reference("chain"),
    }
    kinds = ("running", "failed", "retrying", "fixed", "spoilt", "blank", "missing")
    probes = {kind: Probe(kind, probe.topic, tmp_path_factory.mktemp(kind)) for kind in kinds}
    shared = Mount(tmp_path_factory.mktemp("shared"), pin="old-pin")
    files = {kind: tmp_path_factory.mktemp("files") / "a.properties" for kind in kinds[4:]}
    with new_worker(properties=properties) as worker:
        for kind, each in probes.items():
            config = each.config | {"probe.pin": shared.reference("pin")}
            if file := files.get(kind):
                file.write_text("pin=old-pin\nseconds=0\n")
                config["probe.pin"] = f"${{file:{file}:pin}}"
                config["probe.drain.seconds"] = f"${{file:{file}:seconds}}"
            config["config.action.reload"] = "none" if kind == "fixed" else "restart"
            assert call(worker, "PUT", f"{each.path}/config", config).status_code == 201
        eventually(lambda: all(each.is_working() for each in probes.values()))
        probes["failed"].set_fault("fatal")
        probes["retrying"].set_fault("transient")
        eventually(lambda: states(worker, probes["failed"]) == ["FAILED"])
        probes["failed"].set_fault(None)
        eventually(lambda: bool(said(worker, probes["retrying"], "pin ${dir")))

        files["spoilt"].write_text("pin=new-pin\nseconds=x")
        files["blank"].write_text("seconds=0\npin=")
        files["missing"].unlink()
        own.swap(token="", key=new.key_pem())
        shared.swap(pin="new-pin")
        for kind in kinds[:3]:
            eventually(lambda kind=kind: len(said(worker, probes[kind], "task 0 starts")) == 3)
        eventually(lambda: states(worker, probes["failed"]) == ["RUNNING"])
        eventually(lambda: probes["running"].events() == ["start", "drained", "end", "start"])
        for kind in files:
            eventually(lambda kind=kind: bool(said(worker, probes[kind], "keeps its old values")))
        assert [probes[kind].events() for kind in kinds[3:]] == [["start"]] * 4
        eventually(lambda: "keeps its old settings" in worker.log_path.read_text())
        assert call(worker, "GET", "/connectors", token="").status_code == 401
        assert served_certificate(port) == old.certificate_pem

        probes["running"].set_fault("fatal")
        eventually(lambda: states(worker, probes["running"]) == ["FAILED"])
        assert "-pin" not in json.dumps([logs(worker, each) for each in probes.values()])
        files["missing"].write_bytes(b"\xef\xbb\xbfpin = new-pin\r\nseconds = 0\r\n")
        own.swap(token="next-token", chain=new.certificate_pem)
        eventually(lambda: call(worker, "GET", "/connectors", token="next-token").ok)
        assert call(worker, "GET", "/connectors").status_code == 401
        assert served_certificate(port) == new.certificate_pem
        eventually(lambda: probes["missing"].events().count("start") == 2)
        text = worker.log_path.read_text()
        assert not [each for each in ("old-pin", "new-pin", "next-token") if each in text]


@pytest.mark.slow
def test_a_task_that_failed_on_a_worker_that_has_gone_follows_too(new_worker, probe, tmp_path):
    mount = Mount(tmp_path, pin="old-pin")
    with new_worker(properties=PROVIDERS) as worker:
        probe.put(worker, {"probe.pin": mount.reference("pin")})
        probe.set_fault("fatal")
        eventually(lambda: probe.states(worker) == ["FAILED"])
        probe.set_fault(None)
        worker.stop()
        worker.start()
        assert probe.states(worker) == ["FAILED"]

        def runs_after_a_rotation():
            mount.swap(pin=secrets.token_hex(8))
            return eventually(lambda: probe.states(worker) == ["RUNNING"], timeout=10)

        eventually(runs_after_a_rotation)


@pytest.mark.slow
def test_nothing_is_lost_or_doubled_when_the_stores_keys_rotate(
    kafka, new_worker, unique, tmp_path
):
    source, file = Source(kafka.bootstrap, unique("source")), tmp_path / "s3.properties"
    source.add_topic(source.topic, 2)
    with Minio() as store, new_worker(properties=PROVIDERS) as worker:
        job, keys = S3(source, lambda _: store), [store.secret_key, secrets.token_hex(16)]
        file.write_text(f"secret={keys[0]}\n")
        config = {"topics": source.topic, "aws.secret.access.key": f"${{file:{file}:secret}}"}
        assert worker.request("PUT", "/connectors/a/config", job.config | config)[0] == 201

        def arrived():
            values = job.read()[0]
            return sorted((each["topic"], each["partition"], each["sequence"]) for each in values)

        def trace():
            return worker.request("GET", "/connectors/a/status")[1]["tasks"][0].get("trace", "")

        with source.flowing():
            eventually(lambda: bool(arrived()))
            store.stop()
            store.secret_key = keys[1]
            store.start()
            s3_client.cache_clear()
            eventually(lambda: "SignatureDoesNotMatch" in trace())
            file.write_text(f"secret={keys[1]}\n")
            eventually(lambda: not trace())
        eventually(lambda: arrived() == sorted(source.records()))
        assert not [key for key in keys if key in worker.log_path.read_text()]
