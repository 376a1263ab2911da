import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.config.environment import load_worker_settings
from tailrace.config.providers import (
    Resolution,
    Unresolved,
    resolve,
    resolve_worker,
    unlimited_providers,
)
from tailrace.config.secrets import MASK, Scrubber, masked, secret_keys, unmasked
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig
from tailrace.service.validation import check
from tests.support.certificates import issue
from tests.support.plugins import forgetting_plugins_and_secrets, write_package

KAFKA = "org.apache.kafka.common.config.provider"
PROVIDERS = {
    "config.providers": "env, file,dir",
    "config.providers.env.class": f"{KAFKA}.EnvVarConfigProvider",
    "config.providers.file.class": f"{KAFKA}.FileConfigProvider",
    "config.providers.dir.class": f"{KAFKA}.DirectoryConfigProvider",
}
SINK = {
    "name": "sink",
    "connector.class": "s3",
    "topics": "orders",
    "aws.s3.bucket.name": "bucket",
    "aws.s3.endpoint": "http://127.0.0.1:9",
    "aws.s3.region": "us-east-1",
    "aws.access.key.id": "dummy-id",
    "aws.secret.access.key": "dummy-key",
}


@pytest.fixture(autouse=True)
def clean():
    with forgetting_plugins_and_secrets():
        yield


def worker(more=None):
    return WorkerSettings.parse(resolve_worker(PROVIDERS | (more or {})))[0]


def allowing(*paths):
    listed = ",".join(map(str, paths))
    return worker({f"config.providers.{p}.param.allowed.paths": listed for p in ("file", "dir")})


def value_of(text, settings=None, name="a"):
    return resolve({name: text}, settings or worker())[name]


def refusal_of(text, settings=None, name="a"):
    with pytest.raises(InvalidConfig) as refusal:
        value_of(text, settings, name)
    return refusal.value.problems[name]


def test_references_mix_with_text_and_are_resolved_once(tmp_path, monkeypatch):
    (tmp_path / "db.json").write_text("user=me\nurl\\:1=${env:PIN} $1 \\\\1\nempty=\n")
    (tmp_path / "pem").write_text("one\ntwo\n")
    monkeypatch.setenv("PIN", "1234")
    file = f"file:{tmp_path}/db.json"
    assert value_of(f"${{{file}:user}}:${{env:PIN}}${{{file}:empty}}@db") == "me:1234@db"
    assert value_of(f"${{{file}:url:1}}") == "${env:PIN} $1 \\1"
    assert value_of(f"${{dir:{tmp_path}:pem}}") == "one\ntwo\n"
    assert value_of("${env::PIN}") == "1234"


@pytest.mark.parametrize("form", ["{}", "{}\n", "\ufeff{}\r\n", "{}\n \n"])
def test_files_as_editors_save_them(tmp_path, form):
    (tmp_path / "one").write_bytes(form.format("pä55").encode())
    (tmp_path / "all").write_bytes(form.format("#: \n! note\n pw = pä55").encode())
    assert value_of(f"<${{dir:{tmp_path}:one}}|${{file:{tmp_path}/all:pw}}>") == "<pä55|pä55>"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("transforms.r.topic.format", "${topic}-${timestamp}"),
        ("reporter.error.topic.name", "${connector}:${connector}"),
        ("transforms.r.replacement", "$1_${name}"),
        ("transforms.r.regex", r"\$\{a:b\}(?:x){1,2}$"),
        ("transforms.r.static.value", "${date:yyyy}"),
        ("file.name.template", "{{start_offset:padding=true}}"),
    ],
)
def test_templates_stay(name, text):
    assert value_of(text, name=name) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "${flie:HERE/db:pw}",
            "not in the worker's config.providers (usable here: env, file, dir)",
        ),
        ("${file:HERE/db:other}", "file finds no 'other'"),
        ("${file:HERE/absent:pw}", "absent: No such file"),
        ("${file:HERE:pw}", "not a regular file"),
        ("${file:HERE/pipe:pw}", "not a regular file"),
        ("${file:HERE/escape:pw}", "not a properties file"),
        ("${file:HERE/utf16:pw}", "not UTF-8"),
        ("${file:HERE/large:pw}", "over 256 KiB"),
        ("${file:HERE/\0:pw}", "the provider raised ValueError"),
        ("${file:pw}", "write ${alias:file:key}"),
        ("${file:HERE/db:pw", "not closed"),
        ("${file:${dir:HERE:db}:pw}", "one inside another"),
        ("${dir:HERE:../db}", "no slash"),
        ("${env:ABSENT_FROM_HERE}", "env finds no"),
        ("${env:PIN:-1234}", "no path, and no default"),
        ("${env:TAILRACE_BROKER}", "allowlist.pattern"),
        ("${dir:/proc/self:environ}", "read only if allowed.paths"),
        pytest.param("${dir:HERE:fair}" * 6, "over 1 MiB", id="expansion"),
    ],
)
def test_what_connect_would_leave_literal_is_refused(tmp_path, text, message):
    (tmp_path / "db").write_text("pw=hunter2")
    (tmp_path / "escape").write_text(r"pw=\uhunter2")
    (tmp_path / "utf16").write_text("pw=hunter2", "utf-16")
    (tmp_path / "large").write_text("#" * 300_000)
    (tmp_path / "fair").write_text("#" * 200_000)
    os.mkfifo(tmp_path / "pipe")
    refusal = refusal_of(text.replace("HERE", str(tmp_path)))
    assert message in refusal
    assert "hunt" not in refusal


