"""Iceberg's types as Hive and Glue spell them."""

from pyiceberg import types

SPELLINGS = {"long": "bigint", "time": "string", "uuid": "string", "unknown": "void"}


def hive_type(kind: types.IcebergType, zoned: str) -> str:
    match kind:
        case types.StructType():
            fields = (f"{each.name}:{hive_type(each.field_type, zoned)}" for each in kind.fields)
            return f"struct<{','.join(fields)}>"
        case types.ListType():
            return f"array<{hive_type(kind.element_type, zoned)}>"
        case types.MapType():
            return f"map<{hive_type(kind.key_type, zoned)},{hive_type(kind.value_type, zoned)}>"
        case types.FixedType():
            return "binary"
        case types.TimestamptzType():
            return zoned
    return SPELLINGS.get(str(kind), str(kind).replace(" ", ""))
