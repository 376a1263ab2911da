"""A client's security, in the form that Faust takes for its own connections."""

from collections.abc import Callable
from typing import Any

import faust
from aiokafka.abc import AbstractTokenProvider
from faust.auth import Credentials, OAuthCredentials, SASLCredentials, SSLCredentials

from tailrace.config.clients import Client
from tailrace.config.renewal import RenewingContext
from tailrace.config.sasl import Bearer, Password
from tailrace.wire.tokens import Tokens, tokens_for


class _CurrentTokens(AbstractTokenProvider):
    def __init__(self, current: Callable[[], Client]) -> None:
        self._current = current

    async def token(self) -> str:
        return await self._tokens().token()

    def extensions(self) -> dict[str, str]:
        return self._tokens().extensions()

    def _tokens(self) -> Tokens:
        login = self._current().login
        assert isinstance(login, Bearer)
        return tokens_for(login)


def broker_credentials(current: Callable[[], Client]) -> Credentials | None:
    """Each new connection takes the client as it is then, but see `renew_password`."""
    client = current()
    context = None if client.tls is None else RenewingContext(lambda: current().tls or {})
    match client.login:
        case Password(mechanism, username, password):
            return SASLCredentials(
                username=username, password=password, mechanism=mechanism, ssl_context=context
            )
        case Bearer():
            return OAuthCredentials(oauth_cb=_CurrentTokens(current), ssl_context=context)
    return SSLCredentials(context) if context else None


def renew_password(app: faust.App, client: Client) -> None:
    """Neither Faust nor aiokafka has a public way to change it for a client that runs."""
    credentials, login = app.conf.broker_credentials, client.login
    if not (isinstance(credentials, SASLCredentials) and isinstance(login, Password)):
        return
    credentials.username, credentials.password = login.username, login.password
    drivers: Any = app
    producer, consumer = drivers.producer._producer, drivers.consumer._thread._consumer
    for running in filter(None, (producer and producer.client, consumer and consumer._client)):
        running._sasl_plain_username, running._sasl_plain_password = login.username, login.password
