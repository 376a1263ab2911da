"""The archive job on Google Cloud Storage."""

from tailrace.agents.archive import VERIFIER, archive
from tailrace.agents.job import Connector
from tailrace.targets.gcs.settings import GcsSettings
from tailrace.targets.objects.probe import probe

CONNECTOR = Connector(GcsSettings, archive, probe=probe, verifier=VERIFIER)
