"""A partitioner that gives each value of a field a folder."""

import pyarrow.compute as pc

from tailrace.config.keys import REQUIRED, Settings, key
from tailrace.formats.json import extract
from tailrace.targets.objects.partitioner import Partitioner


class FolderSettings(Settings):
    field: str = key("field", REQUIRED, "The field that names the folder.")


def folders(settings, records):
    names = extract(records.value, [settings.field])
    return pc.binary_join_element_wise(f"{settings.field}=", names, "")


PARTITIONER = Partitioner(FolderSettings, folders, reads=["value"])
