from tests.support.catalogs import new_table, opened, stamp, store_keys


def test_a_restarted_catalog_is_reached_again(iceberg_rest, minio):
    catalog = opened({"type": "rest", "uri": iceberg_rest.uri, **store_keys(minio)})
    table = catalog.find(new_table(catalog))
    iceberg_rest.kill()
    iceberg_rest.start()
    assert stamp(catalog, table, "a").properties["mark"] == "a"
