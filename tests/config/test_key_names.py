"""A secret that was pasted into the name of a key is not repeated."""

import pytest

from tailrace.agents.plan import make_plan
from tailrace.config.environment import load_worker_settings
from tailrace.config.files import flatten, parse_properties
from tailrace.config.secrets import masked
from tailrace.core.errors import InvalidConfig

S3 = {"name": "a", "connector.class": "s3", "topics": "t", "aws.s3.bucket.name": "bucket"}
PASTED = [
    "aws.secret.access.key hunter2",
    "password:hunter2",
    " consumer.override.ssl.key.password = hunter2",
    "transforms.t.token=hunter2",
]


@pytest.mark.parametrize("name", PASTED)
def test_it_is_refused_and_if_stored_is_masked_and_can_be_removed(name):
    with pytest.raises(InvalidConfig, match="give the key and the value apart") as refusal:
        flatten({name: []})
    assert "hunter2" not in f"{refusal.value} {masked({name: ''}, [])}"
    assert flatten({name: None}) == {name.strip(): None}


@pytest.mark.parametrize("name", ["transforms.my token.type", "iceberg.table.tokens:v2.id-columns"])
def test_names_that_users_choose_may_hold_anything(name):
    assert flatten({name: "x"}) == {name: "x"}


def test_unknown_keys_are_shown_without_what_may_be_a_value():
    wrapped = parse_properties("unheard.of=1\nMIIhunter2==\n")
    notes = make_plan(S3 | wrapped | {"pin hunter2": "x"}, load_worker_settings({})[0]).notes
    assert [*notes] == ["unheard.of", "MI********", "pin ********"]
