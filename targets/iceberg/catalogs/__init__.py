"""The catalogs that hold the tables' current metadata."""
