"""The keys that Aiven's sinks share: what files are called."""

import re
from collections.abc import Mapping
from datetime import UTC, timedelta, timezone, tzinfo
from typing import Annotated, ClassVar, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, model_validator

from tailrace.config.keys import AnyCase, key
from tailrace.core.errors import InvalidConfig
from tailrace.targets.objects.contents import ContentSettings
from tailrace.targets.objects.names import NAME_VARIABLES, Naming, Template, split_template
from tailrace.targets.objects.uniqueness import check_unique

DEFAULT_TEMPLATE = "{{topic}}-{{partition}}-{{start_offset}}"
UTC_OFFSET = re.compile(r"(?:UTC|GMT|UT)?([+-])(0?\d|1[0-8])(?::?(00|15|30|45))?")


def parse_zone(name: str) -> tzinfo:
    if name.upper() in ("Z", "UT", "UTC"):
        return UTC
    if offset := UTC_OFFSET.fullmatch(name):
        sign, hours, minutes = offset.groups("0")
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"{name!r} is neither a zone such as Europe/Berlin "
            "nor an offset in quarter hours such as +05:30"
        ) from None


def _check_zone(name: str) -> str:
    parse_zone(name)
    return name


Zone = Annotated[str, AfterValidator(_check_zone)]
TimeSource = Annotated[Literal["wallclock", "event"], AnyCase]


class ObjectSettings(ContentSettings):
    template: str | None = key(
        "file.name.template",
        None,
        f"The name of a file. Default: {DEFAULT_TEMPLATE} and the compression's suffix.",
        shapes=True,
    )
    max_records: int = key(
        "file.max.records",
        0,
        "The most records in a file, or 0 for no limit.",
        shapes=True,
        ge=0,
        lt=1 << 63,
    )
    max_bytes: int = key(
        "file.max.bytes",
        0,
        "The most bytes of records in a file, before they are encoded, or 0 for no limit.",
        shapes=True,
        ge=0,
        lt=1 << 63,
    )
    time_source: TimeSource = key(
        "file.name.timestamp.source", "wallclock", "The time that the template shows.", shapes=True
    )
    time_zone: Zone = key(
        "file.name.timestamp.timezone", "UTC", "The zone of the template's time.", shapes=True
    )
    inert: ClassVar[Mapping[str, str]] = {
        "kafka.retry.backoff.ms": "transient faults are retried with Tailrace's own backoff",
    }

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        if settings.clock_folder and settings.template_keeps_last:
            problem = "with {{key}} and a partitioner by the wall clock, must hold {{start_offset}}"
            raise InvalidConfig({"file.name.template": problem})
        return settings, notes

    @model_validator(mode="after")
    def _check_template(self) -> Self:
        try:
            template = self._template()
            check_unique(template, () if self.transforms else self.topics)
        except ValueError as error:
            raise InvalidConfig({"file.name.template": str(error)}) from None
        if template.keeps_last and self.max_records > 1:
            problem = "must be at most 1, as each file holds the last record of its key"
            raise InvalidConfig({"file.max.records": problem})
        if template.keeps_last and self.prefix_template():
            problem = "needs {{start_offset}} with a prefix: move the prefix into the template"
            raise InvalidConfig({"file.name.template": problem})
        return self

    def naming(self) -> Naming:
        template = self._template()
        return Naming(
            template,
            self.prefix_template(),
            self.suffix,
            max_records=0 if template.keeps_last else self.max_records,
            replay=self.replay if self.replayed_topic else None,
            max_bytes=0 if template.keeps_last else self.max_bytes,
            clock_folder=self.clock_folder,
        )

    @property
    def template_keeps_last(self) -> bool:
        return Template(split_template(self.template or "", NAME_VARIABLES)).keeps_last

    def prefix_template(self) -> Template | None:
        return None

    def _template(self) -> Template:
        text = self.template or DEFAULT_TEMPLATE + self.default_suffix
        pieces = split_template(text, NAME_VARIABLES)
        return Template(pieces, self.time_source == "event", parse_zone(self.time_zone))