def test_other_refusals():
    bare = WorkerSettings.parse({})[0]
    assert "usable here: none" in refusal_of("${env:SALT}", bare, "transforms.t.salt")
    assert "a:b" not in refusal_of("x${a:b}", bare, "transforms.t.password")
    assert "cannot hold a reference" in refusal_of("${env:HOME}", name="name")
    with pytest.raises(InvalidConfig, match="over 256 references"):
        value_of("${env:HOME}" * 257)
    with pytest.raises(InvalidConfig, match="usable here: none"):
        resolve(PROVIDERS | {"a": "${env:HOME}"}, bare)


def test_allowed_paths_hold_against_links_and_dots(tmp_path):
    for folder in ("open", "open-not"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "db").write_text(f"pw={folder}")
    (tmp_path / "open" / "link").symlink_to("../open-not/db")
    (tmp_path / "open" / "way").symlink_to("../open-not")
    settings = allowing(tmp_path / "open")
    assert value_of(f"${{file:{tmp_path}/open/../open/db:pw}}", settings) == "open"
    for path in ("open-not/db", "open-not/no", "open/../open-not/db", "open/link", "open/way/db"):
        folder, _, name = f"{tmp_path}/{path}".rpartition("/")
        assert "allowed.paths" in refusal_of(f"${{file:{folder}/{name}:pw}}", settings)
        assert "allowed.paths" in refusal_of(f"${{dir:{folder}:{name}}}", settings)


@pytest.mark.parametrize("allowed", ["", "pw"])
def test_a_kubernetes_secret_is_read_and_rotated(tmp_path, allowed):
    def mount(version):
        (tmp_path / f"..{version}").mkdir()
        (tmp_path / f"..{version}" / "pw").write_text(version)
        (tmp_path / "..new").symlink_to(f"..{version}")
        (tmp_path / "..new").replace(tmp_path / "..data")

    mount("first")
    (tmp_path / "pw").symlink_to("..data/pw")
    settings = allowing(tmp_path / allowed)
    assert value_of(f"${{dir:{tmp_path}:pw}}", settings) == "first"
    mount("second")
    assert value_of(f"${{dir:{tmp_path}:pw}}", settings) == "second"


def test_the_allowlist_matches_whole_names(monkeypatch):
    monkeypatch.setenv("DB_A", "1")
    monkeypatch.setenv("DB_AB", "2")
    settings = worker({"config.providers.env.param.allowlist.pattern": "DB_."})
    assert value_of("${env:DB_A}", settings) == "1"
    assert "allowlist.pattern" in refusal_of("${env:DB_AB}", settings)


def test_no_connector_gets_the_api_token(tmp_path, monkeypatch):
    monkeypatch.setenv("DOOR", "c2VjcmV0=")
    (tmp_path / "worker.properties").write_text("tailrace.api.token=c2VjcmV0\\=\n")
    settings = worker({"tailrace.api.token": "${env:DOOR}"})
    assert settings.api_token == "c2VjcmV0="
    for text in (
        "${env:DOOR}",
        f"${{file:{tmp_path}/worker.properties:tailrace.api.token}}",
        f"${{dir:{tmp_path}:worker.properties}}",
    ):
        assert refusal_of(text, settings) == f"{text} holds the worker's API token"


