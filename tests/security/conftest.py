import pytest

from tests.support.secured import SecuredKafka


@pytest.fixture(scope="package")
def broker():
    with SecuredKafka() as server:
        server.add_scram_user("root")
        yield server
