"""Logins, TLS and addresses of ClickHouse, YDB and YTsaurus."""

import socket

import pytest

from tailrace.core.errors import Fatal, InvalidConfig, Transient
from tailrace.core.positions import TopicPartition
from tailrace.targets.clickhouse.settings import ClickHouseSettings
from tailrace.targets.ydb.settings import YdbSettings
from tailrace.targets.ytsaurus.settings import YtsaurusSettings
from tailrace.testing.sandbox import ClickHouse, FakeYdb, FakeYtsaurus
from tests.support.certificates import issue

AUTHORITY = issue("authority")
PASSWORD = {"target.user": ClickHouse.user}
#: The server, the settings, the key of the secret, and the other keys.
LOGINS = {
    "clickhouse": (ClickHouse, ClickHouseSettings, "target.password", PASSWORD),
    "ydb": (FakeYdb, YdbSettings, "target.password", PASSWORD | {"target.database": "/local"}),
    "ytsaurus": (FakeYtsaurus, YtsaurusSettings, "target.token", {"target.path": "//home/a"}),
}


def settings_of(name, keys):
    _, settings, _, others = LOGINS[name]
    common = {"name": "a", "connector.class": "transfer", "topics": "a", "parser": "debezium"}
    return settings.parse(common | {"target": name} | others | keys)[0]


@pytest.fixture(scope="module", params=LOGINS)
def read_marks(request):
    identity = issue("server", AUTHORITY)
    kind, _, secret_key, _ = LOGINS[request.param]
    with kind(identity.key_pem() + identity.certificate_pem) as server:

        async def read(secret=server.secret, authority=AUTHORITY):
            keys = {"target.url": server.url, "target.tls.ca": authority.certificate_pem}
            settings = settings_of(request.param, keys | {secret_key: secret})
            async with settings.open_database() as database:
                return await database.marks([TopicPartition("a", 0)])

        yield read


@pytest.mark.slow
async def test_a_login_over_tls_goes_to_no_proxy_of_the_environment(read_marks, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for variable in ("https_proxy", "HTTPS_PROXY", "grpc_proxy"):
            monkeypatch.setenv(variable, "http://{}:{}".format(*proxy.getsockname()))
        assert await read_marks() == {}
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.slow
async def test_a_wrong_secret_fails_the_task_and_is_not_shown(read_marks, caplog):
    with pytest.raises(Fatal, match="login") as refusal:
        await read_marks(secret="wrong-secret")
    assert "wrong-secret" not in f"{refusal.value} {caplog.text}"


@pytest.mark.slow
async def test_a_server_of_another_authority_is_not_trusted(read_marks, monkeypatch):
    monkeypatch.setattr("tailrace.targets.ydb.database.CONNECT_SECONDS", 1)
    with pytest.raises(Transient):
        await read_marks(authority=issue("other"))


@pytest.mark.parametrize(
    ("name", "keys", "problem"),
    [
        ("clickhouse", {"target.url": "localhost:8123"}, "must be http://host:port"),
        ("clickhouse", {"target.url": "http://me:secret@localhost:8123"}, "must hold no login"),
        ("ydb", {"target.url": "grpcs://localhost:2135/?database=/a"}, "no query"),
        ("ydb", {"target.url": "grpc://localhost:2136", "target.token": "a"}, "only one of"),
        ("ydb", {"target.url": "grpc://localhost:2136", "target.path": "../a"}, "target.path"),
        (
            "ytsaurus",
            {"target.url": "http://localhost", "target.tls.ca": "a"},
            "needs a target.url",
        ),
        ("ytsaurus", {"target.url": "https://localhost", "target.tls.ca": "a"}, "no certificate"),
        ("ytsaurus", {"target.url": "http://localhost", "target.path": "//a/@b"}, "target.path"),
    ],
)
def test_a_bad_key_is_refused_with_its_cause(name, keys, problem):
    with pytest.raises(InvalidConfig, match=problem):
        settings_of(name, keys)
