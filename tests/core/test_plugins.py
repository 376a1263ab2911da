import shutil
import sys

import pytest

from tailrace.config.providers import resolve_worker
from tailrace.config.reference import reference, whole_reference
from tailrace.config.worker import WorkerSettings
from tailrace.core import plugins
from tailrace.core.errors import InvalidConfig
from tailrace.service.plugins import list_plugins
from tests.support.plugins import forgetting_plugins_and_secrets, write_package

TRANSFORMS = "org.apache.kafka.connect.transforms"
SOURCE = """
from tailrace.config.keys import Settings
from tailrace.formats.transforms import Transform
ONE, TWO = Transform(Settings, print), Transform(Settings, repr)
"""


@pytest.fixture(autouse=True)
def clean():
    with forgetting_plugins_and_secrets():
        yield


def start(*paths):
    """The notes of a worker with this plugin.path."""
    return WorkerSettings.parse(resolve_worker({"plugin.path": ",".join(map(str, paths))}))[1]


def refusal_of(kind, name):
    with pytest.raises(InvalidConfig) as refusal:
        plugins.load(kind, name, "key")
    return refusal.value.problems["key"]


@pytest.mark.parametrize(
    ("kind", "alias", "name"),
    [
        ("transform", " Cast$Value ", f"{TRANSFORMS}.Cast$Value"),
        ("transform", "regexrouter", f"{TRANSFORMS}.RegexRouter"),
        ("predicate", "HasHeaderKey", f"{TRANSFORMS}.predicates.HasHeaderKey"),
        ("provider", "EnvVar", "org.apache.kafka.common.config.provider.EnvVarConfigProvider"),
        ("connector", "IcebergSink", "org.apache.iceberg.connect.IcebergSinkConnector"),
        ("converter", "json", "json"),
    ],
)
def test_aliases(kind, alias, name):
    assert [entry.name for entry in plugins.named(kind, alias)] == [name]


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        (f"{TRANSFORMS}.Cast", [f"write {TRANSFORMS}.Cast$Key or {TRANSFORMS}.Cast$Value"]),
        ("Cast", ["Cast$Key or Cast$Value"]),
        (f"{TRANSFORMS}.RegexRuoter", [f"did you mean {TRANSFORMS}.RegexRouter?"]),
        ("com.acme.Hash$Key", ['as "com.acme.Hash$Key"', "tailrace.transforms", "docs/plugins.md"]),
        ("com.acme.RegexRouter", ["port the class"]),
        ("this:s", ["no transform named"]),
    ],
)
def test_unknown_names(name, parts):
    refusal = refusal_of("transform", name)
    assert all(part in refusal for part in parts), refusal
    assert "this" not in sys.modules


def test_the_layouts_of_plugin_path(tmp_path):
    for name, folder in (("flat", "a"), ("nested", "b/c"), ("zipped", "z"), ("alone", "y")):
        write_package(tmp_path / folder, name, SOURCE, {"transform": {name: "ONE"}})
    for folder, wheel in (("z", "b/z-1-py3-none-any.whl"), ("y", "y-1-py3-none-any.whl")):
        shutil.move(shutil.make_archive(tmp_path / "w", "zip", tmp_path / folder), tmp_path / wheel)
    assert start(tmp_path / "a", tmp_path / "b", tmp_path / "y-1-py3-none-any.whl") == {}
    for name in ("flat", "nested", "zipped", "alone"):
        assert plugins.load("transform", name, "key").apply is print


