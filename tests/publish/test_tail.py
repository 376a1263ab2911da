"""Following a file, with no Kafka: what is read between one stored mark and the next."""

import os
import random
import shutil

import pytest

from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal
from tailrace.formats.publish.settings import RecordSettings
from tailrace.targets.publish import tail as module
from tailrace.targets.publish.files import Files
from tailrace.targets.publish.tail import Mark, Tail


class Log:
    def __init__(self, folder, form="lines", name="app.log", mark=None):
        self.path, self.form, self.tail, self.clock = folder / name, form, None, 1_700_000_000
        self.worker = WorkerSettings.parse({"tailrace.file.paths": str(folder)})[0]
        self.restart(mark or Mark())

    def restart(self, mark=None):
        if self.tail:
            self.tail.close()
        files = Files(str(self.path), self.worker)
        self.tail = Tail(files, self.form, RecordSettings(), mark or self.stored)
        self.stored = self.tail.mark

    def write(self, data, path=None):
        with (path or self.path).open("ab") as file:
            file.write(data)
        self.touch(path or self.path)

    def touch(self, path):
        self.clock += 1
        os.utime(path, (self.clock, self.clock))

    def rotate(self, copies=False):
        for number in sorted((int(p.suffix[1:]) for p in self.rotated()), reverse=True):
            self.numbered(number).rename(self.numbered(number + 1))
        if copies:
            shutil.copyfile(self.path, self.numbered(1))
            self.touch(self.numbered(1))
            os.truncate(self.path, 0)
        else:
            self.path.rename(self.numbered(1))
        self.write(b"")

    def rotated(self):
        return self.path.parent.glob(f"{self.path.name}.*")

    def numbered(self, number):
        return self.path.with_name(f"{self.path.name}.{number}")

    def read(self, steps=12):
        rows = []
        for _ in range(steps):
            if stretch := self.tail.read():
                rows += stretch.block.rows.to_pylist() if stretch.block else []
                self.tail.advance(stretch)
                self.stored = stretch.mark
        return ["|".join(map(os.fsdecode, row.values())) for row in rows]


@pytest.fixture
def log(tmp_path):
    made = Log(tmp_path)
    yield made
    made.tail.close()


def test_a_line_waits_for_its_end(log):
    assert log.tail.read() is None
    log.write(b"\xef\xbb\xbfone\r\n\ntw")
    assert log.read() == ["one", ""]
    log.write(b"o\r")
    assert log.read() == []
    log.restart()
    log.write(b"\nthree\n")
    assert log.read() == ["two", "three"]
    assert log.stored[:2] == (log.path.stat().st_size, 5)


@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize("copies", [False, True])
def test_rotated_files_are_finished_in_order(log, copies, is_down):
    log.write(b"a\n")
    assert log.read() == ["a"]
    for text in (b"b\nunended", b"c\n"):
        log.write(text)
        log.rotate(copies)
    log.write(b"d\n")
    if is_down:
        log.restart()
    assert log.read() == ["b", "unended", "c", "d"]


def test_a_renamed_file_is_read_while_its_writer_stays(log):
    log.write(b"a\n")
    log.read()
    log.rotate()
    assert log.read() == []
    log.write(b"late\n", log.numbered(1))
    log.write(b"a\n")
    assert log.read() == ["late", "a"]


def test_a_file_that_is_truncated_and_outgrows_the_position_is_read_anew(log, caplog):
    log.write(b"one\n")
    log.read()
    log.path.write_bytes(b"longer than before\n")
    assert log.read() == ["longer than before"]
    assert "truncated or replaced" in caplog.text


@pytest.mark.parametrize("is_down", [False, True])
def test_a_longer_copy_in_the_files_place_is_not_read_again(log, is_down):
    log.write(b"one\n")
    log.read()
    log.write(b"one\ntwo\n", saved := log.path.with_name("saved"))
    saved.replace(log.path)
    if is_down:
        log.restart()
    assert log.read() == ["two"]


