"""Google's `Connector` resource as a flat config."""

import random

import pytest

from tailrace.config import google
from tailrace.config.restart import MAX_BACKOFF, MIN_BACKOFF, POLICY, WEEK_MS, RestartSettings
from tailrace.core.errors import InvalidConfig

POLICY_FIELD = "taskRestartPolicy"
OLD = {"configs": {"a.b": "1", "c_d": "2"}, POLICY_FIELD: {"minimumBackoff": "5s"}}


def config_of(body):
    return google.to_config(google.read_connector(body))


def test_any_policy_survives_the_trip():
    dice = random.Random(1)
    for _ in range(300):
        config = {"topics": "t", POLICY: dice.choice(["off", "automatic"])}
        keys = dice.sample([MIN_BACKOFF, MAX_BACKOFF], dice.randrange(3))
        config |= {key: str(dice.randint(100, dice.choice([5000, WEEK_MS]))) for key in keys}
        resource = google.from_config(config)
        assert resource["configs"] == {"topics": "t"} and config_of(resource) == config


def test_an_empty_policy_has_googles_waits_and_none_restarts_nothing():
    settings = RestartSettings.parse(config_of({"task_restart_policy": {}}))[0]
    assert (settings.restart_policy, settings.restart_backoff_ms) == ("automatic", (6e4, 18e5))
    for body in ({}, {POLICY_FIELD: None}, {POLICY_FIELD: {"taskRetryDisabled": True}}):
        assert RestartSettings.parse(config_of(body))[0].restart_policy == "off"


def test_a_provided_wait_stays_a_key():
    config = {POLICY: "automatic", MIN_BACKOFF: "${env:WAIT}"}
    assert config_of(google.from_config(config)) == config


@pytest.mark.parametrize("wait", ["60", "1m", "0s", "-5s", "9e99s", "1.infs", "s", True, [], {}])
def test_a_bad_wait_is_named(wait):
    with pytest.raises(InvalidConfig, match=r"^connector\.taskRestartPolicy\.minimumBackoff: must"):
        config_of({POLICY_FIELD: {"minimumBackoff": wait}})


def test_a_key_may_not_contradict_the_policy():
    with pytest.raises(InvalidConfig, match="disagrees"):
        config_of({"configs": {POLICY: "off"}, POLICY_FIELD: {}})


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ("configs", OLD | {"configs": {"a.b": "9"}}),
        ("name, configs.`a.b`,state", OLD | {"configs": {"a.b": "9", "c_d": "2"}}),
        ("configs.c_d", OLD | {"configs": {"a.b": "1"}}),
        ("task_restart_policy", OLD | {POLICY_FIELD: {"maximumBackoff": "7s"}}),
        ("taskRestartPolicy.minimum_backoff", OLD | {POLICY_FIELD: {}}),
        (
            "taskRestartPolicy.maximumBackoff",
            OLD | {POLICY_FIELD: {"minimumBackoff": "5s", "maximumBackoff": "7s"}},
        ),
    ],
)
def test_a_mask_changes_only_what_it_names(mask, expected):
    sent = {"configs": {"a.b": "9"}, POLICY_FIELD: {"maximumBackoff": "7s"}}
    assert google.updated(OLD, sent, mask) == expected


@pytest.mark.parametrize("mask", ["", " , ", "config", "configs.", "configs.cD", "*,configs"])
def test_a_bad_mask_is_refused(mask):
    with pytest.raises(InvalidConfig, match=r"^updateMask: "):
        google.updated(OLD, {"configs": {}}, mask)
