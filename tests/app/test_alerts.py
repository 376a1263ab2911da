"""The example alerts and dashboard, through Prometheus's own tool."""

import shutil
import subprocess

import pytest
import yaml

from tests.support.monitoring import ALERTS, alert_rules, dashboard_queries

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")

#: For each alert, an hour of series in which it fires for `bad`, and not for `good`.
CASES = {
    "TaskFailed": {
        'task_state{connector="bad",state="FAILED"}': "1x60",
        'task_state{connector="good",state="RUNNING"}': "1x60",
    },
    "TaskRetrying": {
        'task_retrying{connector="bad"}': "1x60",
        'task_retrying{connector="good"}': "0x55 1x5",
    },
    "PartitionsHeld": {
        'held_partitions{connector="bad"}': "2x60",
        'held_partitions{connector="good"}': "0x60",
    },
    "LagHigh": {
        'lag_seconds{connector="bad"}': "0+60x60",
        'lag_seconds{connector="good"}': "300x60",
    },
    "RetentionRunningOut": {
        'retention_left_seconds{connector="bad"}': "7200-60x60",
        'lag_seconds{connector="bad"}': "79200+60x60",
        'retention_left_seconds{connector="good"}': "3540x60",
        'lag_seconds{connector="good"}': "60x60",
    },
    "NoCommits": {
        'uncopied_records{connector="bad"}': "5x60",
        'task_state{connector="bad",state="RUNNING"}': "1x60",
        'uncopied_records{connector="good"}': "5x60",
        'task_state{connector="good",state="RUNNING"}': "1x60",
        'last_commit_timestamp_seconds{connector="good"}': "0+60x60",
        'uncopied_records{connector="paused"}': "5x60",
        'task_state{connector="paused",state="PAUSED"}': "1x60",
    },
    "DeadLetters": {
        'records_skipped_total{connector="bad"}': "_x55 1x5",
        'records_skipped_total{connector="good"}': "7x60",
    },
    "MemoryBudgetFull": {
        'memory_used_bytes{instance="bad"}': "99x60",
        'memory_limit_bytes{instance="bad"}': "100x60",
        'memory_used_bytes{instance="good"}': "75x60",
        'memory_limit_bytes{instance="good"}': "100x60",
    },
    "WorkerDown": {
        'up{job="tailrace",instance="bad"}': "1x50 0x10",
        'up{job="tailrace",instance="good"}': "1x60",
    },
    "KafkaAway": {'kafka_up{instance="bad"}': "0x60", 'kafka_up{instance="good"}': "1x60"},
}


def promtool(folder, verb, document):
    (path := folder / "given.yaml").write_text(yaml.safe_dump(document))
    done = subprocess.run(["promtool", verb, "rules", path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_and_the_dashboards_queries_are_valid(tmp_path):
    rules = [{"record": f"q{n}", "expr": query} for n, query in enumerate(dashboard_queries())]
    groups = [*yaml.safe_load(ALERTS.read_text())["groups"], {"name": "panels", "rules": rules}]
    promtool(tmp_path, "check", {"groups": groups})


def test_each_alert_fires_for_its_fault_alone(tmp_path):
    def case(alert):
        series = CASES[alert.removeprefix("Tailrace")]
        label = "connector" if "connector" in next(iter(series)) else "instance"
        firing = f'count by ({label}) (ALERTS{{alertname="{alert}",alertstate="firing"}})'
        expected = [{"labels": f'{{{label}="bad"}}', "value": 1}]
        return {
            "interval": "1m",
            "input_series": [
                {"series": name if name.startswith("up{") else f"tailrace_{name}", "values": values}
                for name, values in series.items()
            ],
            "promql_expr_test": [{"expr": firing, "eval_time": "1h", "exp_samples": expected}],
        }

    tests = [case(rule["alert"]) for rule in alert_rules()]
    promtool(tmp_path, "test", {"rule_files": [str(ALERTS)], "tests": tests})
