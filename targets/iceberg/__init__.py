"""Iceberg tables: catalogs, data files and commits."""
