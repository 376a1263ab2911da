"""The command against a server with fixed replies: output, TLS, completion and start-up."""

import json
import os
import shlex
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from tailrace.app.cli import main
from tailrace.app.verb_files import VERB_FILES
from tests.support.certificates import issue

NASTY = "[red]a\x1b[2J\x9b2J\r\nb\N{RIGHT-TO-LEFT OVERRIDE}"
ABSENT = (404, {"message": "Not Found"})


class Replies(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.calls.append(call := f"{self.command} {self.path}")
        status, reply = self.server.replies.get(call, ABSENT)
        if status:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    do_GET = do_PUT = do_POST = do_PATCH = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Replies) as server:
        server.calls, server.replies = [], {}
        server.address = f"127.0.0.1:{server.server_port}"
        yield server


@pytest.fixture
def serve(server):
    def start(replies):
        server.replies = replies
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        env = {"TAILRACE_URL": server.address}
        return lambda *args, **more: CliRunner().invoke(main, [*map(str, args)], env=env | more)

    yield start
    server.shutdown()


@pytest.fixture
def files(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text(f"name: {name}\n")
    return tmp_path


def test_a_servers_text_stays_text(serve, files):
    change = {"key": NASTY, "old": NASTY, "new": "x "}
    tried = {"action": "update", "changes": [change], "warnings": [NASTY]}
    tailrace = serve(
        {
            "GET /openapi.json": (200, {}),
            "GET /connectors/a/config": (200, {NASTY: NASTY}),
            "GET /connectors/b/config": (400, {"message": NASTY}),
            "PUT /connectors/a/config?dryRun=true": (200, tried),
            "PUT /connectors/b/config?dryRun=true": (400, {"message": NASTY}),
        }
    )
    for args in (("get", "a"), ("get", "b"), ("apply", files, "--dry-run")):
        shown = tailrace(*args).output
        assert "[red]a" in shown
        assert shown.replace("\n", "").isprintable()
    assert "='x '\n" in shown
    as_json = tailrace("get", "a", "-o", "json").stdout
    assert json.loads(as_json)["config"] == {NASTY: NASTY}
    assert not {"\x1b", "\x9b"} & set(as_json)


def test_a_server_that_would_ignore_a_dry_run_is_not_sent_one(serve, server, files):
    tailrace = serve({"POST /connectors": (201, {})})
    refused = tailrace("apply", files, "--dry-run")
    assert (refused.exit_code, "0.3 or later" in refused.stderr) == (1, True)
    assert server.calls == ["GET /openapi.json"]
    assert tailrace("apply", files).stdout == "a: created\nb: created\n"
    assert not any("dryRun" in call for call in server.calls)


@pytest.mark.parametrize(
    ("second", "results"),
    [((500, {"message": "timed out"}), ["updated", "unknown"]), ((None, None), ["updated"])],
)
def test_an_apply_that_breaks_off_says_what_was_done(serve, files, second, results):
    tailrace = serve(
        {
            "POST /connectors": (409, {"message": "exists"}),
            "PUT /connectors/a/config": (200, {}),
            "PUT /connectors/b/config": second,
        }
    )
    result = tailrace("apply", files, "-o", "json")
    assert result.exit_code == 1
    assert [each["result"] for each in json.loads(result.stdout)] == results


@pytest.mark.parametrize(
    ("args", "code", "status"),
    [
        (["get", "a"], 1, 404),
        (["get"], 2, None),
        (["status", ""], 2, None),
        (["list", "--url", ""], 1, None),
        (["nonsense"], 2, None),
        (["create", "a", "--configs", "k=\udcff"], 1, None),
    ],
)
def test_a_script_gets_its_error_as_json(serve, args, code, status):
    result = serve({})(*args, "-o", "json")
    assert (result.exit_code, json.loads(result.stdout)["error"]["status"]) == (code, status)


def test_tls_with_a_client_certificate(serve, server, tmp_path):
    authority = issue("authority")
    own, client = issue("worker", authority), issue("client", authority)
    texts = {
        "ca": authority.certificate_pem,
        "own": own.certificate_pem + own.key_pem(),
        "both": client.certificate_pem + client.key_pem(),
        "cert": client.certificate_pem,
        "key": client.key_pem("sesame"),
    }
    ca, own, both, cert, key = paths = [tmp_path / name for name in texts]
    for path in paths:
        path.write_text(texts[path.name])
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca)
    context.load_cert_chain(own)
    context.verify_mode, context.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_DEFAULT
    server.socket = context.wrap_socket(server.socket, server_side=True)
    tailrace = serve({"GET /connectors?expand=status": (200, {})})
    https = ("list", "--url", f"https://{server.address}")
    apart = (*https, "--ca-file", ca, "--cert-file", cert, "--key-file", key)

    assert tailrace("--ca-file", ca, *https, TAILRACE_CERT_FILE=str(both)).exit_code == 0
    assert tailrace(*apart, TAILRACE_KEY_PASSWORD="sesame").exit_code == 0
    for args, advice in (
        (["list"], "start --url with https://"),
        (["list", "--ca-file", ca], "need a --url with https://"),
        (https, "--ca-file names the authority"),
        ([*https, "--ca-file", key], "--ca-file must hold PEM"),
        ([*https, "--ca-file", ca], "--cert-file that it trusts"),
        ([*https, "--cert-file", cert], "a PEM certificate and its key"),
        (apart, "set TAILRACE_KEY_PASSWORD"),
    ):
        result = tailrace(*args)
        assert (result.exit_code, advice in result.stderr) == (1, True), result.stderr


