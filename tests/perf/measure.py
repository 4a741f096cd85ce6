"""Measures the time and memory of skilltrial's commands from outside, and prints tables of the results."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from attrs import frozen

from support.repos import environment

# The released commit that later ones must not be slower than.
BASELINE_COMMIT = "edb3201"
# How often a short command is timed on each version. Single runs differ by more than the two versions do.
ROUNDS = 25


@frozen
class Measured:
    """The wall time, CPU time, peak memory and output of one command."""

    seconds: float
    cpu_seconds: float  # This includes the programs that it ran, such as git.
    megabytes: float
    stdout: str


# A child's peak memory starts at its parent's, so a small process stands between this one and the runner.
_STOPWATCH = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ), 0)
print("", time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def command(repo, *args, env=None):
    """Run skilltrial with these arguments in a repository, and measure it. Exit if it does not finish."""
    argv = [sys.executable, "-c", _STOPWATCH, "-m", "skilltrial", *map(str, args)]
    variables = environment(**env or {})
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has cached bytecode.
    done = subprocess.run(argv, cwd=repo.root, env=variables, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(f"skilltrial {args[0]} exited with {done.returncode}:\n{done.stderr}")
    seconds, cpu_seconds, peak = map(float, done.stderr.split()[-3:])
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return Measured(seconds, cpu_seconds, megabytes, done.stdout)


def version_environments(folder):
    """Return the environment variables that run the baseline commit, and those that run the working tree.

    The commit is unpacked in `folder`.
    """
    source = folder / BASELINE_COMMIT
    source.mkdir()
    archive = subprocess.check_output(["git", "archive", BASELINE_COMMIT], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
    return {"PYTHONPATH": f"{source}/core:{source}/runner"}, {}


def cpu_against_baseline(measure, run_baseline, run_current):
    """Return a row that compares the median CPU time of two functions that each measure a command.

    The two take turns, so that other load on the machine affects both. The first turn only fills caches.
    """
    _, *rounds = [(run_baseline().cpu_seconds, run_current().cpu_seconds) for _ in range(ROUNDS + 1)]
    baseline, seconds = (median(column) for column in zip(*rounds, strict=True))
    figure = f"{seconds:.2f} s, {seconds / baseline:.2f}x"
    return row(
        f"{measure}: CPU", figure, f"{BASELINE_COMMIT}: {baseline:.2f} s", "at most 1x", seconds <= baseline
    )


def seconds_of(work):
    """Call a function, and return the seconds that it took."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def row(measure, figure, baseline, target, met):
    """Return one row of the table. `met` says whether the target is met, and is None if there is none."""
    return [measure, figure, baseline, target, {True: "met", False: "MISSED", None: "-"}[met]]


def print_table(rows):
    """Print the rows as a Markdown table."""
    for cells in [["measure", "measured", "baseline, same run", "target", ""], ["---"] * 5, *rows]:
        print(f"| {' | '.join(cells)} |")
