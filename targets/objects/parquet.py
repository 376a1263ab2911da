"""The keys that Aiven's sinks hand to their Parquet writer."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from tailrace.config.keys import AnyCase, Settings, key
from tailrace.formats.files.parquet import (
    MAX_ROW_GROUP_BYTES,
    PAGE_BYTES,
    ROW_GROUP_BYTES,
    ParquetFiles,
)
from tailrace.formats.files.table import Table
from tailrace.formats.typed.logical import InstantUnit

PARQUET_KEYS = "connect.parquet."
_NO_ENCRYPTION = "Parquet files are not encrypted: use the store's encryption"


def _size(name: str, default: int, doc: str) -> Any:
    doc = f"{doc} More than {MAX_ROW_GROUP_BYTES >> 20} MiB counts as that."
    return key(PARQUET_KEYS + name, default, doc, shapes=True, ge=1024)


class ParquetFileSettings(Settings):
    parquet_block_bytes: int = _size(
        "block.size", ROW_GROUP_BYTES, "The bytes of a row group, before encoding."
    )
    parquet_page_bytes: int = _size("page.size", PAGE_BYTES, "The bytes of a page.")
    parquet_dictionary_bytes: int = _size(
        "dictionary.page.size", PAGE_BYTES, "The most bytes of a column's dictionary."
    )
    parquet_has_dictionaries: bool = key(
        PARQUET_KEYS + "enable.dictionary",
        True,
        "Whether columns whose values repeat get a dictionary.",
        shapes=True,
    )
    parquet_version: Annotated[Literal["v1", "v2", "parquet_1_0", "parquet_2_0"], AnyCase] = key(
        PARQUET_KEYS + "writer.version", "v1", "The version of data pages: v1 or v2.", shapes=True
    )
    parquet_zstd_level: int = key(
        PARQUET_KEYS + "compression.codec.zstd.level",
        1,
        "The level of zstd, from 1 to 19.",
        shapes=True,
        ge=1,
        le=19,
    )

    inert: ClassVar[Mapping[str, str]] = {
        PARQUET_KEYS + "*": "Tailrace's Parquet writer has no such setting",
        PARQUET_KEYS + "avro.write-old-list-structure=*": "lists always have three levels",
        PARQUET_KEYS + "compression=*": "file.compression.type picks the codec",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        PARQUET_KEYS + "encryption.*": _NO_ENCRYPTION,
        PARQUET_KEYS + "crypto.*": _NO_ENCRYPTION,
    }

    def parquet_files(self, table: Table, codec: str, unit: InstantUnit) -> ParquetFiles:
        return ParquetFiles(
            table,
            codec,
            level=self.parquet_zstd_level if codec == "zstd" else None,
            row_group_bytes=min(self.parquet_block_bytes, MAX_ROW_GROUP_BYTES),
            page_bytes=min(self.parquet_page_bytes, MAX_ROW_GROUP_BYTES),
            dictionary_bytes=min(self.parquet_dictionary_bytes, MAX_ROW_GROUP_BYTES),
            has_dictionaries=self.parquet_has_dictionaries,
            page_version=2 if "2" in self.parquet_version else 1,
            instant_unit=unit,
        )
