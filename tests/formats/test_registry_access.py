"""Reaching a Schema Registry: settings, credentials, TLS and faults."""

import asyncio
import base64
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tailrace.config.secrets import masked, secret_keys
from tailrace.config.tls import server_context
from tailrace.core.errors import InvalidConfig, Transient
from tailrace.formats.registry import connection
from tailrace.formats.registry.settings import RegistrySettings
from tests.support.registry import register
from tests.support.registry_gateway import answering, gateway_to, requiring

PASSWORD = "hunter2:/@é"
BASIC = f"Basic {base64.b64encode(f'ann:{PASSWORD}'.encode()).decode()}"
USER_INFO = {
    "basic.auth.credentials.source": "USER_INFO",
    "basic.auth.user.info": f"ann:{PASSWORD}",
}
OAUTH = {
    "bearer.auth.credentials.source": "OAUTHBEARER",
    "bearer.auth.client.id": "ann",
    "bearer.auth.client.secret": PASSWORD,
}


def parse(url, config):
    return RegistrySettings.parse({"schema.registry.url": url, "max.retries": "0", **config})


@pytest.fixture
async def gateway(registry):
    async with gateway_to(registry.url) as gateway:
        yield gateway


@pytest.fixture
def fetch(registry, unique):
    """Gets a new schema, and says whether it is the right one."""

    async def fetch(url, config=None):
        subject, (settings, _) = unique("s"), parse(url, config or {})
        number = register(registry.url, subject, {"title": subject})
        return subject in (await settings.schemas.fetch([number]))[number].answer.text

    return fetch


@pytest.mark.parametrize(
    "config",
    [
        USER_INFO,
        {f"schema.registry.{name}": value for name, value in USER_INFO.items()},
        {
            "basic.auth.credentials.source": "SASL_INHERIT",
            "sasl.jaas.config": f'LoginModule required username="ann" password="{PASSWORD}";',
        },
        {"request.header.Authorization": BASIC},
    ],
)
async def test_basic_credentials_are_sent_and_never_shown(gateway, fetch, config):
    gateway.intercept = requiring({"Authorization": BASIC})
    assert await fetch(gateway.url, config)

    gateway.intercept = requiring({"Authorization": "other"})
    with pytest.raises(Transient, match=r"401.*credentials") as refused:
        await fetch(gateway.url, config)
    shown = f"{refused.value} {masked(config, secret_keys(RegistrySettings, config))}"
    assert "hunter2" not in shown and BASIC[6:] not in shown


async def test_each_url_has_its_own_credentials_and_the_next_takes_over(registry, gateway, fetch):
    async with gateway_to(registry.url) as failing:
        failing.intercept, gateway.intercept = answering(503), requiring({"Authorization": BASIC})
        urls = f"{failing.url} , {gateway.url.replace('//', '//ann:hunter2:%2F%40%C3%A9@')}/"
        assert await fetch(urls)
        assert [request.headers.get("Authorization") for request in failing.requests] == [None]

    gateway.intercept = answering(500)
    with pytest.raises(Transient, match="cannot be reached") as down:
        await fetch(urls)
    assert "answered 500" in str(down.value) and "hunter2" not in str(down.value)


async def test_a_static_token_goes_with_its_cluster_and_pool(gateway, fetch):
    expected = {"target-sr-cluster": "lsrc-1", "Confluent-Identity-Pool-Id": "pool-1"}
    gateway.intercept = requiring(expected | {"Authorization": "Bearer abc"})
    config = {"bearer.auth.logical.cluster": "lsrc-1", "bearer.auth.identity.pool.id": "pool-1"}
    assert await fetch(gateway.url, config | {"bearer.auth.token": "abc"})