def test_unlimited_providers_keep_the_workers_own_from_connectors(tmp_path, monkeypatch):
    for folder in (".aws", "connectors"):
        (tmp_path / folder).mkdir()
    private = ["worker.properties", "key.pem", "token", ".aws/keys", "connectors/a.properties"]
    for name in (*private, "other"):
        (tmp_path / name).write_text("pw=hunter2")
    (tmp_path / "link").symlink_to("key.pem")
    keys = PROVIDERS | {
        "consumer.ssl.keystore.location": tmp_path / "key.pem",
        "sasl.oauthbearer.token.endpoint.url": (tmp_path / "token").as_uri(),
        "client.id": f"${{file:{tmp_path}/.aws/keys:pw}}",
        "tailrace.connectors": tmp_path / "connectors",
    }
    (tmp_path / "worker.properties").write_text("".join(f"\n{k}={v}" for k, v in keys.items()))
    monkeypatch.setenv("HOME", str(tmp_path))
    variables = {"TAILRACE_WORKER_CONFIG": str(tmp_path / "worker.properties")}
    settings = load_worker_settings(variables)[0]
    assert settings.client_id == value_of(f"${{file:{tmp_path}/other:pw}}", settings) == "hunter2"
    for path in (tmp_path / name for name in (*private, "link")):
        for text in (f"${{file:{path}:pw}}", f"${{dir:{path.parent}:{path.name}}}"):
            assert "read only if allowed.paths lists it" in refusal_of(text, settings)
    variables["TAILRACE_CONFIG_PROVIDERS_FILE_PARAM_ALLOWED_PATHS"] = str(tmp_path)
    settings = load_worker_settings(variables)[0]
    assert value_of(f"${{file:{tmp_path}/key.pem:pw}}", settings) == "hunter2"
    assert list(unlimited_providers(settings)) == ["env", "dir"]


def test_the_add_ons_private_key_is_not_for_connectors(monkeypatch):
    identity = issue("dyno")
    variables = {
        "KAFKA_URL": "kafka+ssl://127.0.0.1:9",
        "KAFKA_CLIENT_CERT": identity.certificate_pem,
        "KAFKA_CLIENT_CERT_KEY": identity.key_pem(),
        "TAILRACE_CONFIG_PROVIDERS": "env",
        "TAILRACE_CONFIG_PROVIDERS_ENV_CLASS": "env",
    }
    monkeypatch.setenv("KAFKA_CLIENT_CERT_KEY", identity.key_pem())
    text = "${env:KAFKA_CLIENT_CERT_KEY}"
    assert "the worker's own key" in refusal_of(text, load_worker_settings(variables)[0])
    variables["TAILRACE_CONFIG_PROVIDERS_ENV_PARAM_ALLOWLIST_PATTERN"] = "KAFKA_.*"
    assert value_of(text, load_worker_settings(variables)[0]) == identity.key_pem()


def test_worker_settings_and_later_providers_are_resolved(tmp_path, monkeypatch):
    (tmp_path / "worker.properties").write_text("".join(f"{k}={v}\n" for k, v in PROVIDERS.items()))
    (tmp_path / "brokers").write_text("a:1,b:2\n")
    monkeypatch.setenv("MOUNT", str(tmp_path))
    settings, notes = load_worker_settings(
        {
            "TAILRACE_WORKER_CONFIG": str(tmp_path / "worker.properties"),
            "TAILRACE_CONFIG_PROVIDERS_DIR_PARAM_ALLOWED_PATHS": "${env:MOUNT}",
            "TAILRACE_BROKER": f"${{dir:{tmp_path}:brokers}}",
        }
    )
    assert (settings.bootstrap, notes) == (("a:1", "b:2"), {})
    assert "allowed.paths" in refusal_of(f"${{dir:{tmp_path.parent}:other}}", settings)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("file.param.allowed.paths", "secrets", "is not absolute"),
        ("file.param.allowed.paths", "/no/such/folder", "does not exist"),
        ("file.param.allowed.path", "/", "files have allowed.paths"),
        ("file.param.allowlist.pattern", "x", "unknown key"),
        ("file.allowed.paths", "/", "file.param.*"),
        ("env.param.allowlist.pattern", "(", "not a regular expression"),
    ],
)
def test_a_limit_that_would_not_hold_stops_the_worker(name, value, message):
    with pytest.raises(InvalidConfig) as refusal:
        worker({f"config.providers.{name}": value})
    assert message in refusal.value.problems[f"config.providers.{name}"]


def test_a_java_provider_is_reported_and_refused_only_in_use():
    config = {"config.providers": "k8s", "config.providers.k8s.class": "io.acme.SecretProvider"}
    settings, notes = WorkerSettings.parse(resolve_worker(config))
    assert "tailrace.providers" in notes["config.providers entry k8s"]
    assert "port the class" in refusal_of("${k8s:ns/name:key}", settings)


def test_a_providers_own_errors_are_not_quoted(tmp_path):
    source = (
        "from tailrace.config.extensions import Provider, Settings\n"
        "LEAKY = Provider(Settings, lambda *_: int('hunter2'))"
    )
    write_package(tmp_path, "leaky", source, {"provider": {"leaky": "LEAKY"}})
    named = {"config.providers": "v", "config.providers.v.class": "leaky"}
    with pytest.raises(Unresolved, match=r"raised ValueError$"):
        value_of("${v:k}", worker(named | {"plugin.path": str(tmp_path)}))


