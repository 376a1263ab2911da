"""The SASL exchange that starts a session, or renews one on the same connection."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from aiokafka.conn import OAuthAuthenticator, SaslPlainAuthenticator, ScramAuthenticator

from tailrace.config.sasl import Bearer, Login
from tailrace.wire import apis
from tailrace.wire.codes import Code, Refused
from tailrace.wire.schema import Api
from tailrace.wire.tokens import tokens_for

Call = Callable[[Api, Mapping[str, Any]], Awaitable[Any]]


async def log_in(call: Call, login: Login, address: str) -> float:
    """The seconds for which the session lasts, or 0 for no limit."""
    refused = f"Kafka at {address} refuses the {login.mechanism} login"
    steps = _authenticator(login)
    # Before the handshake, so that a slow token endpoint is not the broker's to wait for.
    step = await steps.step(None)
    offer = await call(apis.SASL_HANDSHAKE, {"mechanism": login.mechanism})
    if offer.error == Code.UNSUPPORTED_SASL_MECHANISM:
        raise Refused(f"{refused}: sasl.mechanism must be one of {', '.join(offer.mechanisms)}")
    if offer.error:
        raise Refused(f"{refused}: this port does not use SASL; check security.protocol")
    while step:
        answer = await call(apis.SASL_AUTHENTICATE, {"data": [step[0]]})
        if answer.error:
            raise Refused(f"{refused}: {answer.reason}")
        if isinstance(login, Bearer) and answer.data:
            tokens_for(login).forget()
            raise Refused(f"{refused}: {bytes(answer.data[:200]).decode(errors='replace')}")
        try:
            step = await steps.step(bytes(answer.data))
        except (ValueError, KeyError, AssertionError):
            raise Refused(f"Kafka at {address} cannot prove that it knows the password") from None
    return answer.lifetime_ms / 1000


def _authenticator(login: Login) -> Any:
    if isinstance(login, Bearer):
        return OAuthAuthenticator(sasl_oauth_token_provider=tokens_for(login))
    options = {
        "loop": asyncio.get_running_loop(),
        "sasl_plain_username": login.username,
        "sasl_plain_password": login.password,
    }
    if login.mechanism == "PLAIN":
        return SaslPlainAuthenticator(**options)
    return ScramAuthenticator(sasl_mechanism=login.mechanism, **options)