def test_the_log_of_a_numbered_neighbour_is_no_rotated_copy(log):
    log.write(b"theirs\n", neighbour := log.path.with_name("app-2.log"))
    log.write(b"")
    assert log.read() == []
    log.write(b"theirs\n", neighbour)
    log.write(b"ours\n")
    assert log.read() == ["ours"]


def test_a_rotated_file_is_read_though_the_one_before_it_was_compressed(log, caplog):
    log.write(b"a\n")
    log.read()
    for text in (b"b\n", b"c\n"):
        log.rotate()
        log.write(text)
    log.numbered(2).unlink()
    log.restart()
    assert log.read() == ["b", "c"]
    assert "is not published" in caplog.text


def test_a_task_that_moves_between_two_disks_repeats_nothing(log, tmp_path):
    disks = tmp_path / "east", tmp_path / "west"
    seen = []
    for turn, disk in enumerate(disks * 2):
        log.write(b"%s %d\n" % (disk.name.encode(), turn), disk)
        disk.rename(log.path)
        log.restart()
        seen += log.read()
        log.path.rename(disk)
    assert seen == ["east 0", "west 1", "east 2", "west 3"]


@pytest.mark.parametrize("seed", range(6))
def test_no_line_is_lost_or_doubled_by_rotations_and_crashes(log, seed, monkeypatch):
    monkeypatch.setattr(module, "BLOCK_BYTES", 16)
    rng, written, seen = random.Random(seed), [], []
    log.write(b"")
    log.read(1)
    for number in range(40):
        written.append(f"{number}" + "x" * rng.randrange(30))
        line = written[-1].encode() + rng.choice([b"\n", b"\r\n"])
        cut = rng.randrange(len(line))
        log.write(line[:cut])
        seen += log.read(rng.randrange(3))
        log.write(line[cut:])
        if rng.random() < 0.2:
            log.rotate(copies=seed % 2)
        if rng.random() < 0.3:
            log.tail.read()
            log.restart()
    assert seen + log.read(150) == written


def test_csv_keeps_its_header_across_a_restart_and_takes_the_next_files(tmp_path):
    log = Log(tmp_path, "csv", "rows.csv")
    log.write(b'\xef\xbb\xbfa;b\n1;"two\n')
    assert log.read() == []
    log.restart()
    log.write(b'lines"\n')
    assert log.read() == ["1|two\nlines"]
    log.rotate()
    log.write(b"a,b,c\n1,2,3\n")
    assert log.read() == ["1|2|3"]


@pytest.mark.parametrize(
    ("position", "fault"), [(2, "inside line 1"), (4, "inside line"), (99, "past its end")]
)
def test_a_position_that_was_set_must_start_a_line(log, position, fault):
    log.write(b"one\r\ntwo\r\n")
    log.restart(Mark(position))
    with pytest.raises(Fatal, match=fault):
        log.read()
    log.restart(Mark(5))
    assert (log.read(), log.stored.line) == (["two"], 3)


def test_an_endless_line_is_refused(log):
    log.write(b"x" * (33 << 20))
    with pytest.raises(Fatal, match="line 1 is over 16 MiB"):
        log.read()


def test_a_link_is_judged_each_time_it_is_opened(tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    log = Log(allowed)
    log.write(b"inside\n", allowed / "target")
    log.write(b"outside\n", tmp_path / "other")
    log.path.symlink_to("target")
    assert log.read() == ["inside"]
    log.path.unlink()
    log.path.symlink_to(tmp_path / "other")
    with pytest.raises(Fatal, match=r"outside the worker's tailrace\.file\.paths"):
        log.read()


def test_a_link_with_a_rotated_name_is_passed_over(tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    log = Log(allowed)
    log.write(b"a\n")
    log.read()
    log.path.rename(log.numbered(2))
    log.write(b"outside\n", tmp_path / "other")
    log.numbered(1).symlink_to(tmp_path / "other")
    log.write(b"b\n")
    assert log.read() == ["b"]


def test_a_pipe_is_refused(log):
    os.mkfifo(log.path)
    with pytest.raises(Fatal, match="not a regular file"):
        log.read()
