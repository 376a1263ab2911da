import json
import subprocess
import sys

import pytest

from tailrace.agents.plan import make_plan
from tailrace.config.clients import store_files
from tailrace.config.secrets import connector_secret_keys
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig
from tailrace.targets.gcs.identity import read_identity
from tailrace.targets.objects.patience import Backoff
from tests.support.gcs import NOWHERE, gcs_config, gcs_settings

JSON = "gcs.credentials.json"


def account(**changes):
    fields = {"type": "service_account", "client_email": "a@example.invalid"}
    return json.dumps(fields | {"private_key": "hunter2\nhunter2"} | changes)


def plan(keys, worker=None):
    return make_plan(gcs_config(keys=keys), WorkerSettings.parse(worker or {})[0])


def test_aivens_keys_are_taken_or_reported():
    made = plan(
        {
            "connector.class": "io.aiven.kafka.connect.gcs.GcsSinkConnector",
            JSON: account(),
            "gcs.credentials.default": "false",
            "gcs.user.agent": "acme",
            "gcs.object.content.encoding": "gzip",
            "file.name.prefix": "raw/",
            "gcs.retry.backoff.initial.delay.ms": "500",
            "gcs.retry.backoff.max.delay.ms": "4000",
            "gcs.retry.backoff.delay.multiplier": "1.5",
            "gcs.retry.backoff.max.attempts": "4",
            "gcs.retry.backoff.total.timeout.ms": "50000",
        }
    )
    assert list(made.notes) == ["gcs.retry.backoff.total.timeout.ms"]
    assert made.settings.backoff == Backoff(0.5, 4, 3, 1.5)
    assert made.settings.codec.suffix == ""
    assert made.rules["file.name.prefix"] == "raw/"
    assert connector_secret_keys(made.config) == [JSON]


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("gcs.bucket.name", "", "is required"),
        ("gcs.bucket.name", "gs://bucket", "name alone"),
        ("gcs.bucket.name", "bucket/../other", "name alone"),
        ("gcs.endpoint", "ftp://127.0.0.1", "http or https"),
        ("gcs.endpoint", "http://me@127.0.0.1", "no user name"),
        ("gcs.endpoint", "http://127.0.0.1:port", "(?i)port"),
        ("gcs.user.agent", "a\r\nX-Other: b", "printable"),
        ("file.name.prefix", "a\nb", "control character"),
        ("file.name.prefix", "é" * 257, "512 bytes"),
        ("file.name.prefix", ".well-known/acme-challenge/", "reserves"),
        ("gcs.retry.backoff.delay.multiplier", "nan", "should"),
        ("gcs.credentials.file", "key.json", "path, json or default"),
        ("gcs.credentials.default", "true", "gcs.endpoint: is not Google's"),
        (JSON, "hunter2", "JSON object"),
        pytest.param(JSON, "[" * 100_000, "JSON object", id="deep"),
        (JSON, account(client_email=1), "lacks client_email"),
        (JSON, account(type=[]), "service_account or"),
        (JSON, account(type="external_account"), "GOOGLE_APPLICATION_CREDENTIALS"),
        (JSON, account(type="impersonated_service_account"), "GOOGLE_APPLICATION_CREDENTIALS"),
        (JSON, account(token_uri="http://127.0.0.1:2/token"), "token_uri"),
        (JSON, account(token_uri="https://googleapis.com.example.invalid"), "token_uri"),
        (JSON, account(token_uri="http://127.0.0.1:2\\@127.0.0.1:1"), "token_uri"),
        (JSON, account(token_uri="token"), "token_uri"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value, problem):
    with pytest.raises(InvalidConfig, match=problem) as caught:
        gcs_settings(keys={name: value})
    assert "hunter2" not in str(caught.value)


def test_only_one_kind_of_credentials_may_be_set():
    with pytest.raises(InvalidConfig, match="only one of") as caught:
        gcs_settings(keys={JSON: account(), "gcs.credentials.path": "key.json"})
    assert set(caught.value.problems) == {JSON, "gcs.credentials.path"}


def test_credentials_and_endpoints_are_taken_as_they_are_typed():
    as_in_properties = "\ufeff" + account().replace("\\n", "\n")
    assert read_identity(as_in_properties, None)["private_key"] == "hunter2\nhunter2"
    user = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c"}
    assert user.items() <= read_identity(json.dumps(user), None).items()
    assert gcs_settings(f"{NOWHERE}/storage/v1/").endpoint == NOWHERE
    private = gcs_settings("storage-a.p.googleapis.com", keys={"gcs.credentials.default": "TRUE"})
    assert private.endpoint == "https://storage-a.p.googleapis.com"


def test_a_key_file_must_lie_where_the_worker_allows(tmp_path):
    allowed = tmp_path / "allowed"
    allowed.mkdir()
    (allowed / "link").symlink_to(tmp_path / "key.json")
    worker = {"tailrace.store.paths": str(allowed)}
    inside = {"gcs.credentials.path": str(allowed / "key.json")}
    assert plan(inside, worker).notes == {}
    assert store_files(gcs_config(keys=inside)) == inside
    for path, keys in [("key.json", {}), ("../key.json", worker), ("link", worker)]:
        with pytest.raises(InvalidConfig, match=r"credentials\.path: .*tailrace\.store\.paths"):
            plan({"gcs.credentials.path": f"{allowed}/{path}"}, keys)


def test_googles_client_is_not_imported_to_check_a_config():
    check = "import sys, tailrace.targets.gcs.settings; print('google.auth' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "False\n"
