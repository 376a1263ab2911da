"""Types that wrap a value with no schema: Protobuf's `Value` and Confluent's Avro `Anything`."""

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.core.columns import Data
from tailrace.core.schemas import JSON
from tailrace.formats.binary.columns import Refuse
from tailrace.formats.typed.render import to_json


def dynamic_json(wrapper: Data, _refuse: Refuse) -> pa.Array:
    """The one member of a struct that is set, as JSON."""
    members = zip(wrapper.schema.fields, wrapper.array.flatten(), strict=True)
    texts = [
        _text(Data(array, schema)) for (name, schema), array in members if name != "null_value"
    ]
    return JSON.wrap_array(pc.coalesce(*texts, pa.repeat("null", len(wrapper))))


def _text(member: Data) -> pa.Array:
    text, maps, schema = to_json(member).storage, member.array, member.schema
    if not (schema.keys and schema.values and schema.keys.type == schema.values.type == "json"):
        return text
    # Like Connect, write a map with no schema as an object if all its keys are strings.
    keys, values = maps.keys.storage, maps.items.storage
    names = pc.if_else(pc.starts_with(keys, '"'), keys, None)
    pairs = pa.ListArray.from_arrays(maps.offsets, pc.binary_join_element_wise(names, values, ":"))
    objects = pc.binary_join_element_wise("{", pc.binary_join(pairs, ","), "}", "")
    return pc.if_else(maps.is_valid(), pc.coalesce(objects, text), None)
