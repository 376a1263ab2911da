import os
from pathlib import Path

import pytest

from tailrace.config.files import Definition
from tailrace.config.mm2_file import read_connector_files
from tailrace.core.errors import InvalidConfig

EXPECTED = Definition("é", {"name": "é", "tasks.max": "2", "topics": "a,b", "on": "true"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.properties", "name=é\ntasks.max=2\ntopics=a,b\non=true\n"),
        (
            "a.properties",
            "\ufeffname = \\u00e9 \r\n# c\r\ntasks.max: 2\r\ntopics=a,\\\r\n  b\r\non true",
        ),
        ("a.JSON", '\ufeff{"name": "é", "tasks.max": 2, "topics": "a,b", "on": true, "no": null}'),
        ("a.json", '{"name": "é", "config": {"tasks.max": 2, " topics": "a,b", "on": true}}'),
        (
            "a.json",
            '{"name": "é", "config": {"tasks.max": 2, "topics": "a,b", "on": true},'
            ' "tasks": [{"connector": "é", "task": 0}], "type": "sink"}',
        ),
    ],
)
def test_spellings_of_one_connector(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    (tmp_path / "README.md").write_text("not a connector")
    (tmp_path / ".#a.json").write_text("an editor's")
    assert read_connector_files([tmp_path]).plain == {tmp_path / name: EXPECTED}


def test_numbers_stay_as_written(tmp_path):
    (tmp_path / "a.json").write_text('{"name": 7, "a": 1.50, "b": 123456789012345678901234567890}')
    [file] = read_connector_files([tmp_path]).plain.values()
    assert file.config == {"name": "7", "a": "1.50", "b": "123456789012345678901234567890"}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.json", b'{"name": "a",}', "line 1 column 14"),
        ("a.json", b'{"name": "a", "config": {}, "topics": "t"}', "topics: belongs inside config"),
        ("a.properties", b"topics=t", "name: is required"),
        ("a.properties", "name=a".encode("utf-16"), "is not UTF-8"),
        ("a.properties", rb"name=\u12", "a.properties"),
        pytest.param("a.properties", b"#" * 300_000, "is over 256 KiB", id="large"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InvalidConfig, match=name) as refusal:
        read_connector_files([tmp_path])
    assert message in str(refusal.value)


def test_two_files_cannot_share_a_name(tmp_path):
    for name in ("a.properties", "b.properties"):
        (tmp_path / name).write_text("name=same")
    with pytest.raises(InvalidConfig, match=r"b\.properties: name: .*a\.properties"):
        read_connector_files([tmp_path])


def test_a_pipe_is_read_once_and_never_by_a_worker():
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "w") as writer:
        writer.write("name: a\n")
        writer.close()
        pipe = Path(f"/dev/fd/{reading}")
        with pytest.raises(InvalidConfig, match="pipe: save it as a file"):
            read_connector_files([pipe])
        assert read_connector_files([pipe], with_pipes=True).names == {"a"}
