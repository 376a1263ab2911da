"""The jobs of transfers and of publish."""

from importlib import import_module

from benchmarks.jobs import Job

#: Each of these has a sequence `JOBS`, and imports no driver until one of them runs.
_MODULES: tuple[str, ...] = (
    "clickhouse",
    "documents",
    "parsing",
    "publish",
    "sql",
    "streams",
)


def transfer_jobs() -> dict[str, Job]:
    modules = (import_module(f"{__name__}.{name}") for name in _MODULES)
    return {job.name: job for module in modules for job in module.JOBS}
