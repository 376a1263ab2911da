import base64
import hashlib
import hmac
import secrets
import threading
import time
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC

from tailrace.config.tls import server_context
from tailrace.core.errors import Fatal, Transient
from tailrace.targets.iceberg import aws, leases, tables
from tailrace.targets.iceberg.catalogs import rest_client
from tailrace.targets.iceberg.storage_settings import Keys
from tests.support.catalogs import new_table, opened, stamp, store_keys
from tests.support.certificates import issue
from tests.support.iceberg_local import SCHEMA
from tests.support.iceberg_sink import DYNAMIC, P0, Lake
from tests.support.rest_gateway import Gateway, error

WRONG_KEYS = {"s3.access-key-id": "WRONG", "s3.secret-access-key": "wrong"}


@pytest.fixture
def gateway(iceberg_rest):
    with Gateway(iceberg_rest.port) as gateway:
        yield gateway


@pytest.fixture
def connect(gateway, minio):
    return lambda keys={}: opened({"type": "rest", "uri": gateway.uri, **store_keys(minio), **keys})


@pytest.fixture
def clock(monkeypatch):
    """That of leases, which stands until a test moves it."""
    clock = SimpleNamespace(now=time.time(), time=lambda: clock.now)
    monkeypatch.setattr(leases, "time", clock)
    return clock


def test_prefix_warehouse_headers_nested_namespaces_and_table_defaults(gateway, connect):
    def amend(request, answer):
        if "/v1/config" in request.target:
            answer["defaults"] |= {"table-default.owner": "ann", "table-default.tier": "cold"}
            answer["overrides"]["prefix"] = "main%7Clake"

    gateway.amend, gateway.prefix = amend, "main%7Clake/"
    keys = {"warehouse": "my lake&x=1", "prefix": "own", "header.Realm": "one", "token": "t0ken"}
    catalog, outer = connect(keys), f"n{secrets.token_hex(4)}"
    name = new_table(catalog, f"{outer}.größe", tier="hot")
    table = stamp(catalog, stamp(catalog, catalog.find(name), "a"), "b")
    assert table.properties.items() >= {("owner", "ann"), ("tier", "hot")}
    assert len(table.metadata.snapshots) == 1
    assert name in catalog.table_names()

    config, *others = gateway.requests
    assert parse_qs(urlsplit(config.target).query) == {"warehouse": ["my lake&x=1"]}
    assert all(each.target.startswith("/v1/main%7Clake/namespaces") for each in others)
    assert any(each.target.endswith("/tables/t?snapshots=refs") for each in others)
    sent = {(each.headers["Realm"], each.headers["Authorization"]) for each in gateway.requests}
    assert sent == {("one", "Bearer t0ken")}


def test_a_listing_follows_pages(gateway, connect):
    def page(request):
        token = parse_qs(urlsplit(request.target).query).get("pageToken", ["a"])[0]
        following = {"a": "b+/=", "b+/=": None}[token]
        return 200, {"identifiers": [{"name": token[0]}], "next-page-token": following}

    catalog, gateway.intercept = connect(), page
    assert catalog.names_under(["db"]) == {"db.a", "db.b"}


def test_tokens_are_renewed_before_they_expire_and_when_refused(gateway, connect, clock):
    issued, valid, is_up = [], set(), True

    def guard(request):
        if request.target == "/v1/oauth/tokens":
            if not is_up:
                return 503, b""
            if parse_qs(request.body.decode()) != {
                "grant_type": ["client_credentials"],
                "client_id": ["me"],
                "client_secret": ["hunter2:&="],
                "scope": ["PRINCIPAL_ROLE:ALL"],
            }:
                return 401, {"error": "invalid_client", "error_description": request.body.decode()}
            issued.append(secrets.token_hex())
            valid.add(f"Bearer {issued[-1]}")
            return 200, {"access_token": issued[-1], "expires_in": 300}
        return None if request.headers["Authorization"] in valid else error(401, "expired")

    gateway.intercept = guard
    catalog = connect({"credential": "me:hunter2:&=", "scope": "PRINCIPAL_ROLE:ALL"})
    table = catalog.find(name := new_table(catalog))
    assert len(issued) == 1
    clock.now += 250
    assert catalog.find(name) and len(issued) == 2
    valid.clear()
    assert stamp(catalog, table, "a").properties["mark"] == "a" and len(issued) == 3

    is_up = False
    clock.now += 250
    assert catalog.find(name)
    clock.now += 51
    with pytest.raises(Transient, match="get a token for the catalog: HTTP 503"):
        catalog.find(name)
    is_up = True
    with pytest.raises(Transient, match=r"HTTP 401 invalid_client$"):
        connect({"credential": "me:hunter2"})