def test_what_plugin_path_cannot_use_is_reported(tmp_path):
    (tmp_path / "java" / "lib").mkdir(parents=True)
    (tmp_path / "java" / "lib" / "sink.jar").touch()
    (tmp_path / "java" / "loose.py").touch()
    good = write_package(tmp_path / "python" / "good", "good", SOURCE, {"transform": {"G": "ONE"}})
    (good / "fast-1-cp311-cp311-linux_x86_64.whl").touch()
    bad = write_package(tmp_path / "python" / "bad", "bad", "", {})
    (bad / "bad-1.0.dist-info" / "entry_points.txt").write_text("[tailrace.transforms]\nnonsense")
    notes = start(tmp_path / "java", tmp_path / "absent", tmp_path / "python")
    assert {name.rpartition("/")[2][:4]: why.split()[1] for name, why in notes.items()} == {
        "java": "holds",
        "abse": "such",
        "bad": "packages",
        "fast": "a",
    }
    assert [path for path in sys.path if path.startswith(str(tmp_path))] == [str(good)]
    assert plugins.load("transform", "G", "key")


def test_a_plugin_takes_the_place_of_nothing(tmp_path):
    names = {f"{TRANSFORMS}.Filter": "ONE", "com.acme.RegexRouter": "ONE"}
    write_package(tmp_path, "greedy", SOURCE, {"transform": names})
    (tmp_path / "tailrace" / "extra").mkdir(parents=True)
    (tmp_path / "tabnanny.py").write_text("raise SystemExit")
    start(tmp_path)
    assert str(tmp_path) not in __import__("tabnanny").__file__
    with pytest.raises(ImportError):
        __import__("tailrace.extra")
    for name in (f"{TRANSFORMS}.Filter", "RegexRouter"):
        assert [entry.dist.name for entry in plugins.named("transform", name)] == ["tailrace"]
    assert plugins.load("transform", "com.acme.RegexRouter", "key").apply is print


def test_an_ambiguous_alias_is_refused(tmp_path):
    start(write_package(tmp_path, "twins", SOURCE, {"transform": {"a.X": "ONE", "b.X": "TWO"}}))
    assert refusal_of("transform", "X") == "'X' is ambiguous; write a.X or b.X"


async def test_broken_plugins_harm_nothing_else(tmp_path):
    write_package(tmp_path, "needy", "import absent_library", {"connector": {"needy": "X"}})
    write_package(tmp_path, "quitter", "raise SystemExit(3)", {"converter": {"quitter": "X"}})
    write_package(tmp_path, "muddled", SOURCE, {"predicate": {"muddled": "ONE"}})
    start(tmp_path)
    assert refusal_of("connector", "needy") == (
        "the connector needy of the package needy cannot be imported: "
        "ModuleNotFoundError: No module named 'absent_library'"
    )
    assert "SystemExit: 3" in refusal_of("converter", "quitter")
    assert "Predicate, but muddled:ONE is a tailrace.formats" in refusal_of("predicate", "muddled")
    types = {row["class"]: row["type"] for row in await list_plugins(connectors_only=False)}
    assert (types["needy"], types["s3"], types["file"]) == ("unknown", "sink", "configprovider")
    assert types[f"{TRANSFORMS}.Cast$Key"] == "transformation"
    assert types["org.apache.kafka.connect.storage.SimpleHeaderConverter"] == "header_converter"
    assert whole_reference().count("\nUnusable: ") == 3


def test_a_key_and_value_pair_share_a_section():
    section = reference("Cast")
    assert section.startswith(f"## Transform `Cast`\n\nNamed `{TRANSFORMS}.Cast$Key`, `")
    assert section == reference("Cast$Key")
    assert whole_reference().count("## Transform `Cast`") == 1


def test_a_partitioner_keeps_its_names_though_one_is_built_in(tmp_path):
    java = "io.confluent.connect.storage.partitioner"
    names = ("com.acme.FieldPartitioner", "hourly", f"{java}.DailyPartitioner")
    write_package(tmp_path, "acme", "", {"partitioner": dict.fromkeys(names, "ANY")})
    start(tmp_path)

    def owners(*names):
        return [entry.dist.name for name in names for entry in plugins.named("partitioner", name)]

    assert owners(*names, "field", "Field", "FieldPartitioner", "Hourly", "daily") == ["acme"] * 8
    assert owners(f"{java}.FieldPartitioner", "default", "TimeBased") == ["tailrace"] * 3
