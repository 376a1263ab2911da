"""The keys of a transfer into Object Storage."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from tailrace.config.keys import AnyCase, key
from tailrace.core.errors import InvalidConfig
from tailrace.formats.files.base import FileFormat
from tailrace.targets.objects.escapes import escape
from tailrace.targets.objects.names import Naming, Template
from tailrace.targets.s3.settings import BucketSettings
from tailrace.targets.transfer.direct import DirectSettings

Format = Literal["json", "csv", "parquet", "raw"]


def _check_folder(folder: str) -> str:
    if escape(folder := folder.strip("/")) != folder:
        raise ValueError("should be a path with no empty step, no . or .. step, no % and no \\")
    return folder


class ObjectStorageSettings(DirectSettings, BucketSettings):
    file_type: Annotated[Format, AnyCase] = key(
        "target.format", "json", "json, csv, parquet, or with no parser raw.", shapes=True
    )
    compression: Annotated[Literal["none", "gzip"], AnyCase] = key(
        "target.compression", "none", "none or gzip.", shapes=True
    )
    folder: Annotated[str, AfterValidator(_check_folder)] | None = key(
        "target.folder", None, "A folder of the bucket for all files.", shapes=True, max_length=400
    )
    cut_bytes: int = key(
        "target.file.bytes",
        32 << 20,
        "A partition's files are published once they hold this much together.",
        ge=1,
        le=128 << 20,
    )

    @model_validator(mode="after")
    def _fits_the_target(self) -> Self:
        if self.file_type == "raw" and self.parser != "none":
            raise InvalidConfig({"target.format": "raw holds records as they are: set no parser"})
        if self.partitioner_class:
            raise InvalidConfig({"partitioner.class": "a transfer's files have Yandex's layout"})
        return self

    @property
    def root(self) -> str:
        return f"{self.folder}/" if self.folder else ""

    def naming(self) -> Naming:
        """Only what all names start with. `targets.buckets.cut` makes them."""
        return Naming(Template((self.root,)), None, "", 0)

    def file_format(self) -> FileFormat:
        raise TypeError("a transfer's files hold rows, not records")

    def file_formats(self) -> Mapping[str, FileFormat]:
        return {}

    @property
    def takes_raw_bytes(self) -> bool:
        return False

    @property
    def topics_may_merge(self) -> bool:
        return False

    def rewind_effect(self) -> str:
        return BucketSettings.rewind_effect(self)
