"""Running `verify` in tests, with a worker or with none."""

from tailrace.agents.plan import make_plan
from tailrace.app.client import Client, connector_path
from tailrace.config.environment import BROKER, load_worker_settings
from tailrace.service.verify import verify


def _options(given):
    return {name.replace("_", "-"): str(value) for name, value in given.items()}


async def verified(config, bootstrap, **options):
    worker, _ = load_worker_settings({BROKER: bootstrap})
    plan = make_plan({key: str(value) for key, value in config.items()}, worker)
    return [line async for line in verify(plan, _options(options))][-1]


def ask(worker, name, **options):
    path = connector_path(name, "verify")
    return [*Client(worker.url, None).stream("POST", path, _options(options))][-1]


def problems(report):
    fields = ("problem", "partition", "first", "last")
    return [tuple(finding[field] for field in fields) for finding in report["findings"]]
