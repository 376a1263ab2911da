"""The catalogs that hold the tables' current metadata."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tailrace.targets.iceberg.catalogs.base import Catalog
    from tailrace.targets.iceberg.catalogs.settings import CatalogSettings

_KINDS = {
    "glue": ("glue", "GlueCatalog"),
    "hive": ("hive", "HiveCatalog"),
    "jdbc": ("sql", "SqlCatalog"),
    "rest": ("rest", "RestCatalog"),
}


def open_catalog(settings: "CatalogSettings") -> "Catalog":
    """It blocks, and raises `Transient` if the catalog cannot be reached."""
    from tailrace.targets.iceberg.catalogs.base import attempting

    module, name = _KINDS[settings.catalog_kind]
    with attempting("open the Iceberg catalog"):
        return getattr(import_module(f"{__name__}.{module}"), name)(settings)
