"""Declaring settings once, and checking a flat config against the declaration."""

import difflib
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from tailrace.config.key_names import unknown_key_as_shown
from tailrace.core.errors import InvalidConfig

REQUIRED: Any = PydanticUndefined
TYPO_SIMILARITY, SLIP_SIMILARITY = 0.85, 0.96


def key(
    name: str,
    default: Any,
    doc: str,
    *,
    secret: bool = False,
    shapes: bool = False,
    formerly: str | None = None,
    **limits: Any,
) -> Any:
    """Declare a config key. A name that ends in `.*` collects its sub-keys into a dict.

    `shapes` marks a key that decides what is written for a record or under which name: work
    interrupted under an old value is finished under that value. `formerly` is an older
    spelling, which the current one overrides. `limits` are pydantic's (`ge`, `max_length`...).
    """
    traits: dict[str, Any] = {"secret": secret, "shapes": shapes, "formerly": formerly}
    return Field(default, alias=name, description=doc, json_schema_extra=traits, **limits)


def trait(field: FieldInfo, name: str) -> Any:
    assert isinstance(field.json_schema_extra, dict)
    return field.json_schema_extra[name]


def _split(value: Any) -> Any:
    if isinstance(value, str):
        return tuple(item.strip() for item in value.split(",") if item.strip())
    return value


def compile_regex(value: Any) -> re.Pattern[str]:
    try:
        return re.compile(value)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{value!r} is not a regular expression: {error}") from None


def _check_addresses(value: Any) -> Any:
    addresses = tuple(item.rpartition("://")[2] for item in _split(value))
    for address in addresses or ("",):
        host, _, port = address.rpartition(":")
        if not host or not port.isdecimal() or not 0 < int(port) < 65536:
            raise ValueError(f"{address!r} is not host:port")
    return addresses


#: For `Annotated[tuple[X, ...], CommaSeparated]`.
CommaSeparated = BeforeValidator(_split)
#: For `Annotated[Literal[...], AnyCase]`, with the choices in lower case.
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Names = Annotated[tuple[str, ...], CommaSeparated]
Regex = Annotated[re.Pattern[str], BeforeValidator(compile_regex)]
Addresses = Annotated[tuple[str, ...], BeforeValidator(_check_addresses)]


class Settings(BaseModel):
    """A set of config keys.

    A check across keys is a `model_validator` that raises `InvalidConfig`. The two tables
    below map glob patterns to reasons, and add to those of the base classes.
    """

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)

    #: Keys that are accepted and reported as having no effect.
    inert: ClassVar[Mapping[str, str]] = {}
    #: Keys that are refused, since ignoring them would change data or security. A pattern such
    #: as `key=value` in `inert` lets a harmless value through.
    unsupported: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def field_for(cls, name: str) -> FieldInfo | None:
        """The declaration that takes a config key: its own, else its most specific section."""
        sections = []
        for field in cls.model_fields.values():
            assert field.alias
            if name in (field.alias, trait(field, "formerly")):
                return field
            if field.alias.endswith(".*") and name.startswith(field.alias[:-1]):
                sections.append(field)
        return max(sections, key=lambda field: len(field.alias or ""), default=None)

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        """The settings, and a note for each key without effect. Raises `InvalidConfig`."""
        values: dict[str, Any] = {}
        notes: dict[str, str] = {}
        problems: dict[str, str] = {}
        for name, value in ((name.strip(), value.strip()) for name, value in config.items()):
            field = cls.field_for(name)
            alias = field.alias or "" if field else ""
            if alias and not alias.endswith(".*"):
                # A blank value is how a properties file leaves a key unset.
                if (value or alias in cls._blank_is_a_value()) and (
                    name == alias or alias not in values
                ):
                    values[alias] = value
            elif reason := cls._reason("inert", f"{name}={value.lower()}", only="="):
                notes[name] = reason
            elif reason := cls._reason("unsupported", name):
                problems[name] = reason
            elif reason := cls._reason("inert", name):
                # A pattern of inert keys must not swallow the misspelling of one that matters.
                declared = [field.alias or "" for field in cls.model_fields.values()]
                if slip := difflib.get_close_matches(name, declared, 1, SLIP_SIMILARITY):
                    problems[name] = f"unknown key; did you mean {slip[0]}?"
                notes[name] = reason
            elif alias:
                values.setdefault(alias, {})[name.removeprefix(alias[:-1])] = value
            elif nearest := cls._nearest(name):
                problems[unknown_key_as_shown(name, value)] = (
                    f"unknown key; did you mean {nearest}?"
                )
            else:
                notes[unknown_key_as_shown(name, value)] = "unknown key"
        try:
            settings = cls.model_validate(values)
        except ValidationError as error:
            raise InvalidConfig(problems | _explain(error)) from None
        except InvalidConfig as error:
            raise InvalidConfig(problems | error.problems) from None
        if problems:
            raise InvalidConfig(problems)
        return settings, notes

    @classmethod
    def _blank_is_a_value(cls) -> set[str | None]:
        """Lists, where a blank replaces the default with nothing."""
        fields = cls.model_fields.values()
        return {field.alias for field in fields if CommaSeparated in field.metadata}

    @classmethod
    def _table(cls, table: str) -> dict[str, str]:
        return {
            pattern: reason
            for base in reversed(cls.__mro__)
            for pattern, reason in vars(base).get(table, {}).items()
        }

    @classmethod
    def _reason(cls, table: str, text: str, only: str = "") -> str | None:
        for pattern, reason in cls._table(table).items():
            if only in pattern and fnmatchcase(text, pattern):
                return reason
        return None

    @classmethod
    def _nearest(cls, name: str) -> str | None:
        known = [field.alias or "" for field in cls.model_fields.values()]
        known += [*cls._table("inert"), *cls._table("unsupported")]
        candidates = []
        for pattern in known:
            if "*" not in pattern:
                candidates.append(pattern.partition("=")[0])
            elif "*" not in (prefix := pattern.removesuffix(".*")):
                # Word by word, or a long prefix would make its siblings look like slips.
                words = prefix.split(".")
                *typed, rest = name.split(".", len(words))
                if len(typed) == len(words) and all(map(_similar, typed, ([w] for w in words))):
                    candidates.append(f"{prefix}.{rest}")
        return _similar(name, candidates)


def _similar(name: str, candidates: list[str]) -> str | None:
    cutoff = TYPO_SIMILARITY if len(name) > 10 else 0.8
    return next(iter(difflib.get_close_matches(name.lower(), candidates, 1, cutoff)), None)


def _explain(error: ValidationError) -> dict[str, str]:
    return {
        str(problem["loc"][0]) if problem["loc"] else "config": (
            "is required"
            if problem["type"] == "missing"
            else problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
        )
        for problem in error.errors()
    }
