"""The supervisor's disk limit, when the file system's free space does not show what the sandbox wrote."""

import os
import stat
import time

import pytest

from skilltrial.sandboxes.supervisor import resources

LIMIT = 200_000


class Clock:
    """Stands in for the module `time`. Each reading takes a millisecond."""

    time_ns = staticmethod(time.time_ns)
    now = 0.0

    def monotonic(self):
        self.now += 0.001
        return self.now


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(resources, "time", clock)
    return clock


@pytest.fixture
def monitor(tmp_path, monkeypatch, clock):
    """Return a monitor of a file system on which another process frees as much as the sandbox writes."""
    monkeypatch.setattr(resources.DiskMonitor, "_free_bytes", lambda _: 10**12)
    return resources.DiskMonitor(str(tmp_path), (str(tmp_path / "skipped"),), LIMIT, str(tmp_path))


def write(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.urandom(size))


def checks(monitor, clock, seconds):
    """Yield the monitor's answer four times a second, which is how often the supervisor asks."""
    for _ in range(4 * seconds):
        clock.now += 0.25
        yield monitor.is_over_limit()


def test_files_over_the_limit_are_noticed_although_free_space_never_falls(tmp_path, monitor, clock):
    write(tmp_path / "a/first", LIMIT * 2 // 3)
    write(tmp_path / "skipped/large", 2 * LIMIT)
    assert not any(checks(monitor, clock, 60))
    write(tmp_path / "b/c/second", LIMIT * 2 // 3)
    assert any(checks(monitor, clock, 15))


def test_a_file_with_several_hard_links_counts_once(tmp_path, monitor, clock):
    write(tmp_path / "file", LIMIT * 2 // 3)
    os.link(tmp_path / "file", tmp_path / "link")
    assert not any(checks(monitor, clock, 30))


def test_a_locked_folder_is_counted_and_has_its_own_mode_between_checks(tmp_path, monitor, clock):
    for number in range(20):
        write(tmp_path / f"locked/{number}", LIMIT // 10)
    (tmp_path / "locked").chmod(0)
    answers = []
    for answer in checks(monitor, clock, 15):
        answers.append(answer)
        assert stat.S_IMODE((tmp_path / "locked").stat().st_mode) == 0
    (tmp_path / "locked").chmod(0o700)
    assert any(answers)


def test_a_short_trial_lists_no_folder_and_a_long_one_lists_few_in_each_check(
    tmp_path, monitor, clock, monkeypatch
):
    for number in range(20):
        (tmp_path / str(number) / "inner").mkdir(parents=True)
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    list(checks(monitor, clock, 9))
    assert not listed
    counts = [len(listed) for _ in checks(monitor, clock, 12)]
    assert counts[-1] == 41
    assert max(after - before for before, after in zip([0, *counts], counts, strict=False)) < 15
