import os
import shutil

import pytest

from tests.app.conftest import QUICK, probe, probe_env  # noqa: F401
from tests.support.console import TOKENS, Console, GuardedWorker, chromium, path_of


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("the console's tests need `chromium` on the PATH")
    with chromium() as started:
        yield started


@pytest.fixture(scope="session")
def new_guarded_worker(unique, probe_env):  # noqa: F811
    settings = QUICK | {"offset.flush.interval.ms": 500}
    return lambda kafka, tokens=TOKENS: GuardedWorker(
        kafka.bootstrap, unique("cluster"), settings, probe_env | tokens
    )


@pytest.fixture(scope="session")
def guarded_worker(kafka, new_guarded_worker):
    with new_guarded_worker(kafka) as started:
        yield started


@pytest.fixture
def worker(guarded_worker):
    yield guarded_worker
    for name in guarded_worker.api("GET", "/connectors"):
        guarded_worker.api("DELETE", path_of(name))


@pytest.fixture
def console(browser, worker):
    opened = Console(browser, worker.url)
    yield opened
    opened.close()
