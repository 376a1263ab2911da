from pathlib import Path

import pytest

from tailrace.testing.sandbox import ConnectWorker

#: A partition's few records come in one poll, so no flush falls between them.
PROPERTIES = {"offset.flush.interval.ms": 1000, "consumer.max.poll.records": 5000}


@pytest.fixture(scope="session")
def aiven(request):
    """One Connect worker with Aiven's S3 sink."""
    if not (folder := request.config.getoption("--aiven")):
        pytest.skip("needs --aiven FOLDER")
    jars = list(Path(folder).rglob("*.jar"))
    assert jars, f"{folder} holds no jars"
    bootstrap = request.getfixturevalue("kafka").bootstrap
    flags = ("-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
    with ConnectWorker(bootstrap, PROPERTIES, jars, flags, version="4.0.0") as worker:
        yield worker