def test_the_catalogs_headers_do_not_go_to_another_token_server(gateway, connect, iceberg_rest):
    with Gateway(iceberg_rest.port) as issuer:
        issuer.intercept = lambda _: (200, {"access_token": "t0ken"})
        keys = {"credential": "secret", "header.X-Api-Key": "hunter2"}
        connect(keys | {"oauth2-server-uri": f"{issuer.uri}/token?p=1"})
    [asked], [sent] = issuer.requests, gateway.requests
    assert (asked.target, asked.headers["X-Api-Key"]) == ("/token?p=1", None)
    assert sent.headers["Authorization"] == "Bearer t0ken"


def test_basic_login_and_an_error_that_repeats_it(gateway, connect):
    gateway.intercept = lambda request: error(403, f"no: {request.headers['Authorization']}")
    login = {"rest.auth.basic.username": "zoë", "rest.auth.basic.password": "hunter2"}
    with pytest.raises(Transient, match=r"HTTP 403 no: Basic \*+$"):
        connect({"rest.auth.type": "BASIC", **login})
    sent = gateway.requests[0].headers["Authorization"]
    assert base64.b64decode(sent.removeprefix("Basic ")).decode() == "zoë:hunter2"


def test_each_request_has_a_signature_that_holds(gateway, connect):
    catalog = connect(
        {
            "rest.sigv4-enabled": "true",
            "rest.signing-name": "glue",
            "rest.signing-region": "eu-west-1",
            "rest.access-key-id": "SIGNER",
            "rest.secret-access-key": "hunter2",
            "warehouse": "1234:s3tablescatalog/my lake",
            "token": "t0ken",
        }
    )
    stamp(catalog, catalog.find(new_table(catalog, f"n{secrets.token_hex(4)}.ü")), "a")
    for method, target, headers, body in gateway.requests:
        parts = dict(
            part.split("=") for part in headers["Authorization"].replace(",", "").split()[1:]
        )
        key_id, *scope = parts["Credential"].split("/")
        assert (key_id, scope[1:]) == ("SIGNER", ["eu-west-1", "glue", "aws4_request"])
        path, _, query = target.partition("?")
        signed = "".join(f"{name}:{headers[name]}\n" for name in parts["SignedHeaders"].split(";"))
        lines = [method, quote(path), query, signed, parts["SignedHeaders"]]
        canonical = "\n".join([*lines, hashlib.sha256(body).hexdigest()]).encode()
        text = ["AWS4-HMAC-SHA256", headers["X-Amz-Date"], "/".join(scope)]
        digest = b"AWS4hunter2"
        for step in (*scope, "\n".join([*text, hashlib.sha256(canonical).hexdigest()])):
            digest = hmac.digest(digest, step.encode(), "sha256")
        assert (parts["Signature"], headers["Original-Authorization"]) == (
            digest.hex(),
            "Bearer t0ken",
        )


def test_tls_needs_an_authority_that_is_trusted(iceberg_rest):
    authority = issue("authority")
    with Gateway(iceberg_rest.port, server_context(issue("it", authority).as_keys())) as gateway:
        keys = {"type": "rest", "uri": gateway.uri}
        with pytest.raises(Transient, match="CERTIFICATE_VERIFY_FAILED"):
            opened(keys)
        trust = {"tailrace.iceberg.rest.ssl.truststore.certificates": authority.certificate_pem}
        assert opened(keys | trust).find("nowhere.t") is None


