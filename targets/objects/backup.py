"""The settings under which a backup would not be lossless."""

from collections.abc import Collection
from typing import get_args

from tailrace.config.pipeline import DEAD_LETTER_TOPIC, TOLERANCE
from tailrace.core.errors import InvalidConfig
from tailrace.formats.lines import Field
from tailrace.targets.objects.base import ArchiveSettings

WHOLE = "a backup keeps every record as it is"


def check_lossless(settings: ArchiveSettings, fields: Collection[Field]) -> None:
    """`fields` are those that the config lists. Raises `InvalidConfig`."""
    template = getattr(settings, "template", None)
    problems = {}
    if settings.transforms:
        problems["transforms"] = "remove the key"
    if settings.tolerance != "none":
        problems[TOLERANCE] = "none can be skipped"
    if settings.dead_letter_topic:
        problems[DEAD_LETTER_TOPIC] = "none becomes a dead letter"
    if fields and set(fields) != set(get_args(Field)):
        problems["format.output.fields"] = "remove the key"
    if template and "start_offset" not in template:
        problems["file.name.template"] = "names need {{start_offset}}, or files replace each other"
    if settings.partitioner_columns:
        problems["partitioner.class"] = "folders cannot depend on what is inside them"
    if problems:
        raise InvalidConfig({name: f"{WHOLE}, so {text}" for name, text in problems.items()})
