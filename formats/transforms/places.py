"""A record's topic, partition, offset and timestamp as fields, and the transform that adds them."""

from collections.abc import Callable, Mapping

import pyarrow as pa
from pydantic import field_validator

from tailrace.config.keys import key
from tailrace.core.columns import Data
from tailrace.core.parts import Part
from tailrace.core.schemas import TIMESTAMP, Schema
from tailrace.formats.transforms.objects import fields_of, key_and_value, member_for, no_fields
from tailrace.formats.transforms.settings import TransformSettings

STRING = Schema("string")
TIMESTAMP_SCHEMA = Schema("int64", name=TIMESTAMP, version=1)
PLACE_FIELDS: Mapping[str, Callable[[Part], Data]] = {
    "topic": lambda part: Data(part.topics.dictionary_decode(), STRING),
    "partition": lambda part: Data(pa.array(part.partitions, pa.int32()), Schema("int32")),
    "offset": lambda part: Data(pa.array(part.offsets), Schema("int64")),
    "timestamp": lambda part: Data(
        pa.array(part.timestamps, mask=part.timestamps < 0), Schema("int64", True)
    ),
}


def constant(text: str, part: Part) -> Data:
    return Data(pa.repeat(pa.scalar(text, pa.string()), len(part)), STRING)


class KafkaMetadataSettings(TransformSettings):
    name: str = key(
        "field_name", "_kafka_metadata", "The prefix of the new fields, or their struct's name."
    )
    nested: bool = key("nested", False, "Whether the new fields go into one struct.")
    external: str | None = key(
        "external_field", None, "One more field, with a fixed text, as name,text."
    )

    @field_validator("external")
    @classmethod
    def _a_pair(cls, pair: str) -> str:
        name, *texts = pair.split(",")
        if not name or len(texts) != 1:
            raise ValueError("should be a name and a text with one comma between them")
        if name in PLACE_FIELDS:
            raise ValueError(f"the transform has its own field named {name}")
        return pair


def _add_place(settings: KafkaMetadataSettings, data: Data, part: Part) -> Data:
    added = {name: column(part) for name, column in PLACE_FIELDS.items()}
    if settings.external:
        name, text = settings.external.split(",")
        added[name] = constant(text, part)
    fields = fields_of(data, defaults=False)
    holder, prefix = (no_fields(data), "") if settings.nested else (fields, f"{settings.name}_")
    for name, column in added.items():
        holder.add(prefix + name, member_for(data, column))
    if settings.nested:
        fields.add(settings.name, holder.close())
    return fields.close()


_, KAFKA_METADATA = key_and_value(KafkaMetadataSettings, _add_place, skips_nulls=True)
