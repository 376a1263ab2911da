"""What a connector's credentials may say, and where they may be sent."""

import json
from typing import Any

from yarl import URL

GOOGLE_TOKEN_URL = "https://oauth2.googleapis.com/token"
#: Google's other types name a file to read, a program to run or a URL to fetch.
REQUIRED_FIELDS = {
    "service_account": ("client_email", "private_key"),
    "authorized_user": ("client_id", "client_secret", "refresh_token"),
}
OPTIONAL_FIELDS = ("private_key_id", "quota_project_id", "token_uri", "universe_domain")


def is_googles(address: str) -> bool:
    url = URL(address)
    host = url.host or ""
    is_known = host.endswith(".googleapis.com") or host == "accounts.google.com"
    return url.scheme == "https" and is_known and _is_plain(address)


def read_identity(text: str, endpoint: str | None) -> dict[str, str]:
    """The fields that are used of a credentials file. A `ValueError` quotes none of it."""
    document = _parse(text)
    kind = document.get("type")
    if not isinstance(kind, str) or kind not in REQUIRED_FIELDS:
        raise ValueError(
            "should have the type service_account or authorized_user. For any other, set "
            "GOOGLE_APPLICATION_CREDENTIALS on the worker and gcs.credentials.default=true"
        )
    names = ("type", *REQUIRED_FIELDS[kind], *OPTIONAL_FIELDS)
    fields = {name: value for name in names if isinstance(value := document.get(name), str)}
    if missing := [name for name in REQUIRED_FIELDS[kind] if not fields.get(name)]:
        raise ValueError(f"lacks {' and '.join(missing)}")
    if not _may_give_tokens(fields.setdefault("token_uri", GOOGLE_TOKEN_URL), endpoint):
        raise ValueError("has a token_uri that is neither Google's nor on gcs.endpoint")
    return fields


def _parse(text: str) -> dict[str, Any]:
    try:
        # A properties file turns each \n of the private key into a line break.
        document = json.loads(text.removeprefix("\ufeff"), strict=False)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise ValueError("should be a JSON object, as in a service account's key file")
    return document


def _may_give_tokens(address: str, endpoint: str | None) -> bool:
    try:
        is_local = endpoint is not None and URL(address).origin() == URL(endpoint).origin()
        return is_googles(address) or (is_local and _is_plain(address))
    except ValueError:
        return False


def _is_plain(address: str) -> bool:
    """Parsers differ on which host a URL with one of these names."""
    return address.isascii() and not any(char in "@\\" or char <= " " for char in address)
