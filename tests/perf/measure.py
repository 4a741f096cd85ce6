"""Timing the command line from outside, as its users meet it."""

import os
import subprocess
import sys
import tempfile
import time

from attrs import frozen

from support.repos import environment


@frozen
class Measured:
    seconds: float
    megabytes: float
    stdout: str


def command(repo, *args, env=None, expect=(0, 1)):
    argv = [sys.executable, "-m", "skilltrial", *map(str, args)]
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(
            argv, cwd=repo.root, env=environment(**env or {}), stdout=stdout, stderr=stderr
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode not in expect:
            sys.exit(f"skilltrial {args[0]} exited with {process.returncode}:\n{stderr.read().decode()}")
        peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Measured(seconds, peak, stdout.read().decode())


def seconds_of(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def row(measure, figure, baseline, target, met):
    return [measure, figure, baseline, target, {True: "met", False: "MISSED", None: "-"}[met]]


def print_table(rows):
    for cells in [["measure", "measured", "baseline, same run", "target", ""], ["---"] * 5, *rows]:
        print(f"| {' | '.join(cells)} |")
