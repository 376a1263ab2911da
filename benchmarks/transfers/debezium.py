"""The Debezium parser."""

from benchmarks.transfers.parsing import parser_job
from benchmarks.transfers.records import UPDATES

JOBS = (parser_job("debezium", UPDATES, 2_000_000),)