async def test_an_oauth_token_is_kept_until_it_is_refused(registry, gateway, fetch):
    async def issue(request):
        form = {"grant_type": "client_credentials", "scope": "read"}
        if request.headers["Authorization"] != BASIC or dict(await request.post()) != form:
            return web.json_response({"error": "invalid_client"}, status=401)
        return web.json_response({"access_token": f"t{len(issuer.requests)}", "expires_in": 600})

    async with gateway_to(registry.url) as issuer:
        issuer.intercept = issue
        config = OAUTH | {
            "bearer.auth.issuer.endpoint.url": issuer.url,
            "bearer.auth.scope": "read",
        }
        gateway.intercept = requiring({"Authorization": "Bearer t1"})
        assert await fetch(gateway.url, config) and await fetch(gateway.url, config)

        gateway.intercept = requiring({"Authorization": "Bearer t2"})
        with pytest.raises(Transient, match="401"):
            await fetch(gateway.url, config)
        assert await fetch(gateway.url, config)

        with pytest.raises(Transient, match="invalid_client"):
            await fetch(gateway.url, config | {"bearer.auth.client.secret": "wrong"})


def self_signed(name):
    """PEM texts of a certificate for 127.0.0.1, and of its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject, now = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.now(UTC)
    day = timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM).decode(), private.decode()


@pytest.mark.parametrize("mutual", [False, True])
async def test_tls(registry, fetch, tmp_path, mutual):
    (certificate, key), (our_certificate, our_key) = self_signed("registry"), self_signed("sink")
    listener = {
        "ssl.keystore.key": key,
        "ssl.keystore.certificate.chain": certificate,
        "ssl.truststore.certificates": our_certificate,
        "ssl.client.auth": "required" if mutual else "none",
    }
    (tmp_path / "trust.pem").write_text(certificate)
    trust = {"schema.registry.ssl.truststore.location": str(tmp_path / "trust.pem")}
    identity = {
        "schema.registry.ssl.keystore.key": our_key,
        "schema.registry.ssl.keystore.certificate.chain": our_certificate,
    }
    assert "schema.registry.ssl.keystore.key" in secret_keys(RegistrySettings, identity)

    async with gateway_to(registry.url, server_context(listener)) as gateway:
        config = trust | identity if mutual else trust
        assert await fetch(gateway.url, config)
        with pytest.raises(Transient, match="certificate"):
            await fetch(gateway.url, trust if mutual else {})

        by_name = gateway.url.replace("127.0.0.1", "localhost")
        with pytest.raises(Transient, match="mismatch"):
            await fetch(by_name, config)
        unchecked = {"schema.registry.ssl.endpoint.identification.algorithm": ""}
        assert await fetch(by_name, config | unchecked)


async def never(_request):
    await asyncio.Event().wait()


async def dripping(request):
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(b" ")
        await asyncio.sleep(0.02)


def sending(data):
    async def intercept(request):
        request.transport.write(data)
        request.transport.close()
        await never(request)

    return intercept


@pytest.mark.parametrize(
    ("intercept", "cause"),
    [
        (answering(500, {"error_code": 50001}), r"500 \(error code 50001\)"),
        (answering(503, {"error_code": 40403}), "503"),
        (answering(429), "overloaded"),
        (answering(403, {"error_code": 40301}), "rights"),
        (answering(404, "<html>Not Found</html>"), "check the URL"),
        (answering(404, {"error_code": 404, "message": "HTTP 404 Not Found"}), "check the URL"),
        (answering(200, "<html>Sign in</html>"), "not as a Schema Registry"),
        (answering(200, {"schema": None}), "not as a Schema Registry"),
        (answering(200, "[" * 5000), "not as a Schema Registry"),
        (answering(200, " " * (connection.MAX_ANSWER_BYTES + 1)), "more than 8 MiB"),
        (never, "in time"),
        (dripping, "in time"),
        (sending(b""), "hung up"),
        (sending(b"garbage\r\n\r\n"), "not HTTP"),
        (sending(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"), "cut short"),
    ],
)
async def test_only_the_registrys_own_answer_counts(gateway, fetch, intercept, cause):
    gateway.intercept = intercept
    quick = {"http.connect.timeout.ms": "150", "http.read.timeout.ms": "150"}
    with pytest.raises(Transient, match=cause):
        await fetch(gateway.url, quick if cause == "in time" else {})


async def test_a_wrong_path_is_no_missing_schema(registry, fetch):
    with pytest.raises(Transient, match="check the URL"):
        await fetch(f"{registry.url}/wrong")


async def test_a_passing_fault_is_retried(gateway, fetch):
    async def busy_twice(_request):
        return web.Response(status=429) if len(gateway.requests) <= 2 else None

    gateway.intercept = busy_twice
    assert await fetch(gateway.url, {"max.retries": "2", "retries.wait.ms": "1"})


async def test_credentials_follow_no_redirect(registry, gateway, fetch):
    async with gateway_to(registry.url) as elsewhere:
        gateway.intercept = answering(307, headers={"Location": elsewhere.url})
        with pytest.raises(Transient, match="redirects"):
            await fetch(gateway.url, USER_INFO)
        assert not elsewhere.requests


async def test_requests_go_through_the_proxy(registry, gateway, fetch):
    proxy = {"proxy.host": "127.0.0.1", "proxy.port": gateway.url.rpartition(":")[2]}
    assert await fetch(registry.url, proxy)
    assert gateway.requests


@pytest.mark.parametrize(
    ("config", "blamed"),
    [
        ({"schema.registry.url": ""}, "schema.registry.url"),
        ({"schema.registry.url": "mock://scope"}, "schema.registry.url"),
        ({"schema.registry.url": "http://ann:hunter2/x@127.0.0.1"}, "schema.registry.url"),
        ({"schema.registry.url": "http://ann:12/hunter2@127.0.0.1"}, "schema.registry.url"),
        (USER_INFO | {"basic.auth.user.info": "hunter2"}, "basic.auth.user.info"),
        (USER_INFO | {"bearer.auth.token": "hunter2"}, "bearer.auth.credentials.source"),
        ({"basic.auth.credentials.source": "SASL_INHERIT"}, "sasl.jaas.config"),
        ({"bearer.auth.credentials.source": "CUSTOM"}, "bearer.auth.credentials.source"),
        (OAUTH, "bearer.auth.issuer.endpoint.url"),
        ({"bearer.auth.token": "hunter2\r\nX: y"}, "bearer.auth.token"),
        ({"request.header.a b": "hunter2"}, "request.header.a b"),
        ({"proxy.host": "127.0.0.1"}, "proxy.host"),
        ({"proxy.host": "ann:hunter2@127.0.0.1", "proxy.port": "1"}, "proxy.host"),
        ({"use.latest.version": "true"}, "use.latest.version"),
        ({"rule.executors": "encrypt"}, "rule.executors"),
        ({"context.name.strategy": "com.example.Mine"}, "context.name.strategy"),
        ({"schema.registry.ssl.keystore.key": "hunter2"}, "schema.registry.ssl.keystore.key"),
        ({"schema.registry.ssl.keystore.locatio": "x"}, "schema.registry.ssl.keystore.locatio"),
    ],
)
def test_refused_settings(config, blamed):
    with pytest.raises(InvalidConfig) as refused:
        parse("http://127.0.0.1", config)
    assert list(refused.value.problems) == [blamed]
    assert "hunter2" not in str(refused.value)


def test_keys_for_writing_are_reported_as_without_effect():
    config = {
        "auto.register.schemas": "false",
        "use.latest.version": "False",
        "value.subject.name.strategy": "io.confluent.kafka.serializers.subject.RecordNameStrategy",
        "context.name.strategy": "io.confluent.kafka.serializers.context.NullContextNameStrategy",
        "schema.registry.ssl.provider": "SunJSSE",
    }
    _, notes = parse("http://127.0.0.1", config)
    assert notes.keys() == config.keys() and "unknown key" not in notes.values()
