"""The pages in which Yandex's and Google's APIs list connectors."""

import base64
from collections.abc import Iterable
from hashlib import sha256

from tailrace.core.errors import InvalidConfig

DEFAULT_PAGE, MAX_PAGE = 100, 1000
MARK = b"v1:"
#: Yandex's token has at most 100 characters, and so only this much of a name.
NAME_BYTES = 64


def page_of(names: Iterable[str], size: int, token: str, token_field: str) -> tuple[list[str], str]:
    """The names after `token`, and the next page's token if more remain."""
    try:
        after = base64.b64decode(token, b"-_", validate=True)
    except ValueError:
        after = b""
    if token and not after.startswith(MARK):
        raise InvalidConfig({token_field: "is not the token that an earlier page gave"})
    rest = sorted((name for name in names if _place(name) > after), key=_place)
    page = rest[: min(size or DEFAULT_PAGE, MAX_PAGE)]
    return page, "" if page == rest else base64.urlsafe_b64encode(_place(page[-1])).decode()


def _place(name: str) -> bytes:
    """Orders by name, and long names that start alike by a digest."""
    whole = name.encode()
    return MARK + whole[:NAME_BYTES] + (sha256(whole).digest()[:8] if whole[NAME_BYTES:] else b"")
