"""The keys for Avro files, which Aiven's and Confluent's sinks share."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from tailrace.config.keys import AnyCase, Settings, key
from tailrace.formats.files.avro import AvroCodec
from tailrace.formats.files.avro_schema import SchemaOptions
from tailrace.formats.typed.logical import INSTANT_UNIT_KEY, InstantUnit

ENHANCED_KEY, ENHANCED_DOC = "enhanced.avro.schema.support", "In Avro files, enums stay enums."
AVRO_KEYS = ("avro.codec", ENHANCED_KEY, "connect.meta.data", INSTANT_UNIT_KEY)


class AvroFileSettings(Settings):
    avro_codec: Annotated[AvroCodec, AnyCase] = key(
        "avro.codec",
        "null",
        "For the blocks of Avro files: null, deflate, snappy, zstandard, bzip2 or xz.",
        shapes=True,
    )
    avro_enhanced: bool = key(ENHANCED_KEY, False, ENHANCED_DOC, shapes=True)
    avro_metadata: bool = key(
        "connect.meta.data", True, "In Avro files, types get connect.* properties.", shapes=True
    )
    instant_unit: Annotated[InstantUnit, AnyCase] = key(
        INSTANT_UNIT_KEY,
        "nanos",
        "The unit of Protobuf's timestamps in Avro and Parquet files. micros drops what is finer.",
        shapes=True,
    )

    inert: ClassVar[Mapping[str, str]] = {
        "schemas.cache.config": "the cache of schemas has a fixed size",
        "scrub.invalid.names": "names that Avro does not allow are always replaced",
        "allow.optional.map.keys=false": "it is the default",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "allow.optional.map.keys": "a map whose keys are optional is written as an array of entries"
    }

    @property
    def avro_options(self) -> SchemaOptions:
        return SchemaOptions(self.avro_enhanced, self.avro_metadata, self.instant_unit)
