"""Runs each test that takes `target` or `live_target` on every target that can pass it."""

import importlib
import secrets

import pytest

from tailrace.core import plugins
from tailrace.testing import FakeKafka
from tests.support.plugins import forgetting_plugins_and_secrets
from tests.transfer.runs import Run
from tests.transfer.targets import ADAPTERS, memory
from tests.transfer.targets.base import ABILITIES


def _adapter(entry):
    module, _, name = entry.partition(":")
    return getattr(importlib.import_module(f"tests.transfer.targets.{module}"), name)


def pytest_generate_tests(metafunc):
    for fixture, need in (("target", "fake kafka"), ("live_target", "workers")):
        if fixture not in metafunc.fixturenames:
            continue
        needs = {need, *getattr(metafunc.function, "needs", ())}
        chosen = []
        for adapter in map(_adapter, ADAPTERS):
            assert needs | adapter.cannot <= ABILITIES
            if not needs & adapter.cannot:
                marks = [pytest.mark.slow] if adapter.slow else []
                chosen.append(pytest.param(adapter, id=adapter.__name__.lower(), marks=marks))
        metafunc.parametrize(fixture, chosen, indirect=True)


def _opened(adapter, request, fake):
    target = adapter(request.getfixturevalue, f"t_{secrets.token_hex(4)}")
    target.fake = fake
    request.addfinalizer(target.close)
    return target


@pytest.fixture
def target(request):
    return _opened(request.param, request, FakeKafka())


@pytest.fixture
def live_target(request):
    return _opened(request.param, request, None)


@pytest.fixture
def run(request):
    """A transfer into a database in memory."""
    return Run(_opened(memory.Memory, request, FakeKafka()))


@pytest.fixture(scope="module")
def memory_target(tmp_path_factory):
    with forgetting_plugins_and_secrets():
        plugins.search_also([str(memory.install(tmp_path_factory.mktemp("memory")))])
        yield
