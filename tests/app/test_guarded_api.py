"""A worker behind TLS, client certificates and two tokens, which tracks no topics."""

import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import requests

from tailrace.app.grpc_tls import grpc_credentials
from tailrace.config.environment import load_worker_settings
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig
from tailrace.testing.sandbox.server import free_port
from tests.support.certificates import issue

AUTHORITY = issue("authority")
TOKENS = {"TAILRACE_API_TOKEN": "may-write", "TAILRACE_API_READ_TOKEN": "may-read"}


def save(path, identity):
    path.write_text(identity.key_pem() + identity.certificate_pem)
    return str(path)


def https_keys(folder):
    (folder / "authority.pem").write_text(AUTHORITY.certificate_pem)
    return {
        "listeners.https.ssl.keystore.location": save(folder / "api.pem", issue("api", AUTHORITY)),
        "listeners.https.ssl.truststore.location": str(folder / "authority.pem"),
        "listeners.https.ssl.client.auth": "required",
    }


@pytest.fixture(scope="module")
def call(new_worker, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    properties = https_keys(folder) | {
        "listeners": f"http://127.0.0.1:8083,https://127.0.0.1:{port}",
        "topic.tracking.enable": False,
    }

    def send(method, path, token="may-write", signer=AUTHORITY, **more):
        with requests.Session() as session:
            session.trust_env = False
            return session.request(
                method,
                f"https://127.0.0.1:{port}{path}",
                headers={"Authorization": f"Bearer {token}"},
                verify=folder / "authority.pem",
                cert=signer and save(folder / "client.pem", issue("client", signer)),
                **more,
            )

    with new_worker(properties=properties, env=TOKENS):
        yield send


def test_https_needs_a_trusted_certificate_and_a_token(call):
    assert call("GET", "/connectors").json() == []
    assert call("GET", "/connectors", token="guess").status_code == 401
    for signer in (None, issue("stranger")):
        with pytest.raises(requests.ConnectionError):
            call("GET", "/health", signer=signer)


def test_the_read_only_token_changes_nothing_and_sees_no_record(call):
    refused = set()
    for template, operations in call("GET", "/openapi.json", "may-read").json()["paths"].items():
        for method, operation in operations.items():
            reply = call(method, re.sub(r"\{\w+\}", "0", template), "may-read")
            assert reply.status_code != 401
            if is_refused := "read-only token" in reply.text and reply.status_code == 403:
                refused.add((method, template))
            assert is_refused != operation["x-read-only"], (method, template)
            assert is_refused or method == "get", (method, template)
    assert ("get", "/connectors/{name}/dead-letters") in refused
    assert call("GET", "/connectors", "may-read").json() == []


@pytest.mark.parametrize("full", ["", "may-read"])
def test_a_read_only_token_that_would_limit_nothing_is_refused(full):
    with pytest.raises(InvalidConfig, match=r"tailrace\.api\.read\.token: needs a different"):
        load_worker_settings(TOKENS | {"TAILRACE_API_TOKEN": full})


@pytest.mark.parametrize(
    "route", ["GET /connectors/any/topics", "PUT /connectors/any/topics/reset"]
)
def test_topics_are_forbidden_without_tracking(call, route):
    error = call(*route.split()).json()
    assert (error["error_code"], "topic.tracking.enable" in error["message"]) == (403, True)


def test_a_grpc_port_gets_the_same_certificates_and_their_renewal(tmp_path):
    settings, _ = WorkerSettings.parse(https_keys(tmp_path))
    echo = {"Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("T", echo)])
    port = server.add_secure_port("127.0.0.1:0", grpc_credentials(settings))

    def answers(trusted, client):
        own = (client.key_pem().encode(), client.certificate_pem.encode()) if client else ()
        credentials = grpc.ssl_channel_credentials(trusted.certificate_pem.encode(), *own)
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.secure_channel(f"127.0.0.1:{port}", credentials, options) as channel:
            return channel.unary_unary("/T/Echo").future(b"", timeout=30).exception() is None

    server.start()
    try:
        client, successor = issue("client", AUTHORITY), issue("successor")
        assert [answers(AUTHORITY, each) for each in (client, None, successor)] == [
            True,
            False,
            False,
        ]
        save(tmp_path / "api.pem", issue("api", successor))
        assert [answers(each, client) for each in (successor, AUTHORITY)] == [True, False]
    finally:
        server.stop(None).wait()