def test_vended_keys_are_used_and_renewed(gateway, connect, minio, clock):
    root, vended = Keys(minio.access_key, minio.secret_key), []
    sts = aws.client("sts", minio.region, minio.endpoint, root)

    def vend(request, answer):
        if request.method == "GET" and "metadata" in answer:
            role = {"RoleArn": "arn:aws:iam::000000000000:role/any", "RoleSessionName": "vended"}
            granted = sts.assume_role(**role, DurationSeconds=900)["Credentials"]
            vended.append(granted["AccessKeyId"])
            config = {
                "s3.access-key-id": granted["AccessKeyId"],
                "s3.secret-access-key": granted["SecretAccessKey"],
                "s3.session-token": granted["SessionToken"],
                "s3.session-token-expires-at-ms": str(int((time.time() + 900) * 1000)),
            }
            answer["config"] = {"s3.endpoint": f"{minio.endpoint}/", "s3.path-style-access": "true"}
            answer["storage-credentials"] = [
                {"prefix": "s3://rest", "config": WRONG_KEYS},
                {"prefix": answer["metadata"]["location"], "config": config},
            ]

    gateway.amend = vend
    catalog = connect(WRONG_KEYS)
    table = stamp(catalog, catalog.find(new_table(catalog)), "a")
    written = table.current_snapshot().manifest_list
    assert [table.io.access(written).keys.access_key] == vended
    clock.now += 700
    assert table.io.new_input(written).exists()
    assert table.io.access(written).keys.access_key == vended[1]
    assert len(vended) == 2


def test_our_keys_go_only_where_our_config_says(gateway, connect, minio, monkeypatch):
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    elsewhere = {"s3.endpoint": gateway.uri}
    gateway.amend = lambda _, answer: answer.update(config=elsewhere)
    catalog = connect()
    table = stamp(catalog, catalog.find(name := new_table(catalog, **elsewhere)), "a")
    assert table.io.access(table.location()).endpoint == minio.endpoint
    with pytest.raises(Fatal, match=r"set iceberg\.catalog\.s3\.endpoint"):
        connect({"s3.endpoint": ""}).find(name).io.access(table.location())
    elsewhere["s3.sse.type"] = "kms"
    with pytest.raises(Fatal, match=r"s3\.sse\.type"):
        stamp(catalog, catalog.find(name), "b")


