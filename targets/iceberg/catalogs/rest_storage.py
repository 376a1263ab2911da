"""The access to its store that a REST catalog gives with each table."""

import math
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from tailrace.core.errors import Fatal
from tailrace.targets.iceberg.leases import Lease
from tailrace.targets.iceberg.storage import Access, Warehouse
from tailrace.targets.iceberg.storage_settings import S3_SCHEMES, Keys, StorageSettings

Config = Mapping[str, str]
#: Each prefix of locations, with no scheme, and its config. The longest comes first.
Grants = list[tuple[str, Config]]

#: AWS's shortest session, for temporary keys that come with no expiry.
UNSTATED_SECONDS = 900
#: With a clock that is ahead, not every file must ask the catalog.
SHORTEST_SECONDS = 1
AWS_ENDPOINT = re.compile(r"https://[\w.-]+\.amazonaws\.com(\.cn)?")


class Vending:
    def __init__(self, settings: StorageSettings, own: Warehouse, shared: Config) -> None:
        """`shared` is the catalog's config for all its tables."""
        self._settings = settings
        self._own = own
        self._shared = shared

    def warehouse(
        self, loaded: Mapping[str, Any], reload: Callable[[], Mapping[str, Any]]
    ) -> Warehouse:
        """For a table, from the catalog's answer to a load. `reload` gets a new answer."""
        lease = Lease(lambda: self._grants(reload()), self._grants(loaded))

        def access(location: str) -> Access:
            path = location.partition("://")[2]
            config = next(each for prefix, each in lease.current() if path.startswith(prefix))
            return self._access(config, location)

        return Warehouse(access, self._own)

    def _grants(self, loaded: Mapping[str, Any]) -> tuple[Grants, float]:
        common = _texts(self._shared) | _texts(loaded.get("config") or {})
        grants: Grants = []
        for credential in loaded.get("storage-credentials") or ():
            scheme, _, prefix = credential["prefix"].partition("://")
            if scheme in S3_SCHEMES:
                grants.append((prefix, common | _texts(credential["config"])))
        grants.sort(key=lambda grant: -len(grant[0]))
        grants.append(("", common))
        return grants, min(_seconds_left(config) for _, config in grants)

    def _access(self, config: Config, location: str) -> Access:
        if config.get("s3.sse.type", "none").lower() != "none":
            raise Fatal("the catalog asks for s3.sse.type, which is not supported")
        own = Access.of(self._settings)
        endpoint = config.get("s3.endpoint", "").rstrip("/")
        region = config.get("client.region") or config.get("s3.region") or own.region
        # It becomes part of a host's name.
        if not re.fullmatch(r"[\w-]+", region, re.ASCII):
            raise Fatal("the catalog gives a client.region that is no region's name")
        may_delete = own.may_delete and config.get("s3.delete-enabled", "").lower() != "false"
        names = ("access-key-id", "secret-access-key", "session-token")
        if keys := Keys.of(*(config.get(f"s3.{name}") for name in names)):
            style = config.get("s3.path-style-access")
            in_host = style.lower() == "false" if style else own.bucket_in_host
            return Access(region, endpoint or own.endpoint, in_host, keys, may_delete)
        if endpoint and not own.endpoint and not AWS_ENDPOINT.fullmatch(endpoint):
            raise Fatal(
                f"the catalog keeps its files at {endpoint} and gives no credentials for them, "
                "and the worker's go only where its config says: set iceberg.catalog.s3.endpoint, "
                "or iceberg.catalog.header.X-Iceberg-Access-Delegation=vended-credentials"
            )
        return self._own.access(location)._replace(region=region, may_delete=may_delete)


def _texts(config: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in config.items() if value is not None}


def _seconds_left(config: Config) -> float:
    expiry = config.get("s3.session-token-expires-at-ms", "")
    if expiry.isdecimal():
        return max(int(expiry) / 1000 - time.time(), SHORTEST_SECONDS)
    return UNSTATED_SECONDS if config.get("s3.session-token") else math.inf
