"""The bounds of a history, and the secrets of a rollback."""

import os
from base64 import b85encode

import pytest

from tailrace.config.secrets import MASK, Scrubber
from tailrace.service.history import history_of
from tailrace.service.revisions import MAX_SPEC_BYTES, next_history, with_newest_secrets
from tailrace.tables.history import MAX_REVISIONS, History, Revision
from tailrace.tables.specs import Spec


def through(configs, **fields):
    spec = Spec(name="a")
    for config in configs:
        more = {"state": "RUNNING", "config": config, "secret_keys": ["pin"], **fields}
        after = spec.model_copy(update=more)
        spec = after.model_copy(update={"history": next_history(spec, after)})
    return spec


def numbers(spec):
    return [each["revision"] for each in history_of(spec)["revisions"]]


def noise():
    return b85encode(os.urandom(200_000)).decode()


def test_a_history_is_bounded_in_count_and_bytes():
    assert numbers(through({"n": str(n)} for n in range(30))) == [
        *range(30, 30 - MAX_REVISIONS, -1)
    ]
    large = noise()
    assert numbers(through({"n": str(n), "pem": large} for n in range(4))) == [4, 3, 2, 1]
    for fields in ({}, {"transfer": {"fields": noise() * 2}}):
        spec = through(({"pem": noise()} for _ in range(4)), **fields)
        assert numbers(spec) == [4] and len(spec.encode()) <= MAX_SPEC_BYTES


def test_a_new_worker_scrubs_old_secrets():
    spec = through([{"pin": "old-pin", "url": "http://u:old-word@h"}, {"pin": "new-pin"}])
    History.of(spec.history).teach(scrubber := Scrubber())
    assert scrubber.scrub("old-pin old-word") == f"{MASK} {MASK}"
    assert "old-" not in str(history_of(spec))


@pytest.mark.parametrize(
    ("old", "now", "expected"),
    [
        ({"pin": "1", "n": "1"}, {"pin": "2", "n": "2"}, {"pin": "2", "n": "1"}),
        ({"pin": "1", "a.host": "x"}, {"pin": "2", "a.host": "y"}, None),
        ({"pin": "1"}, {"pin": "2", "a.endpoint": "y"}, None),
        ({"pin": "1", "a.user": "x"}, {"pin": "2", "a.user": "y"}, None),
        ({"pin": "1"}, {}, None),
        ({"pin": "1", "n": "1"}, {"pin": "${secret:p}"}, {"pin": "${secret:p}", "n": "1"}),
        ({"pin": "1", "a.host": "x"}, {"pin": "${secret:p}", "a.host": "y"}, None),
        ({"u": "http://u:1@x"}, {"u": "http://u:2@x"}, {"u": "http://u:2@x"}),
        ({"u": "http://u:1@x"}, {"u": "http://u:2@y"}, None),
        ({"pin": "1", "hook.url": "x"}, {"hook.url": "y"}, None),
    ],
)
def test_a_secret_stays_with_its_address_and_owner(old, now, expected):
    wanted, present = (
        Revision(number=number, config=config, secret_keys=["pin", "hook.url"])
        for number, config in enumerate((old, now))
    )
    assert with_newest_secrets(wanted, [present])[0] == (expected or old)
