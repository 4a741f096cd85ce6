"""Helpers that read a temporary repository in the same way as the commands do."""

import contextlib
from unittest import mock

from skilltrial.sources import cases, subjects
from skilltrial.sources.branch import changes
from skilltrial.sources.git import plumbing
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import versions

CASE = "## Prompt\nDo it.\n\n## Rubric\n- Does it.\n"


@contextlib.contextmanager
def git_output_reused():
    """Run each distinct git command of the product only once in this block, and reuse its output.

    The block must change nothing that git reports. It may edit an untracked file, but not add or remove one.
    """
    run, outputs = plumbing.run, {}

    def run_once(*args, **options):
        key = repr((args, options))
        if key not in outputs:
            outputs[key] = run(*args, **options)
        return outputs[key]

    with mock.patch.object(plumbing, "run", run_once):
        yield


def look(repo):
    """Open the repository in its current state, and return it with its skills."""
    opened = Repository(repo.root.resolve())
    return opened, subjects.discover(opened)


def pick(repo, query):
    opened, found = look(repo)
    return opened, subjects.select(found, query, repo.root), found


def contents(tree):
    return {
        entry.path: entry.data.decode() if entry.link is None else f"-> {entry.link}"
        for entry in tree.entries
    }


def mounted(repo, query):
    opened, skill, _ = pick(repo, query)
    return contents(skill.load_files(opened).tree)


def previous(repo, query, base=None):
    opened, skill, _ = pick(repo, query)
    return versions.previous(opened, skill, opened.base(base))


def changed(repo, base=None):
    opened, found = look(repo)
    return changes.changed_subjects(opened, found, opened.base(base))


def load(repo, query):
    return cases.load(*pick(repo, query))


def refusals(repo, query):
    """Return the reason for each refused case, by its name. `list` must name the same cases."""
    opened, skill, found = pick(repo, query)
    refused = cases.read(opened, skill, found).refused
    assert cases.count_with_refusals(opened, skill)[1] == refused
    return {case.name: f"{case.file}: {case.reason}" for case in refused}


def link(repo, path, target):
    (repo.root / path).parent.mkdir(parents=True, exist_ok=True)
    (repo.root / path).symlink_to(target)
