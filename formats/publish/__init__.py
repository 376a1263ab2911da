"""From files and tables to the keys and values of records."""
