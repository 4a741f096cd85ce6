"""Index the eval files anywhere in a repository: which skills each belongs to, and which format it has."""

import posixpath
import re
from collections.abc import Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from attrs import frozen

from skilltrial import limits
from skilltrial.case import SKILL_FILE
from skilltrial.errors import UserError
from skilltrial.sources.files.views import FolderView
from skilltrial.sources.formats.detection import eval_files as detection
from skilltrial.sources.formats.protocol import CaseFormat
from skilltrial.sources.formats.reader import CaseReader
from skilltrial.sources.formats.table import DATA_FOLDERS, EVAL_FILES, FORMATS, OWN_FILE
from skilltrial.sources.layout import RepoLayout
from skilltrial.sources.parsing import values
from skilltrial.sources.relpaths import ancestors, parent, relative
from skilltrial.sources.repository import Repository, cached_per_repository

# These folders hold inputs, results of earlier runs or dependencies, and never evals.
_IN_DATA_FOLDER = re.compile(
    rf"(?i)(?:^|/)(?:{'|'.join(sorted(DATA_FOLDERS))}|fixture|testdata|mocks|node_modules|iteration-\d+"
    r"|\.reports|\.github/workflows)/"
)
_TRIGGER_FILE = re.compile(r"(?i)(?:^|/)evals/[^/]*trigger[^/]*\.json$")
_IN_EVAL_FOLDER = re.compile(r"(?i)(?:^|/)eval(?:uation)?s?/")


@frozen
class EvalFile:
    """A file that looks like it holds evals."""

    path: str
    format: CaseFormat | None  # None if the file is not read.
    owners: tuple[str, ...] = ()  # The folders of the skills that it tests.
    in_shared_folder: bool = False  # Its folder also holds the evals of other skills.
    unread_reason: str = "its format is not one that skilltrial reads"
    error: str | None = None  # Set if the file has a standard name, such as evals.json, and does not parse.


