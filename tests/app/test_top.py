"""The live screen of `tailrace top`, without a terminal."""

import pytest
from rich.cells import cell_len

from tailrace.app.figures import scaled, size
from tailrace.app.top_screen import screen

ROW = {
    "name": "[red]名前\x1b[2J" + "x" * 60,
    "health": "failed",
    "problem": "one\ntwo\x9b" * 40,
    "tasks": {"running": 0, "total": 12},
    **dict.fromkeys(("records_per_second", "bytes_per_second", "skipped_records"), 123_456),
    **dict.fromkeys(("lag_records", "lag_seconds", "commit_age_seconds")),
    "retention_left_seconds": 4000,
    "retention_limit": "retention.ms",
}
OVERVIEW = {
    "stale": {"since": 0, "reason": "away\x1b[H"},
    "note": None,
    "workers": [{"version": None, "memory_used_bytes": None, "memory_limit_bytes": None}],
    "connectors": [ROW] * 500,
}


@pytest.mark.parametrize(("width", "height"), [(200, 50), (80, 24), (50, 10), (12, 3), (1, 1)])
def test_it_fits_the_terminal_and_names_stay_text(width, height):
    lines = screen(OVERVIEW, "no answer", width, height).plain.split("\n")
    assert len(lines) == height
    assert all(cell_len(line) <= width and line.isprintable() for line in lines)
    if width >= 50:
        assert all(word in lines[-2] for word in ("[red]名前", "failed", "1h 6m"))
        assert lines[-1] == f"{500 - height + 7} more. q quits"


def test_figures_take_about_three_digits():
    values = (None, 0, 0.25, 99.96, 999.6, 1234, 5e9)
    assert [*map(scaled, values)] == ["?", "0", "0.25", "100", "1k", "1.23k", "5G"]
    assert [size(1000), size(128 << 20)] == ["0.977 KiB", "128 MiB"]


def test_a_total_with_an_unknown_part_is_unknown():
    rows = [ROW, ROW | {"records_per_second": None}]
    totals = screen(OVERVIEW | {"connectors": rows}, None, 200, 9).plain.split("\n")[1]
    assert totals.endswith("Memory: ? of ?  ? records/s  241 KiB/s")
