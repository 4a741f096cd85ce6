"""Measures the time and memory that skilltrial itself uses.

Run it with `make perf`, or with `make perf ARGS="lifecycle startup"` for some parts. Each part yields rows.
"""

import json
import os
import platform
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from attrs import evolve

from perf import peers
from perf.measure import (
    BASELINE_COMMIT,
    ROUNDS,
    command,
    cpu_against_baseline,
    print_table,
    row,
    seconds_of,
    version_environments,
)
from skilltrial_core.analysis.analyse import analyse
from skilltrial_core.records import codec
from skilltrial_core.records.bundle import Step, StepKind
from support import bundles
from support.model_server import MODEL, ModelServer, Reply, judging
from support.repos import Repo
from support.sandboxes import base_image
from support.trials import calling, case_files, containers_of, hello_repo, keyed, skill_files, trials_of

JOBS = 4

FIRST_BYTE = """
import http.client, json, os, statistics, time
link = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
body = json.dumps({"model": os.environ["ANTHROPIC_MODEL"], "max_tokens": 9, "stream": True,
                   "messages": [{"role": "user", "content": "As long as a call of Claude Code. " * 2560}]})
HEADERS = {"content-type": "application/json", "anthropic-version": "2023-06-01"}
times = []
for _ in range(200):
    started = time.perf_counter()
    link.request("POST", "/v1/messages", body, HEADERS)
    reply = link.getresponse()
    assert reply.status == 200 and reply.read(1)
    times.append(time.perf_counter() - started)
    reply.read()
print(1000 * statistics.median(times))
"""


