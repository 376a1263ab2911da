"""A client's security, in the form that Faust takes for its own connections."""

from faust.auth import Credentials, OAuthCredentials, SASLCredentials, SSLCredentials

from tailrace.config.clients import Client
from tailrace.config.renewal import RenewingContext
from tailrace.config.sasl import Bearer, Password
from tailrace.wire.tokens import tokens_for


def broker_credentials(client: Client) -> Credentials | None:
    context = None if client.tls is None else RenewingContext(client.tls)
    match client.login:
        case Password(mechanism, username, password):
            return SASLCredentials(
                username=username, password=password, mechanism=mechanism, ssl_context=context
            )
        case Bearer() as login:
            return OAuthCredentials(oauth_cb=tokens_for(login), ssl_context=context)
    return SSLCredentials(context) if context else None
