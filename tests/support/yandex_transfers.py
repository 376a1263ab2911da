"""Endpoints in the form of Yandex Data Transfer's API."""

from tests.support.yandex import CLUSTER, SECRET

FOLDER = "b1gexample"
COLUMNS = [
    {"name": "id", "type": "INT64", "key": True},
    {"name": "city", "type": "UTF8", "path": "address.city"},
]
JSON_PARSER = {"json_parser": {"data_schema": {"fields": {"fields": COLUMNS}}}}


def kafka_source(topic="events", **fields):
    own = {"connection": {"cluster_id": CLUSTER}, "topic_names": [topic], "parser": JSON_PARSER}
    return {"kafka_source": own | fields}


def registry_parser(url, manual=True, **fields):
    connection = {"schema_registry_url": url, **fields}
    naming = {"manual": {"table_name": "a$b"}} if manual else {"derived": {}}
    parser = {"confluent_schema_registry_connection": connection, "table_name_policy": naming}
    return {"confluent_schema_registry_parser": parser | {"is_generate_updates": True}}


def on_premise(host="127.0.0.1", port=1, **fields):
    return {"on_premise": {"hosts": [host], "port": str(port), **fields}}


def postgres_target(**fields):
    login = {"database": "shop", "user": "ann", "password": {"raw": SECRET}}
    return {"postgres_target": {"connection": on_premise(), **login, **fields}}
