"""Each parser alone, on one thread, with no broker and no target."""

import asyncio
import itertools
from dataclasses import replace

from benchmarks.backlog import Shape, pool_events
from benchmarks.encodings import Encoding
from benchmarks.jobs import TAILRACE, Job, Options
from benchmarks.measure import Run, sizes, timed_here
from benchmarks.outputs import Output
from benchmarks.rig import BenchmarkError, Rig
from benchmarks.transfers import texts
from benchmarks.transfers.records import JSON_LINES, UPDATES, as_records
from tailrace.core.errors import Unready
from tailrace.core.records import Records
from tailrace.formats.parsers.base import Parser
from tailrace.formats.parsers.settings import ParserSettings

#: What a task fetches of one partition at a time.
_BATCH_BYTES = 4 << 20


def _job(name: str, encoding: Encoding, records: int) -> Job:
    """`encoding.keys` are the parser's. Each record must give one row."""
    shape = Shape("none", _BATCH_BYTES, encoding=encoding)
    return Job(f"parser-{name}", shape, Output, {}, records, runs={TAILRACE: _measure})


def _measure(rig: Rig, job: Job, side: str, options: Options) -> Run:
    encoding, url = job.shape.encoding, rig.registry.url
    keys = {name: value.replace("{registry}", url) for name, value in encoding.keys.items()}
    parse = ParserSettings.parse(keys)[0].make_parser()
    pool = as_records(pool_events(0), encoding.encoder(url), encoding.key_of)
    wanted = sizes(job, side, options)[1]
    step = min(wanted, len(pool), len(pool) * _BATCH_BYTES // pool.nbytes)
    cuts = [pool.between(start, start + step) for start in range(0, len(pool) - step + 1, step)]
    batches = list(itertools.islice(itertools.cycle(cuts), wanted // step))
    asyncio.run(_warm_up(parse, batches[0]))
    rows = size = 0

    def work() -> None:
        nonlocal rows, size
        for changes in itertools.chain.from_iterable(map(parse, batches)):
            if changes.fallback is not None:
                rows, size = rows + len(changes), size + changes.rows.nbytes

    run = timed_here(rig, step * len(batches), work)
    if rows != run.records:
        raise BenchmarkError(f"The parser gave {rows:,} good rows, not {run.records:,}.")
    return replace(run, output_bytes=size)


async def _warm_up(parse: Parser, batch: Records) -> None:
    while True:
        try:
            parse(batch)
            return
        except Unready as unready:
            await unready.prepare()


JOBS = (
    _job("json", JSON_LINES, 1_000_000),
    _job("tskv", texts.TSKV, 1_000_000),
    _job("audit-trails", texts.AUDIT_TRAILS, 150_000),
    _job("cloud-logging", texts.CLOUD_LOGGING, 600_000),
    _job("debezium", UPDATES, 400_000),
    _job("debezium-registry", texts.REGISTERED_UPDATES, 400_000),
    _job("raw", Encoding(keys={"parser": "raw", "parser.value.type": "json"}), 3_000_000),
    _job("none", Encoding(keys={"parser": "none"}), 10_000_000),
)
