"""`--file`: running `restore` or `verify` with no worker."""

import os
from collections.abc import Callable, Mapping
from contextlib import aclosing
from importlib import import_module
from pathlib import Path
from typing import Any

import uvloop

from tailrace.agents.plan import make_plan
from tailrace.config.environment import BROKER, load_worker_settings
from tailrace.config.files import blaming, definition, read_document
from tailrace.config.secrets import unmasked


def run_from_file(
    verb: str,
    path: Path,
    broker: str | None,
    options: Mapping[str, str],
    show: Callable[[Any], None],
) -> None:
    worker, _ = load_worker_settings({**os.environ, **({BROKER: broker} if broker else {})})
    # Whoever runs the command may read these files anyway.
    worker = worker.model_copy(update={"store_paths": (os.sep,)})
    document = read_document(path)
    with blaming(path):
        plan = make_plan(unmasked(definition(document).config, stored={}, secret=()), worker)

    run = getattr(import_module(f"tailrace.service.{verb}"), verb)

    async def follow() -> None:
        async with aclosing(run(plan, options)) as reports:
            async for report in reports:
                show(report)

    uvloop.run(follow())
