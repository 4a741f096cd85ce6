"""The input that every command gets: its settings, its reporter and the repository."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from skilltrial import paths
from skilltrial.app import configuration
from skilltrial.errors import UserError
from skilltrial.reporter import Reporter
from skilltrial.settings import Settings
from skilltrial.sources import subjects
from skilltrial.sources.git import plumbing
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject


@frozen
class CommandRequest:
    """One call of a command, from the command line or from Python."""

    settings: Settings
    reporter: Reporter
    folder: Path  # the working directory, from which a relative path to a skill starts
    optional_repo: Repository | None  # None if the folder is not in a git repository

    @property
    def repo(self) -> Repository:
        """Return the repository. If there is none, raise a `UserError` that says why."""
        return self.optional_repo or Repository.containing(self.folder)

    @property
    def reports_folder(self) -> Path:
        """Return the folder of --out, or by default tests/.reports."""
        root = self.optional_repo.root if self.optional_repo else self.folder
        return self.settings.out or root / "tests" / ".reports"

    @property
    def store_folder(self) -> Path:
        """Return the folder of the trial store.

        By default it is inside the .git folder, where all worktrees share it and no commit can add a fake
        trial. Outside a repository it is in the user's cache.
        """
        if self.settings.store:
            return self.settings.store
        if self.optional_repo is None:
            return paths.cache_folder() / "store"
        return plumbing.common_folder(self.optional_repo.root) / "skilltrial" / "store"

    def select_skill(self, all_skills: Sequence[Subject], name: str) -> Subject:
        """Return the skill with this name or path. Raise `UserError` if there is not exactly one."""
        return subjects.select(all_skills, name, self.folder)

    def select_skills(self, all_skills: Sequence[Subject], names: Sequence[str]) -> list[Subject]:
        """Return the skills with these names or paths. A skill that is named twice is returned once."""
        chosen = (self.select_skill(all_skills, name) for name in names)
        return list({skill.path: skill for skill in chosen}.values())


def make_request(
    given: Mapping[str, Any], reporter: Reporter, folder: Path, environ: Mapping[str, str] = os.environ
) -> CommandRequest:
    """Find the repository around `folder`, resolve the settings, and return the request.

    `given` has a key for each option that the command takes. Its value is None if the user gave none.
    """
    try:
        repo = Repository.containing(folder)
    except UserError:
        repo = None
    settings = configuration.resolve_settings(given, environ, repo.root if repo else None)
    return CommandRequest(settings, reporter, folder, repo and evolve(repo, base_ref=settings.base))
