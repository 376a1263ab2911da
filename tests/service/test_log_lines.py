"""The buffers of log lines, and what the process writes as JSON."""

import json
import logging
import subprocess
import sys

from tailrace.config.secrets import Scrubber
from tailrace.core.subjects import RecordContents, working_for
from tailrace.service import log_lines
from tailrace.service.log_lines import LogLines

NOISY = """
import logging, os, threading, warnings
from tailrace.app.json_logs import FORMATTER, json_output
json_output()
FORMATTER.scrubber.replace({'se"cret': "********"})
print('printed se"cret \\x9b')
warnings.warn("warned")
thread = threading.Thread(target=lambda: 1 / 0)
thread.start(); thread.join()
os.write(2, b"from a library \\xff\\n")
raise ValueError('se"cret')
"""


def new_log():
    lines, log = LogLines(Scrubber({"password": "hunter2"}, ["password"])), logging.Logger("x")
    log.addHandler(lines)
    return lines, log


def test_a_line_is_scrubbed_before_it_is_cut_and_keeps_records_apart():
    lines, log = new_log()
    log.info("nobody's")
    with working_for("a", 3):
        log.warning("hunter2" * 1000)
        log.error("bad%s", RecordContents("; value x"))
    long, quoting = lines.after("a", 0)
    assert set(long.message) == set("*.\n") and len(long.message) < 4100
    assert quoting[2:] == ("ERROR", 3, "bad", "; value x")
    assert lines.after("a", long.number) == [quoting]


def test_floods_are_bounded_and_spare_a_quiet_connector():
    lines, log = new_log()
    with working_for("quiet"):
        log.info("once")
    for name in map(str, range(50)):
        with working_for(name):
            for _ in range(100):
                log.info("x" * 3900)
    sizes = [sum(line.size for line in lines.after(str(name), 0)) for name in range(50)]
    assert 0 < min(sizes) <= max(sizes) <= log_lines.MAX_CONNECTOR_SIZE
    assert sum(sizes) <= log_lines.MAX_WORKER_SIZE
    assert [line.message for line in lines.after("quiet", 0)] == ["once"]


def test_prints_warnings_native_output_and_crashes_are_json():
    ended = subprocess.run(
        [sys.executable, "-c", NOISY], capture_output=True, text=True, check=False
    )
    lines = [json.loads(line) for line in ended.stderr.splitlines()]
    assert not ended.stdout and "cret" not in ended.stderr and "\x9b" not in ended.stderr
    assert {"stdout", "py.warnings", "native"} <= {line["logger"] for line in lines}
    errors = [line["exception"].splitlines()[-1] for line in lines if line["exception"]]
    assert errors == ["ZeroDivisionError: division by zero", "ValueError: ********"]
