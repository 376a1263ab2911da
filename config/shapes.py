"""Telling what is wrong with a JSON document that a model describes."""

from pydantic import ValidationError

MAX_PROBLEMS = 5


def problems_in(error: ValidationError) -> dict[str, str]:
    """By field. No value is quoted, since it may be a secret."""
    found = error.errors(include_input=False, include_url=False)[:MAX_PROBLEMS]
    return {".".join(map(str, each["loc"]))[:200] or "JSON": each["msg"] for each in found}
