"""A converter, a transform and a predicate, each over one record at a time."""

import csv
import hmac

from tailrace.config.keys import REQUIRED, Names, Settings, key
from tailrace.formats.converters import ConverterSettings
from tailrace.formats.rows import row_converter, row_predicate, row_transform


class CsvSettings(ConverterSettings):
    columns: Names = key("columns", REQUIRED, "The name of each column.")


def read_csv(settings, data):
    [cells] = csv.reader([data.decode()])
    return dict(zip(settings.columns, cells, strict=True))


class PseudonymizeSettings(Settings):
    field: str = key("field", REQUIRED, "The field to replace with its digest.")
    salt: str = key("salt", REQUIRED, "The key of the digest.", secret=True)


def pseudonymize(settings, record):
    if record.value is not None:
        text = record.value[settings.field].encode()
        record.value[settings.field] = hmac.digest(settings.salt.encode(), text, "sha256").hex()
    return record


class FieldEqualsSettings(Settings):
    field: str = key("field", REQUIRED, "The field to look at.")
    value: str = key("value", REQUIRED, "What it must hold.")


def field_equals(settings, record):
    return record.value is not None and record.value.get(settings.field) == settings.value


CSV = row_converter(CsvSettings, read_csv)
PSEUDONYMIZE = row_transform(PseudonymizeSettings, pseudonymize, columns=["value"])
FIELD_EQUALS = row_predicate(FieldEqualsSettings, field_equals, columns=["value"])
