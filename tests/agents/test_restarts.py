import pytest

from tailrace.agents.restarts import RestartBackoff
from tailrace.config.restart import MAX_BACKOFF, MIN_BACKOFF, POLICY, RestartSettings
from tailrace.core.errors import InvalidConfig
from tailrace.service.runs import stop_only
from tailrace.tables.specs import Spec
from tailrace.tables.status import Report


def test_waits_double_up_to_the_longest_and_start_afresh_after_healthy_running():
    backoff = RestartBackoff()

    def wait_after(*stretches):
        now = 0
        for seconds, is_well in stretches:
            backoff.observe(now, is_well=is_well)
            now += seconds
        return backoff.wait_after_failure(now, 60, 1800)

    assert [wait_after((5, True)) for _ in range(7)] == [60, 120, 240, 480, 960, 1800, 1800]
    assert wait_after((400, True), (5000, False), (400, True)) == 1800
    assert wait_after((300, True), (300, True), (5, False)) == 60
    assert wait_after((5, True)) == 120


def test_the_keys_of_the_policy():
    def limits(keys):
        return RestartSettings.parse({POLICY: "Automatic", **keys})[0].restart_backoff_ms

    assert limits({}) == (60_000, 1_800_000)
    assert limits({MAX_BACKOFF: "5000"}) == (5000, 5000)
    assert limits({MIN_BACKOFF: "3600000"}) == (3_600_000, 3_600_000)
    with pytest.raises(InvalidConfig, match="is less than"):
        limits({MIN_BACKOFF: "2000", MAX_BACKOFF: "1000"})
    assert RestartSettings.parse({MIN_BACKOFF: "2000"})[1] == {MIN_BACKOFF: f"{POLICY} is off"}


def test_rows_that_know_of_neither_open():
    spec = Spec.decode(b'{"format":1,"name":"a","state":"RUNNING","tasks":2,"run":"r"}')
    assert (spec.stopped_tasks, spec.first_task) == ([], 0)
    assert Report.decode(b'{"format":1,"state":"FAILED","run":"r"}').is_lasting_failure


def test_only_the_task_that_takes_over_the_chores_is_disturbed():
    def renewed(before, after):
        spec = Spec(name="a", tasks=3, stopped_tasks=before)
        return sorted(map(int, stop_only(spec, after)["task_runs"]))

    assert renewed([], [1]) == [1]
    assert renewed([], [0]) == renewed([0], []) == [0, 1]
    assert renewed([0, 1], [0, 1, 2]) == [2]
    assert renewed([1], [1]) == []
