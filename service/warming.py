"""Making a worker ready for a connector, while another worker still runs it."""

from tailrace.agents.plan import Plan


async def warm_up(plan: Plan) -> None:
    """A preview loads the libraries and compiled loops that the connector's records need."""
