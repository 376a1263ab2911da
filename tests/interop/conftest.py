"""Tests against Spark and the Java sink. They download a gigabyte, so they run only when named."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent


def pytest_ignore_collect(collection_path, config):
    named = (config.invocation_params.dir / arg.partition("::")[0] for arg in config.args)
    return None if any(path.resolve().is_relative_to(HERE) for path in named) else True


@pytest.fixture(scope="session")
def spark(minio):
    from tests.support.spark import Spark

    with Spark(minio) as server:
        yield server
