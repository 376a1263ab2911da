"""YTsaurus's client, kept from the tokens and settings in a worker's home directory."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tailrace.config.tls import nameless_file

if TYPE_CHECKING:
    from tailrace.targets.ytsaurus.settings import YtsaurusSettings

REQUEST_MS = 60_000


@contextmanager
def _empty_profile() -> Iterator[None]:
    """On import the driver reads ~/.yt/config, which may hold a token, unless it has this file."""
    variable = "YT_CONFIG_PATH"
    before = os.environ.get(variable)
    with tempfile.NamedTemporaryFile("w") as profile:
        print("{}", file=profile, flush=True)
        os.environ[variable] = profile.name
        try:
            yield
        finally:
            del os.environ[variable]
            if before is not None:
                os.environ[variable] = before


with _empty_profile():
    import yt.logger
    from yt import yson
    from yt.common import YtError
    from yt.wrapper import YtClient
    from yt.wrapper.driver import make_formatted_request, make_request
    from yt.wrapper.http_helpers import _get_session

__all__ = ["YtClient", "YtError", "connect", "make_formatted_request", "make_request", "yson"]

# It would print the server's errors, which quote rows.
yt.logger.LOGGER.disabled = True


@contextmanager
def connect(settings: "YtsaurusSettings") -> Iterator[YtClient]:
    once = {"enable": False}
    config = {
        "backend": "http",
        "api_version": "v4",
        # With no token of ours, it would read ~/.yt/token and then ask an SSH agent.
        "enable_token": settings.token is not None,
        "allow_receive_token_by_current_ssh_session": False,
        "apply_remote_patch_at_start": None,
        "dynamic_table_retries": once,
        "proxy": {
            # A tablet transaction lives in the proxy that started it.
            "enable_proxy_discovery": False,
            "retries": once,
            "request_timeout": REQUEST_MS,
            "heavy_request_timeout": REQUEST_MS,
            "content_encoding": "identity",
        },
    }
    client = YtClient(settings.url, settings.token, config)
    authority = nameless_file((settings.tls_ca or "").encode())
    with _get_session(client) as session, authority as authority_path:
        # No ~/.netrc and no proxy.
        session.trust_env = False
        session.max_redirects = 0
        # The driver's own option for authorities would apply to the whole process.
        session.verify = authority_path if settings.tls_ca else True
        yield client
