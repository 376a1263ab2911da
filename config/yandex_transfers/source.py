"""The keys of a Kafka source: its topics, its function and its parser."""

import orjson

from tailrace.config.topics import check_topic
from tailrace.config.yandex_transfers.access import (
    Cloud,
    account_secret,
    connect_to_kafka,
    named,
    uses_tls,
)
from tailrace.config.yandex_transfers.fields import Fields

KAFKA_SOURCE, CLIENT = "kafka_source", "consumer.override."
LINE_PARSERS = {"json_parser": "json", "tskv_parser": "tskv"}
LOG_PARSERS = {"audit_trails_v1_parser": "audit-trails", "cloud_logging_parser": "cloud-logging"}
REGISTRY_PARSER = "confluent_schema_registry_parser"
LINE_KEYS = {
    "null_keys_allowed": "parser.null.keys",
    "add_rest_column": "parser.rest",
    "unescape_string_values": "parser.unescape",
}
FUNCTION_KEYS = {
    "buffer_size": "function.buffer.size",
    "buffer_flush_interval": "function.flush.interval",
    "invocation_timeout": "function.timeout",
    "number_of_retries": "function.retries",
}


def read_kafka_source(cloud: Cloud, source: Fields) -> None:
    connect_to_kafka(cloud, source, CLIENT)
    names = [source.text("topic_name"), *map(str.strip, source.take("topic_names") or ())]
    try:
        topics = dict.fromkeys(map(check_topic, filter(None, names)))
    except ValueError as error:
        source.refuse("topic_names", str(error))
    if not topics:
        source.refuse("topic_names", "is required")
    source.put("topics", ",".join(topics), "topic_names")
    if source.peek("transformer"):
        _function(cloud, source / "transformer")
    parser = source / "parser"
    for name in source.peek("parser") or ():
        if name in LINE_PARSERS:
            _lines(parser / name, LINE_PARSERS[name])
        elif name in LOG_PARSERS:
            parser.take(name)
            parser.put("parser", LOG_PARSERS[name], name)
        elif name == REGISTRY_PARSER:
            _registry_rows(cloud, parser / name)
        else:
            parser.refuse(name, "is not supported")


def _function(cloud: Cloud, at: Fields) -> None:
    at.copy(FUNCTION_KEYS)
    if "://" in (function := at.required("cloud_function")):
        account_secret(at, "function.token", "service_account_id")
    else:
        function = named(cloud, at, "cloud_function", "function", function)
        at.ignore("service_account_id", "the named connection holds the token")
    at.put("function.url", function, "cloud_function")


def _lines(at: Fields, parser: str) -> None:
    at.put("parser", parser)
    at.copy(LINE_KEYS)
    schema = at / "data_schema"
    if schema.one_of("fields", "json_fields") == "json_fields":
        schema.copy({"json_fields": "parser.fields"})
    else:
        columns = schema.take("fields.fields") or []
        schema.put("parser.fields", orjson.dumps(columns).decode(), "fields")


def _registry_rows(cloud: Cloud, at: Fields) -> None:
    """Only what means the same as a flattened stream of changes."""
    if not at.take("is_generate_updates"):
        problem = "must be true: here a record replaces the row of its message key"
        at.refuse("is_generate_updates", problem)
    if not (table := at.text(path := "table_name_policy.manual.table_name")):
        at.refuse(path, "is required: no table is named after a schema")
    at.put("table.name", table.replace("$", "$$"), path)
    at.put("parser", "debezium")
    at.put("parser.flattened", "true")
    registry = at / "confluent_schema_registry_connection"
    url = registry.required(path := "schema_registry_url")
    if "://" not in url:
        url = named(cloud, registry, path, "registry", url)
        registry.forbid("auth.basic", "the named connection holds the login")
        registry.ignore("tls_mode", "the named connection holds the TLS settings")
    elif uses_tls(registry, "parser.schema.registry.ssl.truststore.certificates"):
        if not url.lower().startswith("https://"):
            registry.refuse(path, "must start with https://, as tls_mode is enabled")
        if registry.has("tls_mode.enabled.ca_certificate"):
            registry.put("parser.schema.registry.ssl.truststore.type", "PEM", "tls_mode")
    registry.put("parser.schema.registry.url", url, path)
    if registry.has("auth.basic"):
        login = registry / "auth.basic"
        login.put("parser.basic.auth.credentials.source", "USER_INFO")
        password = login.take("password.raw") or ""
        login.put("parser.basic.auth.user.info", f"{login.required('user')}:{password}")
