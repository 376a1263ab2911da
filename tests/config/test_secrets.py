import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.config.keys import Settings, key
from tailrace.config.secrets import MASK, Scrubber, masked, secret_keys, unmasked
from tailrace.core.errors import InvalidConfig


class Example(Settings):
    pin: str = key("pin", "", "", secret=True, formerly="old_pin")
    token_file: str = key("token.file", "", "")
    catalog: dict[str, str] = key("catalog.*", {}, "")


def test_which_keys_are_secret():
    secret = ["pin", "old_pin", "catalog.s3.secret-access-key", "catalog.jdbc.password", "x.APIKey"]
    plain = {"token.file": "a", "catalog.uri": "b", "catalog.token-refresh": "true", "bypass": "c"}
    assert secret_keys(Example, dict.fromkeys(secret, "x") | plain) == secret


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://me:{}@db:5432/x",
        "http://:{}@[::1]/x",
        "jdbc:postgresql://db:5432/x?user=me@corp&password={}&ssl=true",
        "jdbc:sqlserver://db;user=me;Password={};encrypt=true",
        "http://a:1,http://me:{}@b:2",
        "https://fn/run?code={}&zipcode=9",
        "https://fn/run?sort_key=at&api_key={}",
    ],
)
@pytest.mark.parametrize("password", ["hunter2", "p@ss/w:rd", "1234"])
def test_passwords_inside_urls(template, password):
    config = {"uri": template.format(password)}
    assert masked(config, ()) == {"uri": template.format(MASK)}
    assert Scrubber(config).scrub(f"bad password {password}.") == f"bad password {MASK}."


def test_a_lone_user_name_is_a_token_in_an_http_url_only():
    config = {"a": "https://t0ken@registry/x", "b": "postgresql://me@db/x", "c": "http://h/a@b"}
    assert masked(config, ()) == config | {"a": f"https://{MASK}@registry/x"}


@settings(derandomize=True, max_examples=200, database=None)
@given(st.dictionaries(st.sampled_from(["pin", "uri", "a"]), st.text(":/@?&=*a1 pwd", max_size=20)))
def test_what_is_shown_can_be_sent_back(config):
    assert unmasked(masked(config, ["pin"]), config, ["pin"]) == config


@pytest.mark.parametrize(
    "change",
    [
        {"aws.s3.endpoint": "elsewhere"},
        {"catalog.warehouse": "s3://other"},
        {"connector.class": "other"},
        {"source.cluster.bootstrap.servers": "other:1"},
        {"uri": f"http://me:{MASK}@elsewhere"},
    ],
)
def test_a_mask_does_not_follow_a_new_address(change):
    stored = {"pin": "1234", "uri": "http://me:hunter2@here"}
    shown = masked(stored, ["pin"])
    assert unmasked(shown | {"topics": "t"}, stored, ["pin"]) == stored | {"topics": "t"}
    with pytest.raises(InvalidConfig):
        unmasked(shown | change, stored, ["pin"])


def test_a_mask_does_not_pass_to_another_plugin():
    stored = {"transforms.a.type": "Hash", "transforms.a.salt": "1234", "transforms.b.type": "B"}
    secret = ["transforms.a.salt"]
    shown = masked(stored, secret)
    assert unmasked(shown | {"transforms.b.type": "C"}, stored, secret)[secret[0]] == "1234"
    with pytest.raises(InvalidConfig, match="must be sent again"):
        unmasked(shown | {"transforms.a.type": "Other"}, stored, secret)


def test_a_quoted_secret_is_scrubbed():
    assert Scrubber({"pin": "a\\b\ncd"}, ["pin"]).scrub(repr("a\\b\ncd")) == f"'{MASK}'"
