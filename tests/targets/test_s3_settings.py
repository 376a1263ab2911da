import pytest

from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig
from tailrace.targets.s3.settings import S3Settings
from tests.support.archive import s3_config, s3_settings


def plan(keys):
    return make_plan(s3_config(keys), WorkerSettings())


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("format.output.type", "orc", "parquet"),
        ("format.output.type", "xml", "'csv'"),
        ("format.output.fields", "value,partition", "'headers'"),
        ("file.compression.type", "lz4", "'zstd'"),
        ("file.compresion.type", "gzip", "did you mean file.compression.type"),
        ("file.max.records", "-1", "greater than or equal to 0"),
        ("file.name.template", "{{topic}}-{{partition}}", "must hold {{start_offset}}"),
        ("file.name.template", "{{topic}}-{{partition}}{{start_offset}}", "needs a separator"),
        ("file.name.template", "{{timestamp:unit=mm}}", "{{timestamp:unit=mm}} is not one of"),
        ("file.name.template", "{{topic}}-{{partition}}-{{start_offset}", "do not pair up"),
        ("file.name.timestamp.timezone", "Mars/Olympus", "neither a zone"),
        ("file.name.timestamp.timezone", "../zone", "neither a zone"),
        ("timestamp.timezone", "+01:07", "quarter hours"),
        ("aws.s3.prefix", "{{date}}/", "utc_date"),
        ("aws.s3.bucket.name", "", "is required"),
        ("aws.s3.bucket.name", "s3://bucket/path", "name alone"),
        ("aws.s3.region", "eu west", "such as eu-west-1"),
        ("aws.s3.endpoint", "ftp://127.0.0.1", "http or https"),
        ("aws.s3.endpoint", "http://user:hunter2@127.0.0.1", "no user name"),
        ("aws.s3.endpoint", "http://no such host", "host name"),
        ("aws.s3.part.size.bytes", "1024", "5242880"),
        ("aws.s3.sse.algorithm", "rot13", "AES256"),
        ("aws.secret.access.key", "", "other half"),
        ("store.url", "http://127.0.0.1:1", "set aws.s3.endpoint"),
        ("aws.sts.role.arn", "archive", "an ARN"),
        ("aws.credentials.provider", "com.example.Provider", "Java providers"),
    ],
)
def test_a_wrong_value_is_refused_by_key(name, value, message):
    with pytest.raises(InvalidConfig) as raised:
        plan({name: value})
    assert message in raised.value.problems[name]
    assert "hunter2" not in str(raised.value)


def test_a_bare_jsonl_line_holds_one_field():
    keys = {"format.output.type": "jsonl", "format.output.fields": "key,value"}
    with pytest.raises(InvalidConfig, match=r"format\.output\.envelope: false needs exactly one"):
        plan(keys | {"format.output.envelope": "false"})


def test_a_topic_may_touch_a_number_where_no_other_topic_can_be_mistaken_for_it():
    keys = {"file.name.template": "{{topic}}{{partition}}-{{start_offset}}"}
    assert plan(keys | {"topics": "a,b1"}).settings.topics == ("a", "b1")
    for topics in ({"topics": "b,b1"}, {"topics": "", "topics.regex": "b.*"}):
        with pytest.raises(InvalidConfig, match="needs a separator"):
            plan(keys | topics)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("file.name.prefix", "p/"),
        ("format.output.fields.value.encoding", "none"),
        ("aws.sts.role.session.duration", "3600"),
        ("aws.credentials.provider", "com.amazonaws.auth.DefaultAWSCredentialsProviderChain"),
    ],
)
def test_a_key_without_effect_is_reported(name, value):
    notes = plan({name: value}).notes
    assert list(notes) == [name] and notes[name] != "unknown key"


def test_old_spellings_work_and_new_ones_win():
    settings, notes = S3Settings.parse(
        {
            "name": "old",
            "connector.class": "io.aiven.kafka.connect.s3.AivenKafkaConnectS3SinkConnector",
            "topics": "t",
            "aws_access_key_id": "id",
            "aws_secret_access_key": "secret",
            "aws_s3_bucket": "bucket",
            "aws_s3_endpoint": "127.0.0.1:9000",
            "aws.s3.region": "eu-north-1",
            "aws_s3_region": "eu-west-1",
            "output_fields": "Key, VALUE",
        }
    )
    assert (settings.access_key_id, settings.secret_access_key) == ("id", "secret")
    assert (settings.bucket, settings.region) == ("bucket", "eu-north-1")
    assert settings.endpoint == "https://127.0.0.1:9000"
    assert settings.fields == ("key", "value") and not notes


def test_only_listed_columns_are_converted():
    keys = {"format.output.type": "jsonl", "format.output.fields": "offset,key"}
    assert s3_settings(keys).columns() == {"key": "string"}
    assert s3_settings().columns() == {"value": "bytes"}


def test_where_to_write_can_be_corrected_while_an_upload_is_unfinished():
    rules = plan({"file.max.records": "5", "aws_s3_prefix": "p/"}).rules
    assert set(rules) == {"file.max.records", "aws_s3_prefix", "value.converter"}
