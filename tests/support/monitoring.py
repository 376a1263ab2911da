"""What the example alerts and dashboard ask of Prometheus."""

import json
import re
from pathlib import Path

import yaml

ALERTS = Path(__file__).parents[2] / "examples/monitoring/alerts.yaml"


def alert_rules():
    return [
        rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]
    ]


def _targets():
    panels = json.loads(ALERTS.with_name("dashboard.json").read_text())["panels"]
    return [target for panel in panels for target in panel["targets"]]


def dashboard_queries():
    return [target["expr"].replace("$__rate_interval", "1m") for target in _targets()]


def names_in_use():
    """For each query, its metrics, and the labels that it or its texts name."""
    uses = [(rule["expr"], " ".join(rule["annotations"].values())) for rule in alert_rules()]
    uses += [(target["expr"], target.get("legendFormat", "")) for target in _targets()]
    for query, text in uses:
        grouped = " ".join(re.findall(r"\b(?:by|on) \((.*?)\)", query))
        labels = re.findall(r"\w+", grouped) + re.findall(r'(\w+)=~?"', query)
        labels += re.findall(r"(?:\$labels\.|{{)(\w+)", text)
        # Prometheus adds these two.
        yield re.findall(r"\b(?:tailrace|process)_\w+", query), set(labels) - {"instance", "job"}