def trials(repo, count, *, agent="true", jobs=JOBS, env=None):
    """Run and grade `count` new trials, half on each arm, and return the time and memory used."""
    options = ("--agent-command", agent, "--trials", count // 2, "--jobs", jobs, "--fresh", "--json")
    measured = command(repo, "run", "hello", *options, env=env)
    arms = json.loads(measured.stdout)["skills"][0]["arms"].values()
    assert [(arm["trials"], arm["errors"], arm["success_rate"]) for arm in arms] == [(count // 2, 0, 1)] * 2
    return measured


def warm(folder):
    """Return a repository in which one run has finished, so that its image and caches exist."""
    repo = hello_repo(folder / "repo", verifier="true")
    trials(repo, 2)
    return repo


def lifecycle(folder):
    """Time 40 trials against a loop that only starts and removes containers."""
    repo, image = warm(folder), base_image().name
    rounds = [(peers.bare_loop(image, 40, JOBS), trials(repo, 40).seconds) for _ in range(9)]
    bare, own_seconds = (median(column) for column in zip(*rounds, strict=True))
    figure = f"{own_seconds:.1f} s, {own_seconds / bare:.2f}x"
    yield row(
        "40 trials against the bare loop",
        figure,
        f"{bare:.1f} s",
        "at most 1.10x",
        own_seconds <= 1.10 * bare,
    )


def harbor(folder):
    """Time 40 trials against the same trials in Harbor."""
    peer_seconds = peers.harbor(folder, base_image().name, 40, JOBS)
    repo = warm(folder)
    own_seconds = median(trials(repo, 40).seconds for _ in range(3))
    figure, met = (
        f"{own_seconds:.1f} s, {peer_seconds / own_seconds:.1f}x faster",
        peer_seconds >= 10 * own_seconds,
    )
    yield row(
        f"40 trials against Harbor {peers.HARBOR}", figure, f"{peer_seconds:.0f} s", "at least 10x", met
    )


def inspect(folder):
    """Time 40 trials against the same trials in Inspect."""
    if peers.engine_version() < 24:
        print("Inspect needs Engine 24 or later; `make perf-engine` times it on one", file=sys.stderr)
        return
    peer_seconds = peers.inspect(folder, base_image().name, 40, JOBS)
    repo = warm(folder)
    own_seconds = median(trials(repo, 40).seconds for _ in range(3))
    figure = f"{own_seconds:.1f} s, {peer_seconds / own_seconds:.1f}x faster"
    yield row(
        f"40 trials against Inspect {peers.INSPECT}",
        figure,
        f"{peer_seconds:.0f} s",
        "faster",
        peer_seconds > own_seconds,
    )


def waiting(folder):
    """Time many parallel trials that mostly wait for the model."""
    repo = warm(folder)
    with ModelServer(lambda request: Reply(delay=20)) as server:
        seconds = trials(repo, 64, agent=calling("true"), jobs=32, env=keyed(server)).seconds
    figure = f"{seconds:.1f} s, {seconds / 40:.2f}x"
    yield row("64 trials that wait 20 s, 32 at once", figure, "ideal: 40 s", "at most 1.3x", seconds <= 52)


def gateway(folder):
    """Measure the delay that the gateway adds before the first byte of a reply."""
    repo = warm(folder)
    with ModelServer() as server:
        variables = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_MODEL": MODEL}
        direct = float(subprocess.check_output([sys.executable, "-c", FIRST_BYTE], env=variables))
        trials(repo, 2, agent=f"python3 -c {shlex.quote(FIRST_BYTE)}", jobs=1, env=keyed(server))
    inside = max(float(trial["run"]["answer"]) for trial in trials_of(repo.report("hello.bundle.json")))
    what = "added to a stream's first byte, seen from the container"
    yield row(
        what, f"{inside - direct:.1f} ms", f"direct: {direct:.1f} ms", "under 10 ms", inside - direct < 10
    )


def startup(folder):
    """Time `--help`, and a rerun that reuses every trial. Compare the rerun with the baseline commit's."""

    def edited_repo(name):
        repo = hello_repo(folder / name, rubric="Is good.")
        return repo.write(case_files("second") | case_files("third") | skill_files("good too"))

    baseline_env, current_env = version_environments(folder)
    baseline_repo, repo = edited_repo("baseline"), edited_repo("current")
    python = median(
        seconds_of(lambda: subprocess.run([sys.executable, "-c", ""], check=True)) for _ in range(9)
    )
    seconds = median(command(repo, "--help", env=current_env).seconds for _ in range(9))
    yield row(
        "`skilltrial --help`", f"{seconds:.2f} s", f"Python: {python:.2f} s", "under 0.2 s", seconds < 0.2
    )
    with ModelServer(judging(len)) as server:
        args = ("run", "hello", "--agent-command", calling("echo good"))
        run_baseline = partial(command, baseline_repo, *args, env=keyed(server) | baseline_env)
        run_current = partial(command, repo, *args, env=keyed(server) | current_env)
        (_, first), *reruns = [(run_baseline().seconds, run_current().seconds) for _ in range(ROUNDS + 1)]
        baseline, seconds = (median(column) for column in zip(*reruns, strict=True))
        what, figure = "an unchanged rerun of 45 trials", f"{seconds:.2f} s, {seconds / baseline:.2f}x"
        baselines = f"{BASELINE_COMMIT}: {baseline:.2f} s; first run: {first:.1f} s"
        yield row(what, figure, baselines, "at most 1x", seconds <= baseline)
        yield cpu_against_baseline(what, run_baseline, run_current)


def scale(folder):
    """Measure how time and memory grow from 200 to 2,000 trials."""
    repo = warm(folder)
    few, many = trials(repo, 200), trials(repo, 2000)
    ratio = many.seconds / few.seconds
    figure, baseline = f"{many.seconds:.0f} s, {ratio:.1f}x", f"200: {few.seconds:.1f} s"
    yield row("2,000 trials: time", figure, baseline, "at most 11x", ratio <= 11)
    figure, baseline = f"{many.megabytes:.0f} MB", f"200: {few.megabytes:.0f} MB"
    yield row("2,000 trials: the runner's memory", figure, baseline, "under 300 MB", many.megabytes < 300)


def flood(folder):
    """Measure the memory used when agents print a huge output."""
    repo = warm(folder)
    quiet, loud = (trials(repo, 4, agent=agent) for agent in ("true", "head -c 1000000000 /dev/urandom"))
    figure, baseline = f"{loud.megabytes:.0f} MB", f"silent: {quiet.megabytes:.0f} MB"
    yield row("4 agents that print 1 GB each: memory", figure, baseline, "under 300 MB", loud.megabytes < 300)


def interrupt(folder):
    """Time how long Ctrl-C takes to stop a run, and count the containers that it leaves."""
    with warm(folder).start("run", "hello", "--agent-command", "sleep 600", "--jobs", JOBS) as process:
        while len(containers_of(process)) < 2 * JOBS:
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        seconds = seconds_of(process.communicate)
    left = len(containers_of(process))
    figure = f"{seconds:.1f} s, {left} left"
    yield row("Ctrl-C with 8 containers", figure, "-", "under 5 s, none left", seconds < 5 and not left)


def pages(folder):
    """Time the rendering of a large leaderboard and of a large report."""
    repo = Repo(folder, init=False)
    steps = tuple(Step(StepKind.ASSISTANT, f"Step {n} of a long task. " * 20) for n in range(20))

    def case(number):
        record = bundles.judged_case(f"case-{number}", "WWLTW", "TTLTT")
        filled = (evolve(trial, run=evolve(trial.run, transcript=steps)) for trial in record.trials)
        return evolve(record, trials=tuple(filled))

    def render(*args):
        return median(command(repo, "render", *args, "--html", "page.html").seconds for _ in range(3))

    results = analyse(bundles.bundle(*map(case, range(6))))
    names = [f"skill-{number}" for number in range(1000)]
    repo.write({name: codec.dumps(evolve(results, skill=name, key=name, path=name)) for name in names})
    repo.write({f"{size}.json": codec.dumps(bundles.bundle(*map(case, range(size)))) for size in (1, 68)})
    for what, large, small in (
        ("a leaderboard of 1,000 skills", ["--leaderboard", *names], ["--leaderboard", names[0]]),
        ("a report of 68 cases", ["68.json"], ["1.json"]),
    ):
        baseline, seconds = render(*small), render(*large)
        figure = f"{seconds:.2f} s, {(folder / 'page.html').stat().st_size / 2**20:.1f} MB"
        yield row(what, figure, f"of one: {baseline:.2f} s", "under 2 s", seconds < 2)


def discovery(folder):
    """Time `list` and `check` in a repository with many skills."""

    def repo_of(size):
        repo = Repo(folder / str(size))
        for name in (f"skill-{number}" for number in range(size)):
            repo.write(
                skill_files("Be brief.\n" * 900, name)
                | case_files(skill=name, verifier=None, rubric="Brief.")
            )
        return repo.commit()

    repos = repo_of(1), repo_of(250)
    for name in ("list", "check"):
        baseline, seconds = (median(command(repo, name).seconds for _ in range(3)) for repo in repos)
        yield row(
            f"`{name}` on 250 skills",
            f"{seconds:.2f} s",
            f"on one: {baseline:.2f} s",
            "under 2 s",
            seconds < 2,
        )


def listing(folder):
    """Compare the CPU time of `list` on 700 skills with that of the baseline commit."""
    repo = Repo(folder / "repo")
    evals = [{"id": number, "prompt": "Do it.", "expected_output": "It is done."} for number in range(3)]
    for number in range(700):
        name = f"skill-{number}"
        files = skill_files("Be brief, and read references/guide.md first.\n" * 150, name)
        files[f"skills/{name}/references/guide.md"] = "Run scripts/tool.py.\n" * 200
        files[f"skills/{name}/scripts/tool.py"] = "print('done')\n"
        if number % 4 == 0:
            files |= case_files(skill=name)
        elif number % 4 == 1:
            files[f"skills/{name}/evals/evals.json"] = json.dumps({"skill_name": name, "evals": evals})
        repo.write(files)
    repo.commit()
    runs = [partial(command, repo, "list", "--json", env=env) for env in version_environments(folder)]
    yield cpu_against_baseline("`list` on 700 skills", *runs)
    repo.write(skill_files("Be briefer.", "skill-0"))
    yield cpu_against_baseline("`list` on 700 skills, one of them edited", *runs)


PARTS = (
    *(lifecycle, harbor, inspect, waiting, gateway, startup),
    *(scale, flood, interrupt, pages, discovery, listing),
)


def main(names):
    """Run the parts with these names, or all parts, and print their table."""
    parts = {part.__name__: part for part in PARTS}
    if not set(names) <= parts.keys():
        sys.exit(f"the parts are {', '.join(parts)}")
    rows = []
    for name in names or parts:
        print(f"measuring: {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="skilltrial-perf-") as folder:
            rows += parts[name](Path(folder))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print_table(rows)


if __name__ == "__main__":
    main(sys.argv[1:])
