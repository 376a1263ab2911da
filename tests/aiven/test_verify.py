"""`verify` on what Aiven's own S3 sink wrote: `pytest tests/aiven --aiven FOLDER`."""

import pytest

from tests.aiven.cases import CASES
from tests.aiven.test_aiven import run_aiven, topics  # noqa: F401
from tests.delivery.jobs import s3_keys
from tests.support.verify import verified


@pytest.mark.parametrize("case", CASES)
async def test_aivens_files_raise_no_alarm(case, aiven, topics, kafka, minio, bucket):  # noqa: F811
    kind, keys = CASES[case]
    config = {"name": bucket, "topics": topics[kind], **s3_keys(minio, bucket), **keys}
    run_aiven(aiven, kafka.bootstrap, config)
    report = await verified(config, kafka.bootstrap)
    assert (report["verdict"], report["findings"]) == ("ok", [])
