"""The archive job under the keys of Confluent's S3 sink."""

from tailrace.agents.archive import VERIFIER, archive
from tailrace.agents.job import Connector
from tailrace.targets.confluent.settings import ConfluentSettings
from tailrace.targets.objects.probe import probe

CONNECTOR = Connector(ConfluentSettings, archive, probe=probe, verifier=VERIFIER)
