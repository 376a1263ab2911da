"""The keys of the OpenSearch target."""

from contextlib import AbstractAsyncContextManager

from tailrace.targets.documents.settings import DocumentSettings
from tailrace.targets.transfer.database import Database
from tailrace.targets.transfer.extras import needs_extra
from tailrace.targets.transfer.readback import Reader


class OpenSearchSettings(DocumentSettings):
    def open_database(self) -> AbstractAsyncContextManager[Database]:
        with needs_extra("opensearch"):
            from tailrace.targets.opensearch.database import connect

        return connect(self)

    def open_reader(self) -> AbstractAsyncContextManager[Reader]:
        with needs_extra("opensearch"):
            from tailrace.targets.opensearch.reading import reading

        return reading(self)
