import click
import pytest

from tailrace.app.flag_values import keys_from_flags, milliseconds, pairs
from tailrace.core.errors import InvalidConfig


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("servers=a:1,b:2, alias=x", {"servers": "a:1,b:2", "alias": "x"}),
        ("topics=a,b,empty=,pem=AB==", {"topics": "a,b", "empty": "", "pem": "AB=="}),
        ('jaas=M password="a,b=c";,k=v', {"jaas": 'M password="a,b=c";', "k": "v"}),
        ("^;^template=a,b=c;k=v", {"template": "a,b=c", "k": "v"}),
        ("fields:key,value,url:http://h/?a=b", {"fields": "key,value", "url": "http://h/?a=b"}),
    ],
)
def test_a_value_may_hold_commas(text, expected):
    assert pairs("--flag", [text]) == expected


@pytest.mark.parametrize("text", ["hunter2", "=hunter2", "a=hunter2,a=2", "s:hunter2:1,b:2", ""])
def test_unclear_pairs_are_refused_without_their_values(text):
    with pytest.raises(click.BadParameter) as refusal:
        pairs("--flag", [text])
    assert "hunter2" not in refusal.value.format_message()


def test_values_from_files_and_variables(tmp_path, monkeypatch):
    (tmp_path / "pin").write_bytes(b" 1,a=2 \r\n\r\n")
    monkeypatch.setenv("PIN", "3")
    keys = keys_from_flags("--flag", ["a=0"], [f"b={tmp_path / 'pin'}"], ["c=PIN"])
    assert keys == {"a": "0", "b": " 1,a=2", "c": "3"}
    monkeypatch.delenv("PIN")
    with pytest.raises(InvalidConfig, match="PIN: is not set"):
        keys_from_flags("--flag", [], [], ["c=PIN"])


def test_durations():
    for text in ("90", "90s", "1.5m", "1m 30s", "PT1M30S", "90000ms"):
        assert milliseconds("--flag", text) == 90_000
    for text in ("", "-1s", "1w", "soon", "1m30"):
        with pytest.raises(click.BadParameter):
            milliseconds("--flag", text)
