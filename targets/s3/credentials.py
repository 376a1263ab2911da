"""Whom requests are signed as: a key pair, the worker's own identity, or an assumed role."""

import asyncio
from dataclasses import dataclass
from functools import cache
from typing import Any

from aiobotocore.config import AioConfig
from aiobotocore.credentials import AioCredentials, AioRefreshableCredentials
from aiobotocore.session import AioSession

from tailrace.core.errors import Transient
from tailrace.targets.s3.connection import Connection, Role
from tailrace.targets.s3.errors import explained

STS_CONFIG = AioConfig(connect_timeout=5, read_timeout=20, retries={"total_max_attempts": 1})
#: Renewal is tried from this share of a session's end, and requests wait for it from the second.
RENEWAL_SHARE, LAST_SHARE = 1 / 3, 1 / 15


@dataclass
class _Known:
    """A session's credential provider, when there is nothing to look for."""

    credentials: Any

    async def load_credentials(self) -> Any:
        return self.credentials


@cache
def _loader() -> Any:
    """One for the worker: it holds the service's parsed description, which takes megabytes."""
    session = AioSession()
    session.warm_up_loader_caches("s3")
    return session.get_component("data_loader")


def _new_session(credentials: Any = None) -> AioSession:
    session = AioSession()
    session.register_component("data_loader", _loader())
    if credentials:
        session.register_component("credential_provider", _Known(credentials))
    return session


async def sign_in(connection: Connection) -> AioSession:
    """A session that has credentials, and renews them by itself."""
    pair = connection.key_pair and AioCredentials(*connection.key_pair)
    session = await asyncio.to_thread(_new_session, pair)
    with explained("looking for AWS credentials", {}):
        if not pair and connection.links:
            chain = session.get_component("credential_provider")
            chain.providers = [link for link in chain.providers if link.METHOD in connection.links]
        if await session.get_credentials() is None:
            raise Transient(
                "the worker found no AWS credentials; "
                "set aws.access.key.id and aws.secret.access.key, or give the worker a role"
            )
    if connection.role is None:
        return session
    return await asyncio.to_thread(_new_session, await _assume(session, connection.role))


async def _assume(session: AioSession, role: Role) -> AioRefreshableCredentials:
    request = {
        "RoleArn": role.arn,
        "RoleSessionName": role.session_name,
        "DurationSeconds": role.seconds,
        **({"ExternalId": role.external_id} if role.external_id else {}),
    }
    advice = {"AccessDenied": "the credentials need sts:AssumeRole, and the role must trust them"}

    async def fetch() -> dict[str, str]:
        with explained(f"assuming the role {role.arn}", advice):
            async with session.create_client(
                "sts", region_name=role.region, endpoint_url=role.endpoint, config=STS_CONFIG
            ) as sts:
                reply = await sts.assume_role(**request)
        if not (granted := reply.get("Credentials")):
            raise Transient(f"assuming the role {role.arn} failed: the reply holds no credentials")
        return {
            "access_key": granted["AccessKeyId"],
            "secret_key": granted["SecretAccessKey"],
            "token": granted["SessionToken"],
            "expiry_time": granted["Expiration"].isoformat(),
        }

    # botocore's own margin is 15 minutes: it would renew the shortest session for each request.
    return AioRefreshableCredentials.create_from_metadata(
        await fetch(),
        fetch,
        "assume-role",
        advisory_timeout=role.seconds * RENEWAL_SHARE,
        mandatory_timeout=role.seconds * LAST_SHARE,
    )
