"""PostgreSQL, Greenplum and MySQL as the targets of a transfer."""
