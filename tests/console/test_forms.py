"""Creating and editing connectors."""

import json
from codecs import BOM_UTF8

import requests
from playwright.sync_api import expect

from tailrace.config.files import parse_properties
from tests.support.certificates import issue
from tests.support.console import MARKUP, SECRET, TOKEN
from tests.support.kafka import produce

HOIST = "org.apache.kafka.connect.transforms.HoistField$Value"


def as_windows_saves(text):
    return BOM_UTF8 + text.replace("\n", "\r\n").encode()


def paste(console, text):
    console.button("Paste a config…").click()
    console.field("JSON or properties").fill(text)
    console.confirm("Fill in")


def create(console):
    console.button("Review and save…").click()
    console.dialog.get_by_label("Start it as").select_option("STOPPED")
    console.confirm("Create")
    console.told("Created")


def test_a_connector_is_typed_in_tried_and_created(console, worker, kafka, probe):
    produce(kafka.bootstrap, probe.topic, [json.dumps({"note": MARKUP}).encode(), b"{oops"])
    console.open()
    console.link("New connector").click()
    expect(console.link("probe")).to_be_visible()
    console.look("choose")
    console.link("probe").click()
    console.button("Review and save…").click()
    expect(console.field("name")).to_be_focused()
    expect(console.field("name")).to_have_accessible_description(
        "is required The connector's name, unique in the cluster."
    )

    typed = {"name": probe.name, "topics": probe.topic, "value.converter": "json"}
    typed |= {"transforms": "h", "transforms.h.type": HOIST, "transforms.h.field": "wrapped"}
    for key, value in typed.items():
        console.field(key).fill(value)
    console.field("tasks.max").fill("0")
    expect(console.field("tasks.max")).to_have_attribute("aria-invalid", "true")
    expect(console.field("tasks.max")).to_be_focused()
    console.field("Search the settings").fill("schemas.enable")
    expect(console.field("value.converter.schemas.enable")).to_have_attribute(
        "placeholder", "false"
    )
    console.look("form")
    console.field("tasks.max").fill("")
    console.field("Search the settings").fill("does not look like one")
    console.field("probe.pin").fill(SECRET)
    console.button("Add a key…").click()
    console.field("Key").fill("owner")
    console.field("Value").fill(MARKUP)
    console.confirm("Add")
    expect(console.field("Validation")).to_have_text("valid")

    console.button("Preview records").click()
    expect(console.dialog.locator("tbody tr")).to_contain_text(['{"wrapped":{"note":', "bad"])
    expect(console.dialog).to_contain_text(MARKUP)
    console.look("preview")
    console.confirm("Close")
    console.button("Try connections").click()
    expect(console.dialog).to_contain_text("No check failed")
    console.look("checks")
    console.confirm("Close")

    console.button("Review and save…").click()
    expect(console.dialog).to_contain_text("owner has no effect")
    console.look("review")
    console.confirm("Cancel")
    create(console)
    expect(console.page.get_by_role("heading", level=1)).to_have_text(probe.name)
    untyped = {"connector.class": "probe", "owner": MARKUP, "probe.pin": "********"}
    assert worker.config(probe.name) == typed | untyped


def test_a_late_validation_is_dropped(console):
    console.open("/new/probe")
    tasks, held = console.field("tasks.max"), []
    expect(tasks).to_be_visible()
    console.page.route("**/validate*", lambda route: held.append(route), times=1)
    with console.page.expect_request("**/validate*"):
        tasks.fill("0")
    with console.page.expect_response("**/validate*"):
        tasks.fill("2")
    with console.page.expect_request_finished(lambda request: request == held[0].request):
        held[0].continue_()
    console.refresh()
    assert tasks.get_attribute("aria-invalid") == "false"

    console.link("Workers").click()
    console.confirm("Cancel")
    expect(tasks).to_have_value("2")
    console.page.go_back()
    console.confirm("Discard")
    expect(console.page).to_have_title("Workers · Tailrace")


def test_an_edit_keeps_secrets_and_what_others_changed_meanwhile(console, worker, probe, tmp_path):
    odd = {"probe.pin": SECRET, "probe.endpoint": "two\r\nlines", "blank": ""}
    worker.create(probe.name, probe.config | odd, "STOPPED")
    before = worker.config(probe.name)
    console.open(probe.path)
    console.link("Edit").click()
    expect(console.field("probe.pin")).to_have_value("********")
    console.field("tasks.max").fill("2")
    console.look("edit")
    console.button("Try connections").click()
    expect(console.dialog).to_contain_text("No check failed")
    console.confirm("Close")
    console.button("Review and save…").click()
    expect(console.dialog.locator(".diff > *")).to_have_text(["+ tasks.max=2"])

    worker.api("PATCH", f"{probe.path}/config", {"tasks.max": "3", "probe.drain.seconds": "1"})
    console.expected_failures.append("/edit .*status of 409")
    console.confirm("Save")
    expect(console.dialog).to_contain_text("Your values would replace these: tasks.max.")
    console.look("conflict")
    assert worker.config(probe.name)["tasks.max"] == "3"
    console.confirm("Put my changes on top")
    console.confirm("Save")
    console.told("Saved")
    assert worker.config(probe.name) == before | {"tasks.max": "2", "probe.drain.seconds": "1"}
    # With no change, a dry run that holds the secret itself shows that it is the stored one.
    same = worker.api("PATCH", f"{probe.path}/config?dryRun=true", {"probe.pin": SECRET})
    assert same["action"] == "none"
    assert any(b'"probe.pin":"********"' in body for _, body in console.replies)

    headers = {"Authorization": f"Bearer {TOKEN}"}
    for body in ({"config": before}, {"revision": 1, "config": []}):
        reply = requests.put(f"{worker.url}{probe.path}/edit", json=body, headers=headers)
        assert (reply.status_code, "needs a revision" in reply.text) == (400, True)


