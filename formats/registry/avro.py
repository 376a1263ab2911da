"""Confluent's AvroConverter, for reading."""

import json
from collections.abc import Mapping
from typing import ClassVar

from tailrace.core.columns import Data
from tailrace.formats.binary.avro import AvroMapping, avro_decoder
from tailrace.formats.registry.client import Registered
from tailrace.formats.registry.converter import Reader, registry_converter
from tailrace.formats.registry.settings import WRITING_ONLY, RegistrySettings


class AvroSettings(RegistrySettings, AvroMapping):
    inert: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            (
                "scrub.invalid.names",
                "allow.optional.map.keys",
                "ignore.default.for.nullables",
                "avro.remove.java.properties",
            ),
            WRITING_ONLY,
        ),
        **dict.fromkeys(
            ("specific.avro.*", "avro.reflection.allow.null", "avro.use.logical.type.converters"),
            "records never become Java objects",
        ),
        "discard.type.doc.default": "docs are always kept as parameters of the schema",
        "schema.backup.enabled=false": "it is the default",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "schema.backup.enabled": "records are not wrapped with their schemas: remove this key",
    }


def _prepare(settings: AvroSettings, schema: Registered) -> Reader:
    decoder = avro_decoder(schema.text, settings, schema.references.values(), schema.version)
    if decoder.schema.type == "bytes":
        definition = json.loads(schema.text.encode())
        if (definition["type"] if isinstance(definition, dict) else definition) == "bytes":
            # Confluent's serializers write these with no length in front.
            return lambda payloads: Data(payloads, decoder.schema)
    return decoder


AVRO = registry_converter(AvroSettings, "AVRO", _prepare)
