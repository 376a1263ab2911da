"""`connector.class=transfer`: the common keys. The key `target` names the connector that runs."""

from tailrace.agents.job import Connector
from tailrace.targets.transfer.settings import TransferSettings

CONNECTOR = Connector(TransferSettings, has_targets=True)
