import secrets

import pytest

from tailrace.testing import FakeKafka
from tests.transfer.targets.mongodb import MongoReplicaSet, MongoStandalone
from tests.transfer.targets.opensearch import OpenSearch


def _fixture(*adapters):
    @pytest.fixture(params=adapters, ids=lambda adapter: adapter.__name__.lower())
    def opened(request):
        target = request.param(request.getfixturevalue, f"t_{secrets.token_hex(4)}")
        target.fake = FakeKafka()
        yield target
        target.close()

    return opened


any_store = _fixture(MongoReplicaSet, MongoStandalone, OpenSearch)
without_transactions = _fixture(MongoStandalone, OpenSearch)
mongo = _fixture(MongoReplicaSet, MongoStandalone)
replica_set = _fixture(MongoReplicaSet)
standalone = _fixture(MongoStandalone)
search = _fixture(OpenSearch)