class EvalFileIndex:
    """The eval files of a repository. A file is examined at most once, and only when it is needed."""

    def __init__(self, layout: RepoLayout[Any]) -> None:
        self.shared_results: dict[Hashable, Any] = {}  # The cache of `CaseReader.cached_for_repository`.
        self._layout = layout
        self._reader = CaseReader(FolderView(layout.view.root), layout.view)
        self._files_inside: dict[str, list[EvalFile]] = {}

    @cached_property
    def skills_by_name(self) -> dict[str, list[str]]:
        """Map each skill name and folder name to the folders of the skills that it could mean."""
        by_name: dict[str, list[str]] = {}
        for folder, skill_md in self._layout.skills.items():
            for name in {skill_md.name, posixpath.basename(folder)}:
                by_name.setdefault(name, []).append(folder)
        return by_name

    @cached_property
    def outside_skills(self) -> list[EvalFile]:
        """Return the eval files that are not inside any skill's folder."""
        return self._examine_all(self._candidates.get(None, ()), None)

    def files_of(
        self, skill: str, in_eval_folders: Sequence[str], exclude: Collection[str]
    ) -> list[EvalFile]:
        """Return a skill's eval files, inside and outside its folder. Those inside leave out `exclude`.

        `in_eval_folders` are the paths directly in its folders of evals. They count even if git ignores them.
        """
        if skill not in self._files_inside:
            paths = {
                *self._candidates.get(skill, ()),
                *filter(detection.path_suggests_evals, in_eval_folders),
            }
            others = sorted(paths.difference(exclude))
            wanted = filter(self._layout.eval_path_test(skill), others) if others else ()
            self._files_inside[skill] = self._examine_all(wanted, skill)
        return [*self._files_inside[skill], *(file for file in self.outside_skills if skill in file.owners)]

    @cached_property
    def case_folders(self) -> dict[str | None, list[str]]:
        """Group the folders that look like a case by the skill that they are in or are named after.

        The key None has those that belong to no skill.
        """
        layout = self._layout
        by_skill: dict[str | None, list[str]] = {}
        for folder in layout.likely_case_folders:
            skill = self._enclosing_skill(folder)
            if _IN_DATA_FOLDER.search(f"{relative(folder, skill or '.')}/"):
                continue
            # A folder in a mirror, and a `case.md` that belongs to no skill, are reported elsewhere.
            is_in_mirror = folder in layout.mirror_owners or parent(folder) in layout.mirror_owners
            if is_in_mirror or self._reader.child(folder, OWN_FILE):
                continue
            if skill and not layout.eval_path_test(skill)(folder):
                continue
            folder_names = map(posixpath.basename, (folder, *ancestors(folder)))
            owners: Sequence[str | None] = (
                [skill] if skill else self._skills_with_first_name(folder_names, folder)
            )
            for owner in owners or [None]:
                by_skill.setdefault(owner, []).append(folder)
        return by_skill

    @cached_property
    def _candidates(self) -> dict[str | None, list[str]]:
        """Group the files whose paths suggest evals by the skill that they are in, or None for no skill."""
        layout = self._layout
        by_skill: dict[str | None, list[str]] = {}
        for path in layout.likely_eval_files:
            skill = self._enclosing_skill(path)
            is_data = _IN_DATA_FOLDER.search(relative(path, skill or "."))
            if not is_data and layout.view.file_info(path) and not layout.is_in_a_case(path, skill):
                by_skill.setdefault(skill, []).append(path)
        return by_skill

    def _enclosing_skill(self, path: str) -> str | None:
        return next((folder for folder in ancestors(path) if folder in self._layout.skill_files), None)

    def _examine_all(self, paths: Iterable[str], skill: str | None) -> list[EvalFile]:
        """Return those of the files that hold evals, except the ones that another of them includes."""
        files = [file for path in paths if (file := self._examine(path, skill))]
        included: set[str] = set()
        for file in files:
            if file.format:
                with suppress(UserError):  # The error is reported when the file is loaded.
                    included.update(file.format.parts(self._reader, file.path))
        return [file for file in files if file.path not in included]

    def _examine(self, path: str, skill: str | None) -> EvalFile | None:
        """Find the format and owners of a file in `skill`, or in no skill. Return None if it has no evals."""
        has_standard_name = posixpath.basename(path).lower() in EVAL_FILES
        error, data = None, None
        try:
            real_path = self._reader.real_path(path)
            is_named_as_evals = has_standard_name or _TRIGGER_FILE.search(path)
            if not is_named_as_evals and not self._content_suggests_evals(real_path, path):
                return None
            data = self._reader.document(path)
        except UserError as problem:
            error = str(problem)
        # Leave skill names out of the path, so that a skill called `search-results` is not taken for results.
        parts = [part for part in relative(path, skill or ".").split("/") if part not in self.skills_by_name]
        if not has_standard_name and detection.is_result_file("/".join(parts), data):
            return None
        case_format = next((candidate for candidate in FORMATS if candidate.recognizes(data)), None)
        owners, in_shared_folder = ((skill,), False) if skill else self._find_owners(path, data, case_format)
        if error:
            reason = error.removeprefix(path).lstrip(":0123456789 ")  # Remove "path:line: " from its start.
            return EvalFile(
                path, None, owners, in_shared_folder, reason, error if has_standard_name else None
            )
        if case_format and not has_standard_name and (main_list := self._eval_list_above(path)):
            reason = f"it is in a folder below {main_list}, and may be one of that file's inputs"
            return EvalFile(path, None, owners, in_shared_folder, reason)
        return EvalFile(path, case_format, owners, in_shared_folder)

    def _content_suggests_evals(self, real_path: str, path: str) -> bool:
        """Return whether a file's content looks like evals. A folder or a very large file does not."""
        disk = self._reader.disk
        if self._reader.is_folder(real_path) or disk.sizes([real_path])[0] > limits.DOCUMENT_BYTES:
            return False
        return detection.content_suggests_evals(disk.read([real_path])[0], path)

    def _eval_list_above(self, path: str) -> str | None:
        """Return a file such as `evals.json` in a folder of evals above this file's folder, if there is one.

        Files below such a list are usually its inputs, or more detailed copies of its evals.
        """
        for folder in ancestors(parent(path)):
            if _IN_EVAL_FOLDER.search(f"{folder}/") and (
                file := self._reader.child(folder, *sorted(EVAL_FILES))
            ):
                return file
        return None

    def _find_owners(
        self, path: str, data: Any, case_format: CaseFormat | None
    ) -> tuple[tuple[str, ...], bool]:
        """Return the skills that a file outside all skills tests, and whether its folder is a shared one.

        The first of these that gives a skill is used: its `skill_path`, the mirror that it is in, a name in
        its top-level keys or its path, the names in its evals, and the only skill of its plugin.
        """
        layout = self._layout
        top_level = values.parse_mapping(data, path) if isinstance(data, dict) else {}
        tags = (
            values.parse_mapping(top_level["tags"], path) if isinstance(top_level.get("tags"), dict) else {}
        )
        folder_names = [posixpath.basename(folder) for folder in ancestors(path)]
        in_shared_folder = not any(name in self.skills_by_name for name in folder_names)

        declared_folder = str(top_level.get("skill_path")).removesuffix(f"/{SKILL_FILE}")
        if declared_folder in layout.skill_files:
            return (declared_folder,), in_shared_folder
        for folder in ancestors(path):
            if folder in layout.mirror_owners:
                return (layout.mirror_owners[folder],), False
        declared = (top_level.get("skill_name"), top_level.get("skill"), tags.get("skill"))
        declared_names = [str(name) for name in declared if name]
        file_stem = posixpath.basename(path).partition(".")[0]
        if owners := self._skills_with_first_name([*declared_names, *folder_names, file_stem], path):
            return tuple(owners), in_shared_folder
        names_in_evals = case_format.subjects(data) if case_format else ()
        if owners := [skill for name in names_in_evals for skill in self._nearest_skills_named(name, path)]:
            return tuple(dict.fromkeys(owners)), True
        plugin_skills = layout.skills_of(layout.plugin_around(path) or ".")
        is_in_plugin_evals = any(map(layout.is_evals, (path, *ancestors(path))))
        if len(plugin_skills) == 1 and is_in_plugin_evals and not declared_names:
            return tuple(plugin_skills), True
        return (), True

    def _skills_with_first_name(self, names: Iterable[str], path: str) -> list[str]:
        """Return the nearest skills for the first of these names that any skill has."""
        for name in names:
            if skills := self._nearest_skills_named(name, path):
                return skills
        return []

    def _nearest_skills_named(self, name: str, path: str) -> list[str]:
        """Return the skills with this name whose paths have the most parts in common with `path`."""
        skills = self.skills_by_name.get(name.rpartition(":")[2], ())  # The name may be `plugin:skill`.
        shared_parts = {skill: len(set(skill.split("/")) & set(path.split("/"))) for skill in skills}
        return [skill for skill in skills if shared_parts[skill] == max(shared_parts.values())]


@cached_per_repository
def index(repo: Repository) -> EvalFileIndex:
    """Return the index of a repository's eval files."""
    return EvalFileIndex(repo.layout)
