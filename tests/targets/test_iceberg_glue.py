import pytest
from pyiceberg import types
from pyiceberg.exceptions import CommitFailedException

from tailrace.core.errors import Fatal, Transient
from tailrace.targets.iceberg import aws
from tailrace.targets.iceberg.storage_settings import Keys
from tests.support.catalogs import GLUE_KEYS, new_table, opened, stamp, store_keys
from tests.support.rest_gateway import Gateway


@pytest.fixture
def admin(glue, minio):
    return aws.client("glue", minio.region, glue.endpoint, Keys(*GLUE_KEYS.values()))


@pytest.fixture
def keys(glue, minio, bucket):
    own = {"type": "glue", "glue.endpoint": glue.endpoint, "warehouse": f"s3://{bucket}/lake/"}
    return own | GLUE_KEYS | store_keys(minio)


def test_the_entry_follows_the_columns_and_keeps_what_others_set(keys, admin, bucket):
    catalog = opened(keys)
    name = new_table(catalog)
    where = {"DatabaseName": name.partition(".")[0]}
    entry = admin.get_table(**where, Name="t")["Table"]
    entry["Parameters"]["team"] = "sales"
    entry["StorageDescriptor"]["Columns"][0]["Comment"] = "the key"
    kept = {member: entry[member] for member in ("Name", "Parameters", "StorageDescriptor")}
    admin.update_table(**where, TableInput=kept | {"Description": "Orders"})

    table = catalog.find(name)
    with table.update_schema() as update:
        update.delete_column("kind")
        at = types.NestedField(9, "at", types.TimestamptzType())
        update.add_column("place", types.StructType(at), doc="two\nlines")
    entry = admin.get_table(**where, Name="t")["Table"]
    assert [
        (
            each["Name"],
            each["Type"],
            each.get("Comment"),
            each["Parameters"]["iceberg.field.current"],
        )
        for each in entry["StorageDescriptor"]["Columns"]
    ] == [
        ("id", "bigint", "the key", "true"),
        ("place", "struct<at:timestamp>", "two lines", "true"),
        ("kind", "string", None, "false"),
    ]
    assert entry["Parameters"] == {
        "team": "sales",
        "table_type": "ICEBERG",
        "metadata_location": table.metadata_location,
        "previous_metadata_location": kept["Parameters"]["metadata_location"],
    }
    assert (entry["Description"], entry["TableType"]) == ("Orders", "EXTERNAL_TABLE")
    assert table.location() == f"s3://{bucket}/lake/{where['DatabaseName']}.db/t"


def test_a_commit_between_our_read_and_our_update_is_not_overwritten(keys):
    ours, theirs = opened(keys | {"glue.id": "123456789012"}), opened(keys)
    name, sent = new_table(theirs), []

    def overtake(params, **_):
        sent.append(dict(params))
        stamp(theirs, theirs.find(name), "theirs")

    events = ours._client(Keys(*GLUE_KEYS.values())).meta.events
    events.register("provide-client-params.glue.UpdateTable", overtake)
    with pytest.raises(CommitFailedException):
        stamp(ours, ours.find(name), "ours")
    assert ours.find(name).properties["mark"] == "theirs"
    assert [(each["CatalogId"], each["SkipArchive"]) for each in sent] == [("123456789012", True)]


def test_a_proxys_page_in_another_encoding_passes(keys):
    with Gateway(1) as proxy:
        proxy.intercept = lambda _: (403, "Accès refusé".encode("latin-1"))
        with pytest.raises(Transient, match="cannot load table"):
            opened(keys | {"glue.endpoint": proxy.uri}).find("db.t")


def test_a_databases_location_and_a_table_of_another_kind(keys, admin, bucket, unique):
    database = unique("db").replace("-", "_")
    admin.create_database(DatabaseInput={"Name": database, "LocationUri": f"s3a://{bucket}/own"})
    admin.create_table(DatabaseName=database, TableInput={"Name": "csv"})
    catalog = opened(keys | {"warehouse": ""})
    assert catalog.find(new_table(catalog, database)).location() == f"s3a://{bucket}/own/t"
    assert catalog.names_under([database]) == {f"{database}.t"}
    with pytest.raises(Fatal, match="not an Iceberg table"):
        catalog.find(f"{database}.csv")
    with pytest.raises(Fatal, match=r"set iceberg\.catalog\.warehouse"):
        new_table(catalog)
