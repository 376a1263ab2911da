"""Programs from conda-forge."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tailrace.testing.sandbox.downloads import cached, import_extra


def installed(package: str, version: str) -> Path:
    """The prefix that holds this package and its dependencies."""
    rattler = import_extra("rattler")

    async def install(prefix: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"{package}={version}"],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, show_progress=False)

    return cached(f"conda-{package}-{version}", package, lambda prefix: _run(install(prefix)))


def clone(prefix: Path, destination: Path) -> Path:
    """Install the same packages elsewhere. A plain copy would keep the paths built into them."""
    rattler = import_extra("rattler")
    records = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    _run(rattler.install(records, destination, show_progress=False))
    return destination


def _run(work: Coroutine[Any, Any, None]) -> None:
    # The caller's thread may be running an event loop already.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, work).result()