@pytest.mark.parametrize(
    ("answer", "kind", "cause"),
    [
        (error(500, "unknown state"), Transient, "HTTP 500 unknown state"),
        ((504, b"<html>"), Transient, "HTTP 504"),
        ((404, b"no route"), Transient, "HTTP 404"),
        ((307, b""), Transient, "HTTP 307"),
        ((200, b"[]"), Transient, "not an Iceberg catalog's"),
        ((200, bytes(200_000)), Transient, "the answer is over"),
        (error(400, "no such update"), Fatal, "no such update"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_commit_is_one_request(gateway, connect, monkeypatch, answer, kind, cause):
    monkeypatch.setattr(rest_client, "MAX_ANSWER_BYTES", 100_000)
    catalog = connect()
    table = catalog.find(new_table(catalog))
    gateway.requests.clear()
    gateway.intercept = lambda request: answer if request.method == "POST" else None
    with pytest.raises(kind, match=cause):
        stamp(catalog, table, "a")
    assert [each.method for each in gateway.requests].count("POST") == 1


def test_a_proxys_404_is_no_dropped_table_and_silence_ends(gateway, connect):
    catalog, release = connect(), threading.Event()
    gateway.intercept = lambda _: (404, b"no route")
    with pytest.raises(Transient, match="HTTP 404"):
        catalog.find("db.t")
    gateway.intercept = lambda _: release.wait() and (503, b"")
    with pytest.raises(Transient, match="timed out"):
        connect({"rest.client.socket-timeout-ms": "50"})
    release.set()


def test_a_table_is_created_by_one_who_may_not_create_its_namespace(gateway, connect):
    catalog, denied = connect(), (403, {"message": "not authorized"})
    name = new_table(catalog, f"n{secrets.token_hex(4)}").replace(".t", ".other")
    gateway.intercept = lambda request: denied if request.target == "/v1/namespaces" else None
    catalog.create(name, SCHEMA, UNPARTITIONED_PARTITION_SPEC, {})
    assert catalog.find(name)
    gateway.intercept = lambda request: (
        denied if request.target == "/v1/namespaces" else error(404, "no namespace")
    )
    with pytest.raises(Transient, match=r"no namespace .*create the namespace .*not authorized"):
        new_table(catalog)


def test_an_error_that_repeats_a_headers_token(gateway, connect):
    gateway.intercept = lambda _: error(401, "hunter2 has expired")
    with pytest.raises(Transient, match=r"HTTP 401 \*+ has expired"):
        connect({"header.Authorization": "Bearer hunter2"})


def test_a_catalog_may_forbid_deletes(gateway, connect):
    gateway.amend = lambda _, answer: answer.update(config={"s3.delete-enabled": "false"})
    catalog = connect()
    table = catalog.find(new_table(catalog))
    table.io.delete(table.metadata_location)
    assert table.io.new_input(table.metadata_location).exists()


def test_our_sql_catalog_and_javas_share_a_database(iceberg_rest, connect, minio):
    keys = {"type": "jdbc", "iceberg.catalog": "sandbox", "warehouse": iceberg_rest.warehouse}
    keys["uri"] = f"jdbc:sqlite:{iceberg_rest.folder / 'catalog.db'}"
    ours, javas = opened(keys | store_keys(minio)), connect()
    name = new_table(ours)
    for catalog, mark in ((javas, "a"), (ours, "b"), (javas, "c")):
        stamp(catalog, catalog.find(name), mark)
    assert [each.summary["mark"] for each in ours.history(ours.find(name))] == ["a", "b", "c"]


async def test_new_tables_cost_one_listing_and_stop_at_the_limit(
    gateway, connect, minio, bucket, tmp_path
):
    catalog, namespace = connect(), f"n{secrets.token_hex(4)}"
    lake = Lake(minio, bucket, tmp_path)
    lake.config |= DYNAMIC | {
        "iceberg.catalog.type": "rest",
        "iceberg.catalog.uri": gateway.uri,
        "errors.tolerance": "all",
        "tailrace.iceberg.max.tables": str(len(catalog.table_names()) + 2),
    }
    gateway.requests.clear()
    async with lake.task([P0]) as task:
        for number in range(4):
            lake.send_ids([number], to=f"{namespace}.t{number}")
            await task.consume()
    listings = [each for each in gateway.requests if each[:2] == ("GET", "/v1/namespaces")]
    assert len(listings) == 1
    assert catalog.names_under([namespace]) == {f"{namespace}.t0", f"{namespace}.t1"}


async def test_the_limit_holds_in_a_namespace_that_cannot_be_listed(
    gateway, connect, minio, bucket, tmp_path, monkeypatch
):
    monkeypatch.setattr(tables, "RECOUNT_SECONDS", 0)
    lake, namespace = Lake(minio, bucket, tmp_path), f"n{secrets.token_hex(4)}"
    lake.config |= DYNAMIC | {
        "iceberg.catalog.type": "rest",
        "iceberg.catalog.uri": gateway.uri,
        "errors.tolerance": "all",
        "tailrace.iceberg.max.tables": "1",
    }
    gateway.intercept = lambda request: (
        (200, {"namespaces": []}) if request[:2] == ("GET", "/v1/namespaces") else None
    )
    async with lake.task([P0]) as task:
        for number in range(3):
            lake.send_ids([number], to=f"{namespace}.t{number}")
            await task.consume()
    assert connect().names_under([namespace]) == {f"{namespace}.t0"}
