import json
from pathlib import Path

import pytest

from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("job", ["mirror", "s3", "gcs", "iceberg", "transfer", "publish"])
def test_an_example_connector_is_valid(job):
    example = json.loads((EXAMPLES / f"{job}.json").read_text())
    plan = make_plan({"name": example["name"], **example["config"]}, WorkerSettings())
    assert plan.notes == {}
