"""Stores in every form, proved by a handshake in memory."""

import random
import ssl
from contextlib import suppress

import pytest
from cryptography.hazmat.primitives.serialization import PrivateFormat

from tailrace.app.credentials import broker_credentials
from tailrace.config import stores
from tailrace.config.connections import Client
from tailrace.config.tls import server_context, ssl_context
from tailrace.core.errors import InvalidConfig
from tests.support.certificates import issue, keytool

AUTHORITY = issue("authority")
ME = issue("me", AUTHORITY)
TRUST = {"ssl.truststore.certificates": AUTHORITY.certificate_pem}
SERVER = {**issue("server", AUTHORITY).as_keys(), **TRUST, "ssl.client.auth": "required"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    (folder / "ca.pem").write_text(AUTHORITY.certificate_pem)
    (folder / "plain.p12").write_bytes(ME.pkcs12("store-secret"))
    windows = f"\ufeffBag Attributes\n{ME.certificate_pem}{ME.key_pem('key-secret')}"
    (folder / "me.pem").write_text(windows, newline="\r\n")
    for kind in ("jks", "pkcs12"):
        store = f"-keystore me.{kind} -storetype {kind} -storepass store-secret"
        keytool(folder, f"-importcert -alias ca -file ca.pem {store}")
        (folder / f"trust.{kind}").write_bytes((folder / f"me.{kind}").read_bytes())
        keytool(
            folder,
            "-importkeystore -srckeystore plain.p12 -srcstorepass store-secret -srcalias me"
            f" -destkeystore me.{kind} -deststorepass store-secret -destkeypass key-secret",
        )
    return folder


def name_seen_by_server(keys, context=None):
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = (context or ssl_context(keys)).wrap_bio(back, there, server_hostname="127.0.0.1")
    accepted = server_context(SERVER).wrap_bio(there, back, server_side=True)
    for side in (client, accepted) * 2:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return accepted.getpeercert()["subject"][0][0][1]


def store(folder, role, name, password=None, key_password=None):
    keys = {f"ssl.{role}.location": str(folder / name), f"ssl.{role}.type": "JKS"}
    passwords = {f"ssl.{role}.password": password, "ssl.key.password": key_password}
    return keys | {key: text for key, text in passwords.items() if text}


@pytest.mark.parametrize(
    "trust",
    [("ca.pem",), ("trust.jks",), ("me.jks", "store-secret"), ("trust.pkcs12", "store-secret")],
)
def test_trust_stores(folder, trust):
    assert name_seen_by_server(store(folder, "truststore", *trust) | ME.as_keys()) == "me"


@pytest.mark.parametrize("name", ["me.pem", "me.jks", "me.pkcs12", "plain.p12"])
def test_key_stores(folder, name):
    keys = store(folder, "keystore", name, "store-secret", "key-secret")
    assert name_seen_by_server(TRUST | keys) == "me"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", " ", "", "\\n"])
@pytest.mark.parametrize("form", [PrivateFormat.PKCS8, PrivateFormat.TraditionalOpenSSL])
def test_pem_text(form, line_end):
    keys = TRUST | ME.as_keys() | {"ssl.keystore.key": ME.key_pem(form=form)}
    assert name_seen_by_server({k: v.replace("\n", line_end) for k, v in keys.items()}) == "me"


def test_the_workers_own_connections_follow_a_renewed_store(tmp_path, caplog):
    file = tmp_path / "me.p12"
    file.write_bytes(ME.pkcs12("store-secret"))
    keys = TRUST | store(tmp_path, "keystore", file.name, "store-secret")
    context = broker_credentials(lambda: Client(("a:1",), tls=keys)).context
    file.write_bytes(b"half written")
    assert name_seen_by_server(keys, context) == "me"
    assert "the old one stays in use" in caplog.text
    file.write_bytes(issue("renewed", AUTHORITY).pkcs12("store-secret"))
    assert name_seen_by_server(keys, context) == "renewed"


def test_a_chain_is_sent_in_any_order_and_a_leaf_may_be_trusted():
    chain = {"ssl.keystore.certificate.chain": AUTHORITY.certificate_pem + ME.certificate_pem}
    leaf = {"ssl.truststore.certificates": SERVER["ssl.keystore.certificate.chain"]}
    assert name_seen_by_server(leaf | ME.as_keys() | chain) == "me"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("keystore", "me.jks", "bad-secret"), "the password is wrong"),
        (("keystore", "me.jks", "store-secret"), "the key's password is wrong"),
        (("keystore", "me.pkcs12", "bad-secret"), "the password is wrong"),
        (("keystore", "me.pem"), "ssl.key.password is not set"),
        (("keystore", "me.pem", None, "bad-secret"), "the key's password is wrong"),
        (("keystore", "trust.jks"), "no private key"),
        (("truststore", "trust.pkcs12"), "the password is missing"),
        (("truststore", "absent"), "No such file"),
        (("truststore", "."), "not a file"),
    ],
)
def test_a_store_that_cannot_be_used_is_named(folder, arguments, cause):
    with pytest.raises(InvalidConfig, match=f"ssl.{arguments[0]}.location: .*{cause}") as refusal:
        ssl_context(store(folder, *arguments))
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ssl.keystore.key": ME.key_pem()}, "must be set together"),
        (ME.as_keys() | {"ssl.keystore.key": AUTHORITY.key_pem()}, "no certificate for its"),
        (TRUST | {"ssl.truststore.location": "a"}, "cannot be set together"),
        ({"ssl.truststore.certificates": "-----BEGIN X"}, "holds no certificate"),
        ({"ssl.endpoint.identification.algorithm": "false"}, "should be https"),
        ({"ssl.enabled.protocols": "TLSv1.1"}, "must include TLSv1.2"),
    ],
)
def test_keys_that_do_not_fit(keys, message):
    with pytest.raises(InvalidConfig, match=message):
        ssl_context(keys)


@pytest.mark.parametrize("name", ["me.jks", "me.pem"])
def test_a_damaged_store_opens_or_gives_a_plain_error(folder, name):
    rng, whole, refused = random.Random(1), (folder / name).read_bytes(), 0
    for _ in range(200):
        at = rng.randrange(len(whole))
        damaged = whole[:at] + rng.choice([b"", rng.randbytes(1) + whole[at + 1 :]])
        try:
            chain, _ = stores.identity(damaged, None, "key-secret", b"passphrase")
        except ValueError:
            refused += 1
        else:
            assert chain.startswith(b"-----BEGIN CERTIFICATE")
    assert refused > 100