def test_which_values_messages_lose(monkeypatch):
    values = {
        "TOPIC": "orders",
        "PORT": "9092",
        "ID": "w0rd",
        "DB_PASSWORD": "letmein",
        "DB_USER": "admin",
        "URL": "http://me:in5ide@registry",
    }
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    config = {
        "topics": "${env:TOPIC}",
        "a.port": "${env:PORT}",
        "aws.secret.access.key": "${env:ID}",
        "a.options": "${env:DB_PASSWORD}",
        "value.converter.basic.auth.user.info": "${env:DB_USER}:${env:DB_PASSWORD}",
        "value.converter.schema.registry.url": "${env:URL}",
    }
    resolve(SINK | config, worker())
    assert Scrubber().scrub(" ".join([*values.values(), "in5ide"])) == (
        f"orders 9092 ${{env:ID}} ${{env:DB_PASSWORD}} admin ${{env:URL}} {MASK}"
    )


@pytest.mark.parametrize("value", ["q z", "ok,Q!Z", "Q'Z {{qz}}", "{{qz}}", "q\\z (", "/q z"])
@pytest.mark.parametrize(
    "name",
    [
        "topics",
        "connector.class",
        "value.converter",
        "file.name.template",
        "file.name.timestamp.timezone",
        "aws.s3.endpoint",
        "tasks.max",
    ],
)
async def test_refusals_quote_no_part_of_a_value(monkeypatch, name, value):
    monkeypatch.setenv("V", value)
    with pytest.raises(InvalidConfig) as refusal:
        await check(SINK | {name: "${env:V}"}, worker())
    text = str(refusal.value).lower()
    assert name in text
    assert not any(f"q{gap}z" in text for gap in ("", " ", "!", "'", "\\", "\\\\", "\\'"))


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("password", "${file:/a:b}", None),
        ("password", "${env:A}:${env:B}", None),
        ("password", "literal${env:A}", MASK),
        ("uri", "postgresql://${file:/a:user}:${file:/a:pw}@db/x?password=${env:A}", None),
        ("uri", "postgresql://${env:A}:literal@db", f"postgresql://${{env:A}}:{MASK}@db"),
        ("uri", "postgresql://me:lit${env:A}eral@db", f"postgresql://me:{MASK}@db"),
    ],
)
def test_references_are_shown_and_can_be_sent_back(name, value, shown):
    assert masked({name: value}, ["password"]) == {name: shown or value}
    assert unmasked({name: shown or value}, {name: value}, ["password"]) == {name: value}


def test_secrets_of_nested_plugins(tmp_path):
    source = (
        "from tailrace.config.keys import Settings, key\n"
        "from tailrace.formats.transforms import Transform\n"
        "class Own(Settings):\n"
        "    salt: str = key('salt', '', '', secret=True)\n"
        "    field: str = key('token.field', '', '')\n"
        "HASH = Transform(Own, print)"
    )
    write_package(tmp_path, "hashing", source, {"transform": {"Hash": "HASH"}})
    secret = [
        "transforms.token.salt",
        "transforms.token.api.key",
        "predicates.p.password",
        "value.converter.basic.auth.user.info",
        "key.converter.schema.registry.ssl.keystore.password",
    ]
    plain = {"transforms.token.type": "Hash", "transforms.token.token.field": "f"}
    settings = worker({"plugin.path": str(tmp_path)})
    config = {"connector.class": "s3", "value.converter": "avro"} | dict.fromkeys(secret, "x")
    assert Resolution.of_connector(config | plain, settings).secret_keys == secret
    assert secret_keys(WorkerSettings, PROVIDERS) == []


def test_a_key_stores_type_and_place_are_no_secrets():
    names = [f"ssl.keystore.{name}" for name in ("type", "location", "key", "password")]
    assert secret_keys(WorkerSettings, dict.fromkeys(names, "PKCS12")) == names[2:]


def test_the_password_inside_a_secret_is_scrubbed():
    config = {"info": "me:hunter2", "jaas": 'Plain required username="me" password="letmein";'}
    assert Scrubber(config, config).scrub("me hunter2 letmein") == f"me {MASK} {MASK}"


@settings(derandomize=True, max_examples=200, database=None)
@given(st.lists(st.sampled_from(["${", "}", ":", "env", "PATH", "$", "{", "\\1"])).map("".join))
def test_no_reference_to_a_provider_is_ever_left(text):
    settings = WorkerSettings.model_validate(
        {"config.providers": "env", "config.providers.*": {"env.class": "env"}}
    )
    try:
        resolved = value_of(text, settings)
    except InvalidConfig:
        assert "${" in text
    else:
        assert "${env:" not in resolved
        assert (os.environ["PATH"] in resolved) if "${env:" in text else resolved == text
