"""Blocking AWS clients, and whom they sign as: given keys, the worker, or an assumed role."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.loaders import create_loader
from botocore.session import Session

from tailrace.core.errors import Transient
from tailrace.targets.iceberg.leases import Lease
from tailrace.targets.iceberg.storage_settings import Keys, StorageSettings

#: A write that the client repeated could be refused because its first try was taken.
ONE_TRY = Config(connect_timeout=5, read_timeout=30, retries={"total_max_attempts": 1})

#: One for the worker: it holds the services' parsed descriptions, which take megabytes.
_loader = cache(create_loader)


def _session() -> Session:
    session = Session()
    session.register_component("data_loader", _loader())
    return session


@contextmanager
def calling(action: str) -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError, UnicodeDecodeError) as error:
        # For a wrong signature, the lines after the first repeat the request with its token.
        cause = str(error).partition("\n")[0]
        raise Transient(f"cannot {action}: {cause}") from None


def client(service: str, region: str, endpoint: str | None, keys: Keys) -> Any:
    return _session().create_client(
        service,
        region_name=region,
        endpoint_url=endpoint,
        aws_access_key_id=keys.access_key,
        aws_secret_access_key=keys.secret_key,
        aws_session_token=keys.token,
        config=ONE_TRY,
    )


def identity(settings: StorageSettings, keys: Keys | None) -> Callable[[], Keys]:
    """Gives the keys to sign with now. That may block, and raise `Transient`."""
    if keys and not settings.role_arn:
        return lambda: keys
    own = _workers_identity(settings)
    return Lease(partial(_assume, settings, own)).current if settings.role_arn else own


def _workers_identity(settings: StorageSettings) -> Callable[[], Keys]:
    if keys := settings.provider_keys:
        return lambda: keys
    session = _session()
    session.set_config_variable("region", settings.region)
    if links := settings.credential_links:
        with calling("find AWS credentials"):
            chain = session.get_component("credential_provider")
        chain.providers = [link for link in chain.providers if link.METHOD in links]

    def current() -> Keys:
        with calling("find AWS credentials"):
            if (found := session.get_credentials()) is None:
                raise Transient("the worker found no AWS credentials: set keys, or give it a role")
            return Keys(*found.get_frozen_credentials()[:3])

    return current


def _assume(settings: StorageSettings, own: Callable[[], Keys]) -> tuple[Keys, float]:
    external = {"ExternalId": settings.role_external_id} if settings.role_external_id else {}
    with calling(f"assume the role {settings.role_arn}"):
        granted = client("sts", settings.region, None, own()).assume_role(
            RoleArn=settings.role_arn,
            RoleSessionName=settings.role_session_name,
            DurationSeconds=settings.role_seconds,
            **external,
        )["Credentials"]
    keys = Keys(granted["AccessKeyId"], granted["SecretAccessKey"], granted["SessionToken"])
    return keys, settings.role_seconds
