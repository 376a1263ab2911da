"""Asking a Schema Registry for a schema and all that it refers to."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from pydantic import BaseModel, Field, TypeAdapter

from tailrace.formats.registry.connection import (
    NO_SCHEMA,
    NO_SUBJECT,
    NO_VERSION,
    Connection,
    SchemaText,
)
from tailrace.formats.registry.frames import SchemaId

#: Of one schema, at all depths.
MAX_REFERENCES, MAX_REFERENCED_CHARACTERS = 1000, 16 << 20


@dataclass(frozen=True, slots=True)
class Registered:
    text: str
    #: None unless the subjects that hold the schema agree on one.
    version: int | None = None
    #: From name to text, for references at any depth. Each comes after those that it needs.
    references: Mapping[str, str] = field(default_factory=dict)
    type: str = "AVRO"
    has_read_rules: bool = False

    @property
    def size(self) -> int:
        return len(self.text) + sum(map(len, self.references.values()))


@dataclass(frozen=True, slots=True)
class Unknown:
    """The registry says that it lacks the schema, which may change."""

    reason: str


@dataclass(frozen=True, slots=True)
class Unusable:
    """The registry has the schema, but its references cannot be had."""

    reason: str


Answer = Registered | Unknown | Unusable


class _Reference(BaseModel):
    name: str
    subject: str
    version: int


class _Rule(BaseModel):
    mode: str | None = None
    disabled: bool | None = None


class _RuleSet(BaseModel):
    domain: list[_Rule] | None = Field(None, alias="domainRules")
    encoding: list[_Rule] | None = Field(None, alias="encodingRules")

    def runs_on_reading(self) -> bool:
        rules = (self.domain or []) + (self.encoding or [])
        return any(rule.mode != "WRITE" and not rule.disabled for rule in rules)


class _Schema(SchemaText):
    type: str | None = Field(None, alias="schemaType")
    references: list[_Reference] | None = None
    rules: _RuleSet | None = Field(None, alias="ruleSet")


class _Use(BaseModel):
    version: int


_SCHEMA, _USES = TypeAdapter(_Schema), TypeAdapter(list[_Use])


class Client:
    """Its methods raise `Transient` when the registry gives no answer of its own."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._referenced: dict[tuple[str, int], _Schema] = {}

    async def schema(self, name: SchemaId) -> Answer:
        root = await (self._by_id(name) if isinstance(name, int) else self._by_guid(name))
        if root is None:
            return Unknown(f"the Schema Registry has no schema {name}")
        references = await self._references(root)
        if not isinstance(references, dict):
            return references
        version = await self._version(name) if isinstance(name, int) else None
        has_rules = root.rules is not None and root.rules.runs_on_reading()
        return Registered(root.text, version, references, root.type or "AVRO", has_rules)

    async def _by_id(self, number: int) -> _Schema | None:
        if number < 0:  # No registry gives these out, and not all answer "not found" to one.
            return None
        return await self._connection.get(f"schemas/ids/{number}", _SCHEMA, codes=[NO_SCHEMA])

    async def _by_guid(self, guid: uuid.UUID) -> _Schema | None:
        # A registry from before GUIDs lacks the path.
        path = f"schemas/guids/{guid}"
        return await self._connection.get(path, _SCHEMA, codes=[NO_SCHEMA], statuses=[404])

    async def _version(self, number: int) -> int | None:
        # Rights to read a schema need not include its subjects, and not all registries list them.
        path = f"schemas/ids/{number}/versions"
        uses = await self._connection.get(path, _USES, statuses=[403, 404, 405, 501])
        versions = {use.version for use in uses or ()}
        return versions.pop() if len(versions) == 1 else None

    async def _references(self, root: _Schema) -> dict[str, str] | Unusable:
        """Depth first. As in Confluent's client, the first use of a name decides its meaning."""
        texts: dict[str, str] = {}
        seen: set[str] = set()
        characters = 0
        path = [("", root, iter(root.references or ()))]
        while True:
            reference = next(path[-1][2], None)
            if reference is None:
                finished, schema, _ = path.pop()
                if not path:
                    return texts
                texts[finished] = schema.text
            elif reference.name not in seen:
                seen.add(reference.name)
                if len(seen) > MAX_REFERENCES:
                    return Unusable(f"it has more than {MAX_REFERENCES} references")
                if (found := await self._referenced_by(reference)) is None:
                    return Unusable(
                        f"it refers to version {reference.version} of the subject "
                        f"{reference.subject!r}, which the Schema Registry lacks"
                    )
                characters += len(found.text)
                if characters > MAX_REFERENCED_CHARACTERS:
                    return Unusable(f"its references pass {MAX_REFERENCED_CHARACTERS >> 20} MiB")
                path.append((reference.name, found, iter(found.references or ())))

    async def _referenced_by(self, reference: _Reference) -> _Schema | None:
        place = subject, version = reference.subject, reference.version
        if place not in self._referenced:
            path = f"subjects/{quote(subject, safe='')}/versions/{version}?deleted=true"
            codes = [NO_SUBJECT, NO_VERSION, NO_SCHEMA]
            if (schema := await self._connection.get(path, _SCHEMA, codes=codes)) is None:
                return None
            self._referenced[place] = schema
        return self._referenced[place]
