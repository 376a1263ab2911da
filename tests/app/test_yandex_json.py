"""Reading Yandex's requests from JSON, and its update masks."""

import random

import orjson
import pytest
from google.protobuf.json_format import MessageToDict, ParseDict
from yandex.cloud.mdb.kafka.v1.connector_service_pb2 import (
    CreateConnectorRequest,
    UpdateConnectorRequest,
)

from tailrace.app.yandex.json_forms import read_request
from tailrace.app.yandex.messages import mask_paths
from tailrace.config.files import parse_json
from tailrace.core.errors import InvalidConfig
from tests.support import yandex
from tests.support.yandex import SECRET

SPECS = [yandex.mirror(), yandex.s3_sink(), yandex.iceberg_sink(tables_config={})]


def read(body, kind=UpdateConnectorRequest):
    return read_request(kind, parse_json(orjson.dumps(body)).items())


@pytest.mark.parametrize("spec", SPECS)
def test_both_spellings_read_as_protobuf_reads_them(spec):
    body = {"connector_spec": spec | {"properties": {"snake_key": "v"}}}
    expected = ParseDict(body, CreateConnectorRequest())
    assert read(body, CreateConnectorRequest) == expected
    assert read(MessageToDict(expected), CreateConnectorRequest) == expected


@pytest.mark.parametrize("number", [0, "0", {"value": "0"}, {}])
def test_a_wrapped_number_in_any_form_differs_from_none(number):
    assert read({"connectorSpec": {"tasksMax": number}}).connector_spec.HasField("tasks_max")
    assert not read({"connectorSpec": {"tasksMax": None}}).connector_spec.HasField("tasks_max")


@pytest.mark.parametrize(
    "mask",
    [
        "connectorSpec.tasksMax, connectorSpec.connectorConfigS3Sink.topics",
        {"paths": ["connector_spec.tasks_max", "connector_spec.connector_config_s3_sink.topics"]},
    ],
)
def test_a_mask_in_either_form(mask):
    paths = read({"updateMask": mask}).update_mask.paths
    assert mask_paths(paths) == ["tasks_max", "connector_config_s3_sink.topics"]


def test_a_propertys_name_keeps_its_case_and_commas_alone_are_not_an_absent_mask():
    mask = "connectorSpec.properties.a.renameTo,connector_spec.properties.`b,c`"
    paths = read({"updateMask": mask}).update_mask.paths
    assert mask_paths(paths) == ["properties.a.renameTo", "properties.b,c"]
    with pytest.raises(InvalidConfig, match="update_mask"):
        mask_paths(read({"updateMask": ","}).update_mask.paths)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("tasksMax", "update_mask: 'tasksMax' is not a field"),
        ("", "update_mask: '' is not a field"),
        ("connectorSpec.properties.", "is not a field"),
        ("connectorSpec.name", "connector_spec.name: cannot be changed"),
        ("connectorSpec.connectorConfigS3Sink.fileCompressionType", "cannot be changed"),
        ("connectorSpec.connectorConfigIcebergSink.staticTables.tables", "cannot be changed"),
    ],
)
def test_a_mask_names_only_what_can_change(path, message):
    with pytest.raises(InvalidConfig, match=message):
        mask_paths([path])


def test_properties_may_be_numbers_and_booleans():
    spec = read({"connectorSpec": {"properties": {"a": 1, "b": False}}}).connector_spec
    assert spec.properties == {"a": "1", "b": "false"}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"taskMax": 1}, "taskMax: is not a field of this request; did you mean tasksMax?"),
        ({"tasksMax": 1.5}, "tasks_max: must be a whole number"),
        ({"tasksMax": 1, "tasks_max": 2}, "tasks_max: is given twice"),
        ({"properties": [SECRET]}, "properties: must be an object"),
        ({"properties": {"a": [SECRET]}}, "properties[a]: must be text"),
        ({"connectorConfigS3Sink": SECRET}, "connector_config_s3_sink: must be an object"),
        (
            {"connectorConfigIcebergSink": {"topics": "a", "topicsRegex": "b"}},
            "connector_config_iceberg_sink.topics_regex: cannot be set together with topics",
        ),
    ],
)
def test_a_refusal_names_the_field_and_quotes_no_value(spec, message):
    with pytest.raises(InvalidConfig) as caught:
        read({"connectorSpec": spec})
    assert str(caught.value).startswith(f"connector_spec.{message}")
    assert SECRET not in str(caught.value)


def test_a_value_of_any_type_in_any_place_is_read_or_refused():
    chance, outcomes = random.Random(1), set()
    values = [None, True, "", "9" * 30, "\ud800", [], ["a"], {}, {"value": []}, {"\ud800": "a"}]
    for _ in range(2000):
        body = holder = parse_json(orjson.dumps({"connector_spec": chance.choice(SPECS)}))
        name = "connector_spec"
        while isinstance(holder[name], dict) and holder[name] and chance.random() < 0.85:
            holder = holder[name]
            name = chance.choice([*holder])
        holder[name] = chance.choice(values)
        try:
            outcomes.add(type(read_request(CreateConnectorRequest, body.items())))
        except InvalidConfig:
            outcomes.add(InvalidConfig)
    assert outcomes == {CreateConnectorRequest, InvalidConfig}
