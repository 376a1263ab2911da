import secrets

import pytest

from tailrace.testing import FakeKafka
from tests.transfer.targets import columns, mongodb, opensearch, sql
from tests.transfer.verify.proofs import Proof

DATABASES = (
    *(sql.Postgresql, sql.Greenplum, sql.Mysql, mongodb.MongoReplicaSet, opensearch.OpenSearch),
    *(columns.ClickHouse, columns.Ydb, columns.Ytsaurus),
)


def pytest_generate_tests(metafunc):
    """A test that takes `proof` runs on the targets that `only` names, or on every database."""
    if "proof" in metafunc.fixturenames:
        chosen = [
            pytest.param(each, id=each.__name__.lower(), marks=[pytest.mark.slow] * each.slow)
            for each in getattr(metafunc.function, "adapters", DATABASES)
        ]
        metafunc.parametrize("proof", chosen, indirect=True)


@pytest.fixture
def proof(request, kafka):
    target = request.param(request.getfixturevalue, f"t_{secrets.token_hex(4)}")
    target.fake = FakeKafka()
    yield Proof(target, kafka)
    target.close()
