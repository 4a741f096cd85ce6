"""Measures what instruction files add to `skilltrial list` on a large repository."""

import statistics
import tempfile
from pathlib import Path

from perf.measure import command, print_table, row
from support.repos import Repo, skill_md

PACKAGES, FILES_PER_PACKAGE, SKILLS, RUNS = 200, 250, 50, 5
TEXT = "# Notes\n\n" + "- Run `make test` before you commit, and keep `@types/node` current.\n" * 60


def large_repository(root):
    """Return a repository of 50,000 files with skills, and with no instruction file."""
    files = {
        f"packages/p{package}/src/f{number}.js": f"// {number}\n"
        for package in range(PACKAGES)
        for number in range(FILES_PER_PACKAGE)
    }
    files |= {f"skills/s{number}/SKILL.md": skill_md(f"s{number}", "Be brief.") for number in range(SKILLS)}
    return Repo(root).write(files | {"README.md": "first\n"}).commit()


def instruction_files(folder):
    """Return an AGENTS.md that imports a document, and a CLAUDE.md that is another name for it."""
    files = {
        "AGENTS.md": f"{TEXT}\n{folder} follows @style.md.\n",
        "CLAUDE.md": "@AGENTS.md\n",
        "style.md": TEXT,
    }
    return {f"{folder}/{name}": text for name, text in files.items()}


def cpu_seconds_of_list(repo, tag):
    """Return the CPU time of `list` at a commit, after an edit to a document that any file could import."""
    repo.git("checkout", "-q", "-f", tag)
    repo.write({"README.md": "edited\n"})
    return command(repo, "list", "--json", "--base", tag).cpu_seconds


def main():
    """Print the time with one instruction file and with one in each package, next to the time with none."""
    with tempfile.TemporaryDirectory() as folder:
        repo = large_repository(Path(folder))
        repo.git("tag", "none")
        repo.write(instruction_files(".")).commit().git("tag", "one")
        for package in range(PACKAGES):
            repo.write(instruction_files(f"packages/p{package}"))
        repo.commit().git("tag", "many")
        # The three take turns, so that other load on the machine affects them all.
        rounds = [[cpu_seconds_of_list(repo, tag) for tag in ("none", "one", "many")] for _ in range(RUNS)]
    none, one, many = (statistics.median(column) for column in zip(*rounds, strict=True))
    measured = (("1 instruction file", one, 1.1), (f"{PACKAGES + 1} instruction files", many, 1.25))
    print_table(
        [
            row(
                f"`list` with {name}",
                f"{time:.2f} s",
                f"none: {none:.2f} s",
                f"{limit}x",
                time <= limit * none,
            )
            for name, time, limit in measured
        ]
    )


if __name__ == "__main__":
    main()