def test_completion(serve):
    flow = "a->b.MirrorSourceConnector"
    tailrace = serve({"GET /connectors": (200, ["archive", flow, "a\nb", "other"])})

    def complete(line, **more):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        shown = tailrace(_TAILRACE_COMPLETE="bash_complete", **words, **more).stdout
        return [item.partition(",")[2] for item in shown.split()]

    assert complete("tailrace pau") == ["pause"]
    assert complete("tailrace apply --dr") == ["--dry-run"]
    for verb in ("pause", "update", "connector get", "preview"):
        assert complete(f"tailrace {verb} a") == ["archive", shlex.quote(flow)]
    assert complete("tailrace preview ./") == ["./"]
    assert complete("tailrace pause a", TAILRACE_URL="ftp://127.0.0.1") == []
    assert "_TAILRACE_COMPLETE=zsh_complete" in tailrace("completion", "zsh").stdout


def test_a_misspelt_verb_and_a_missing_token_get_advice(serve):
    tailrace = serve({"GET /connectors/a/config": (401, {"message": "Send a header"})})
    assert "Did you mean pause?" in tailrace("pasue", "a").stderr
    assert "give --token" in tailrace("get", "a").stderr


def test_help_lists_every_verb_once():
    shown = CliRunner().invoke(main, ["--help"]).stdout
    listed = [line.split()[0] for line in shown.splitlines() if line[:3].strip() and line[0] == " "]
    declared = [verb for verbs in VERB_FILES.values() for verb in verbs]
    assert sorted(declared) == sorted(main.commands)
    assert [verb for verb in declared if listed.count(verb) != 1] == []


#: Runs each verb that needs no more than a name or a file, and prints the libraries then loaded.
EVERY_VERB = """
import sys, click
before = set(sys.modules)
from click.testing import CliRunner
from tailrace.app.cli import main

def call(command, words):
    if isinstance(command, click.Group):
        context = click.Context(command)
        for verb in command.list_commands(context):
            call(command.get_command(context, verb), [*words, verb])
    elif "ca_file" in [each.name for each in command.params]:
        count = sum(isinstance(each, click.Argument) for each in command.params)
        CliRunner().invoke(main, words + sys.argv[1:] * count, input="", catch_exceptions=False)

call(main, [])
own = lambda name: name.split(".")[: 1 + name.startswith("tailrace.")]
loaded = {".".join(own(name)) for name in sys.modules.keys() - before}
print(*(name for name in loaded - sys.stdlib_module_names if name[0] != "_"), sep="\\n")
"""
LIGHT = {
    *("click", "orjson", "yaml", "cython_runtime", "jproperties", "six"),
    *("tailrace", "tailrace.app", "tailrace.config", "tailrace.core", "tailrace.service"),
}


def test_client_verbs_import_nothing_heavy(serve, server, files):
    serve({})
    env = {k: v for k, v in os.environ.items() if not k.startswith("TAILRACE_")}
    command = [sys.executable, "-c", EVERY_VERB, files / "a.yaml"]
    loaded = subprocess.check_output(command, text=True, env=env | {"TAILRACE_URL": server.address})
    assert set(loaded.split()) - LIGHT == set()
    assert len(server.calls) > 20
