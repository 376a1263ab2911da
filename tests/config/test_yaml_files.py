import json
import random
from contextlib import suppress

import pytest

from tailrace.config.files import Definition
from tailrace.config.mm2_file import read_connector_files
from tailrace.config.yaml_text import parse_yaml
from tailrace.core.errors import InvalidConfig

BOMB = "a: &a [x, x]\n" + "".join(f"k{n}: &a [*a, *a, *a]\n" for n in range(50))


@pytest.mark.parametrize(
    "text",
    ["no", "On", "007", "0x1F", "1e3", "1.10", "1_000", "12:30", "2026-01-31", ".inf", "", "a#b"],
)
def test_a_value_stays_as_typed(text):
    assert parse_yaml(f"key: {text}\nno: 1") == {"key": text, "no": "1"}


def test_only_a_bare_null_is_no_value():
    read = parse_yaml("a: null\nb: ~\nc: 'null'\nd: !!str null\ne: |\n  x\n  y\n")
    assert read == {"a": None, "b": None, "c": "null", "d": "null", "e": "x\ny\n"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "name: é\ntasks.max: 2"),
        ("a.YML", '\ufeff---\r\n# c\r\n"name": é  # c\r\ntasks.max: "2"\r\n---\r\n'),
        ("a.yml", "name: é\nconfig:\n  tasks.max: 2\ntasks:\n- {connector: é, task: 0}\n"),
    ],
)
def test_spellings_of_one_connector(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    expected = Definition("é", {"name": "é", "tasks.max": "2"})
    assert read_connector_files([tmp_path]).plain == {tmp_path / name: expected}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\ntopics: t\n' topics': u", "line 3: topics is given twice"),
        ("name: a\ntasks:\n  max: 1", "tasks: must be text"),
        ("name: a\ntopics: [t, u]", "topics: must be text"),
        ("name: a\npassword: &hunter2", "line 2: anchors"),
        ("name: a\npassword: !hunter2", "line 2: anchors"),
        ("name: a\npassword: *hunter2", "line 2: anchors"),
        ("name: a\npassword: hunter2: x", "line 2: is not YAML"),
        ("name: a\ntemplate: {{topic}}", "line 2: has a key that is not text: put quotes"),
        ("name: a\n\ttopics: t", "in place of tabs"),
        ("name: a\n---\nname: b", "several documents"),
        ('name: "\\UFFFFFFFF"', "a wrong escape"),
        ('name: "\\ud800"', "is not valid Unicode"),
        ("name: \0", "control character"),
        ("name=a", "must be lines of `key: value`"),
        ("", "must be lines of `key: value`"),
        pytest.param(BOMB, "line 1: anchors", id="bomb"),
        pytest.param("a: " + "[" * 200_000, "nested too deeply", id="deep"),
    ],
)
def test_a_refusal_names_the_cause_and_no_value(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InvalidConfig, match=r"a\.yaml") as refusal:
        read_connector_files([tmp_path])
    assert message in str(refusal.value) and "hunter2" not in str(refusal.value)


def test_any_text_is_read_or_refused_and_comes_back_from_quotes():
    rng = random.Random(1)
    for _ in range(500):
        text = "".join(rng.choices("ab1 \n\t:-?#&*!|>%'\"\\{}[],é", k=rng.randrange(12)))
        assert parse_yaml(f"key: {json.dumps(text)}") == {"key": text}
        with suppress(InvalidConfig):
            assert isinstance(parse_yaml(text), dict)
