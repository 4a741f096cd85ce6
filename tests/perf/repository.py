"""Measures trials whose workspace is a large repository, against copying its files.

Run it with `make perf-repository`, which uses 50,000 files and 500 MB.
`ARGS="--files 500000"` is ten times that.
"""

import argparse
import contextlib
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import docker

from perf.measure import command, print_table, row, seconds_of
from skilltrial.sandboxes.images.library import sandbox_tag
from skilltrial.sources import cases, subjects
from skilltrial.sources.repository import Repository
from support.repos import Repo
from support.sandboxes import docker_provider
from support.trials import skill_files

FILE_BYTES = 10_000
FILES_PER_FOLDER = 20
CASE = "tests/skills/hello/edit"
AGENT = "echo edited >> src/0/0/0.txt"


def make_repo(root, files):
    """Return a repository with this many different text files, packed as a clone would have them."""
    generator = random.Random(0)
    words = [generator.randbytes(generator.randint(1, 5)).hex() for _ in range(2000)]
    lines = [f"{' '.join(generator.choices(words, k=20)):.79}\n".encode() for _ in range(50_000)]
    repo = Repo(root)
    with subprocess.Popen(
        ["git", "fast-import", "--quiet", "--depth=0"], cwd=root, stdin=subprocess.PIPE
    ) as git:
        git.stdin.write(b"commit refs/heads/main\ncommitter test <test@example.invalid> 0 +0000\ndata 0\n")
        for number in range(files):
            folder = number // FILES_PER_FOLDER
            data = b"".join(generator.choices(lines, k=FILE_BYTES // 80))
            path = f"src/{folder // 50}/{folder % 50}/{number}.txt"
            git.stdin.write(f"M 644 inline {path}\ndata {len(data)}\n".encode() + data + b"\n")
    repo.git("reset", "-q", "--hard")
    return repo


def run(repo, sandbox, trials):
    """Run and grade new trials, one at a time, and return the time and memory used."""
    options = ("--agent-command", AGENT, "--sandbox", sandbox, "--trials", trials // 2, "--jobs", 1)
    measured = command(repo, "run", "hello", *options, "--fresh", "--json")
    arms = json.loads(measured.stdout)["skills"][0]["arms"].values()
    assert [(arm["errors"], arm["success_rate"]) for arm in arms] == [(0, 1)] * 2
    return measured


def copy_seconds(repo, folder):
    """Time `cp -a` of the repository's files, without its `.git`."""
    seconds = seconds_of(lambda: subprocess.run(["cp", "-a", repo.root / "src", folder / "copy"], check=True))
    shutil.rmtree(folder / "copy")
    return seconds


def measure(repo, folder, sandbox, trials):
    """Yield the rows of one sandbox. A trial's time is the difference between a long and a short run."""
    first = run(repo, sandbox, 2)
    before = copy_seconds(repo, folder)
    short = run(repo, sandbox, 2)
    between = copy_seconds(repo, folder)
    long = run(repo, sandbox, 2 + trials)
    copy = median([before, between, copy_seconds(repo, folder)])
    seconds = (long.seconds - short.seconds) / trials
    figure, baseline = f"{seconds:.1f} s, {seconds / copy:.2f}x", f"`cp -a`: {copy:.1f} s"
    yield row(f"{sandbox}: one more trial", figure, baseline, "at most 2x", seconds <= 2 * copy)
    figure, baseline = (
        f"{first.seconds:.0f} s, {first.megabytes:.0f} MB",
        f"{short.seconds:.0f} s, {short.megabytes:.0f} MB",
    )
    yield row(f"{sandbox}: the first run of 2 trials", figure, f"the next: {baseline}", "-", None)
    runs = list((repo.root / ".git/skilltrial/store/runs").glob("*/"))
    kilobytes = sum(file.stat().st_size for each in runs for file in each.iterdir()) / len(runs) / 1000
    yield row(f"{sandbox}: stored for each trial", f"{kilobytes:.0f} KB", "the edited file: 10 KB", "-", None)
    if sandbox == "docker":
        remove_images(repo)
    shutil.rmtree(repo.root / ".git/skilltrial")


def remove_images(repo):
    """Remove the image that holds this benchmark's checkout."""
    opened = Repository(repo.root)
    (skill,) = subjects.discover(opened)
    (case,) = cases.load(opened, skill, [skill])
    image = docker_provider().ensure_image(case.task.environment)
    with contextlib.closing(docker.from_env(timeout=1800)) as client:
        client.api.remove_image(sandbox_tag(image))


def main():
    """Make the repository, measure each sandbox, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--trials", type=int, default=6, help="how many more trials the long run has")
    parser.add_argument("--sandbox", action="append", choices=("docker", "worktree"))
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory(prefix="skilltrial-perf-") as name:
        repo = make_repo(Path(name, "repo"), args.files)
        case = {
            f"{CASE}/case.md": "---\nrepository: true\n---\n## Prompt\nEdit a file.\n",
            f"{CASE}/verifier/verify.sh": "grep -q edited src/0/0/0.txt && test -f src/0/0/1.txt",
        }
        repo.write(skill_files("Edit it.") | case).commit()
        for sandbox in args.sandbox or ("docker", "worktree"):
            print(f"measuring: {sandbox}", file=sys.stderr)
            rows += measure(repo, Path(name), sandbox, args.trials)
    print(f"{args.files:,} files, {args.files * FILE_BYTES / 1e6:,.0f} MB\n")
    print_table(rows)


if __name__ == "__main__":
    main()
