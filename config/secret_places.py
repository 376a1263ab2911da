"""Where a stored secret may stand in a config, and the form that it takes there.

Other values are split, parsed, listed and written into records, in ways that no scrubbing follows.
So whoever could put a secret into any key could read it back.
"""

import re
from collections.abc import Collection, Mapping

from tailrace.config.sasl import JAAS, jaas_options
from tailrace.config.secrets import SECRET_NAME
from tailrace.config.vault import SECRET, names_in
from tailrace.core.errors import InvalidConfig

#: A name's end must look secret, since users choose the middle of some: `iceberg.table.NAME.x`.
CREDENTIAL_NAME = re.compile(
    rf"(?:{SECRET_NAME.pattern})[^.]*$|(jaas\.config|(keystore|secret)\.key)$", re.IGNORECASE
)
#: Errors name the host of even a secret URL.
URL_NAME = re.compile(r"ur[il]$", re.IGNORECASE)
JAAS_CREDENTIAL = re.compile(r"password$|secret$", re.IGNORECASE)


def check_places(config: Mapping[str, str], credentials: Collection[str]) -> None:
    """Raises `InvalidConfig`, whatever the secrets' values are."""
    problems = {}
    for name, value in config.items():
        for used in names_in({name: value}, ()):
            if used.kind != SECRET:
                continue
            if name not in credentials or URL_NAME.search(name):
                problems[name] = (
                    f"{used.reference} may stand only in a key that holds a password, a token or"
                    " a private key, where it is never shown"
                )
            elif _is_inside_jaas(name, value, used.reference):
                try:
                    options = jaas_options(value).items()
                except InvalidConfig as error:
                    problems[name] = error.problems[JAAS]
                    continue
                passwords = [text for option, text in options if JAAS_CREDENTIAL.search(option)]
                if passwords.count(used.reference) != value.count(used.reference):
                    problems[name] = f'{used.reference} must be all of it, or of password="..."'
    if problems:
        raise InvalidConfig(problems)


def as_text_in(name: str, value: str, reference: str, secret: str) -> str:
    """What replaces a reference in a key's value."""
    return (
        re.sub(r"""["'\\]""", r"\\\g<0>", secret)
        if _is_inside_jaas(name, value, reference)
        else secret
    )


def _is_inside_jaas(name: str, value: str, reference: str) -> bool:
    return name.endswith(JAAS) and value.strip() != reference
