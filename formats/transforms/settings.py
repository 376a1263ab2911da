"""What the settings of the built-in transforms share."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import AfterValidator

from tailrace.config.keys import CommaSeparated, Settings, key


def _some(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names:
        raise ValueError("should not be empty")
    return names


SomeNames = Annotated[tuple[str, ...], CommaSeparated, AfterValidator(_some)]


class TransformSettings(Settings):
    inert: ClassVar[Mapping[str, str]] = {"plugin.version": "one version is built in"}
    #: The keys for which a blank is the empty text, and not "unset".
    may_be_blank: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def _blank_is_a_value(cls) -> set[str | None]:
        return super()._blank_is_a_value() | set(cls.may_be_blank)


class FieldSettings(TransformSettings):
    defaults: bool = key(
        "replace.null.with.default", True, "Whether a null field takes its schema's default."
    )


def split_at_colons(text: str) -> list[str]:
    """As Java splits: empty parts at the end are dropped."""
    return text.rstrip(":").split(":")
