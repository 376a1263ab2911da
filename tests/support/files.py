"""Records through a sink's pipeline and format, into files, with no store."""

from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings
from tailrace.core.columns import rows_by
from tests.support.archive import s3_config


def planned(output_type, keys=None):
    config = s3_config({"format.output.type": output_type, **(keys or {})})
    return make_plan(config, WorkerSettings())


def converted(plan, records):
    result, failures = plan.pipeline(records)
    assert not failures
    return result


def files_of(plan, *batches):
    """The bytes of one file for each shape, in the order of their first records."""
    files, encoders = plan.settings.file_format(), {}
    for records in batches:
        records = converted(plan, records)
        shares = [("", records)]
        if shapes := files.shapes(records):
            groups = sorted(rows_by(shapes.codes), key=min)
            shares = [(shapes.names[shapes.codes[rows[0]]], records.take(rows)) for rows in groups]
        for name, share in shares:
            if name not in encoders:
                encoders[name] = files.open()
            encoders[name].write(share)
    for encoder in encoders.values():
        encoder.close()
    return [bytes(encoder.output) for encoder in encoders.values()]
