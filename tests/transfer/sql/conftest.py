import secrets

import pytest

from tailrace.testing import FakeKafka
from tests.transfer.targets.sql import Greenplum, Mysql, Postgresql


def pytest_generate_tests(metafunc):
    """A test that takes `db` runs on those that `only` names, or on all three."""
    if "db" in metafunc.fixturenames:
        adapters = getattr(metafunc.function, "adapters", (Postgresql, Greenplum, Mysql))
        chosen = [
            pytest.param(each, id=each.__name__.lower(), marks=[pytest.mark.slow] * each.slow)
            for each in adapters
        ]
        metafunc.parametrize("db", chosen, indirect=True)


@pytest.fixture
def db(request):
    target = request.param(request.getfixturevalue, f"t_{secrets.token_hex(4)}")
    target.fake = FakeKafka()
    yield target
    target.close()