def test_pem_files_go_into_their_keys(console, worker, kafka):
    authority = issue("authority")
    client = issue("client", authority)
    config = {"source.cluster.alias": "east", "source.cluster.security.protocol": "SSL"}
    config |= {
        f"{side}.cluster.bootstrap.servers": kafka.bootstrap for side in ("source", "target")
    }
    console.open("/new/mirror")
    paste(console, json.dumps({"name": "secured", "config": config}))
    expect(console.field("Validation")).to_have_text("valid")
    add, prefix = "Add a PEM or schema file…", "source.cluster.ssl."
    for data, refusal in ((b"x" * 300_000, "over 256 KiB"), (b"\xfe\xed\xfe\xed", "must be PEM")):
        console.pick(add, "store.jks", data)
        console.told(refusal)
    for key, text in (
        ("truststore.certificates", f"Bag Attributes\n{authority.certificate_pem}"),
        ("keystore.key", client.key_pem() + client.certificate_pem),
    ):
        console.pick(add, "tls.pem", as_windows_saves(text))
        console.dialog.get_by_label("Key").select_option(prefix + key)
        console.confirm("Load")
    console.pick(
        f"Load a file into {prefix}truststore.certificates", "k.pem", client.key_pem().encode()
    )
    console.told("holds no PEM certificate")
    console.look("pem")
    create(console)

    pem = {
        "truststore.certificates": authority.certificate_pem,
        "keystore.certificate.chain": client.certificate_pem,
        "keystore.key": client.key_pem(),
    }
    expected = {prefix + key: text.strip() for key, text in pem.items()}
    assert worker.api("PATCH", "/connectors/secured/config?dryRun=true", expected)["changes"] == []
    key_line = client.key_pem().splitlines()[2].encode()
    assert not any(key_line in body for _, body in console.replies)


def test_a_transfer_gets_the_keys_of_its_target_and_a_schema_file(console, worker, probe):
    schema = '[\n  {"name": "id", "type": "int64"}\n]'
    console.open("/new/transfer")
    paste(console, f"name = orders\ntopics: {probe.topic}\nparser json\n")
    console.field("target").fill("postgresql")
    for key, value in (("hosts", "127.0.0.1:1"), ("database", "shop"), ("user", "loader")):
        console.field(f"target.{key}").fill(value)
    console.pick("Add a PEM or schema file…", "schema.json", as_windows_saves(schema))
    console.confirm("Load")
    create(console)
    assert worker.config("orders")["parser.fields"] == schema


def test_every_installed_connector_and_target_has_a_form(worker):
    plugins = worker.api("GET", "/connector-plugins?connectorsOnly=false")
    configs = [{"connector.class": p["class"]} for p in plugins if p["type"] in ("sink", "source")]
    configs += [
        {"connector.class": "transfer", "target": p["class"]}
        for p in plugins
        if p["type"] == "target"
    ]
    for config in configs:
        path = f"/connector-plugins/{config['connector.class']}/config/validate?form=true"
        keys = {
            e["definition"]["name"]: e["definition"]
            for e in worker.api("PUT", path, config)["configs"]
        }
        assert [name for name, key in keys.items() if not key["documentation"]] == []
        assert all(key["type"] == "PASSWORD" for key in keys.values() if key["file"] == "key")
        assert "target" not in config or any(
            name.startswith(("target.", "iceberg.")) for name in keys
        )


def test_pasted_text_is_read_as_the_worker_reads_files(console):
    def parse(text):
        script = """async (text) => {
            const { parseConfig } = await import("./form/config-text.js");
            try { return Object.fromEntries(parseConfig(text)); } catch (e) { return e.message; }
        }"""
        return console.page.evaluate(script, text)

    console.open(token=None)
    properties = (
        "# note \\\n! note\n a = 1 \nb:2\nc 3\nblank=\nlist=x,\\\n   y\nd\\ e\\:=\\u00e9\\t\\\\\n"
        "pattern=a\\\\.b=c\nä=ü\n"
    )
    assert parse(as_windows_saves(properties).decode()) == parse_properties(properties)
    assert parse(
        '\ufeff {"a": 9007199254740993, "b": true, "c": null, "d": "1.0 \\" 2", "e": 1.0}'
    ) == {
        "a": "9007199254740993",
        "b": "true",
        "d": '1.0 " 2',
        "e": "1.0",
    }
    assert parse('{"a": [1]}') == "a must be text, a number or a boolean."
    assert parse('// note\n{\n"a": 1\n}').startswith("That looks like JSON")
    assert parse('{"a": 1,}').startswith("That is not JSON")


def test_only_a_change_of_the_config_gets_in_an_edits_way(console, worker, probe):
    worker.create(probe.name, probe.config | {"probe.pin": "first-pin"}, "STOPPED")
    console.open(f"{probe.path}/edit")
    console.field("probe.pin").fill("second-pin")
    worker.api("PUT", f"{probe.path}/pause")
    console.button("Review and save…").click()
    expect(console.dialog).to_contain_text(f"Save {probe.name}?")
    worker.api("POST", f"{probe.path}/restart?includeTasks=true")
    console.confirm("Save")
    console.told("Saved")

    before = worker.api("GET", f"{probe.path}/edit")
    worker.api("PATCH", f"{probe.path}/config", {"probe.pin": SECRET})
    after = worker.api("GET", f"{probe.path}/edit")
    assert (after["config"], after["revision"] != before["revision"]) == (before["config"], True)
