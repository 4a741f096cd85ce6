"""Work out which folders of a repository are skills, which hold evals, and which files an agent must not get.

Everything here goes by paths and by the content of files, so it works on a working tree and on a commit.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import Generic, TypeVar

from skilltrial import limits
from skilltrial.case import SKILL_FILE
from skilltrial.errors import UserError
from skilltrial.sources.files.conventions import (
    AGENT_FOLDERS,
    INSTRUCTION_FILES,
    TESTS,
    SkillMd,
    is_instruction_file,
    mirror_folders,
)
from skilltrial.sources.files.views import IGNORED_NAMES, FileSystemView, is_regular_file, resolve
from skilltrial.sources.formats.detection import eval_files
from skilltrial.sources.formats.protocol import CaseFolderLayout
from skilltrial.sources.formats.table import CASE_FILES, CASE_FOLDERS, EVAL_NAMES, OWN_FOLDER
from skilltrial.sources.parsing import frontmatter, names, structured, text, values
from skilltrial.sources.relpaths import ancestors, join, parent, relative, within

V = TypeVar("V", bound=FileSystemView)

PLUGIN_MANIFEST = ".claude-plugin/plugin.json"

_SKILL_FILE_SPELLINGS = (SKILL_FILE, "Skill.md", "skill.md", "SKILL.MD")
# In these folders, a `skill.md` that is not spelled SKILL.md is a page of documentation.
_DOCUMENTATION_FOLDERS = frozenset({"docs", "references", "commands", "agents"})
# skilltrial's own paths at the root of a repository. A skill at the root must not include them.
_RESERVED_ROOT_PATHS = frozenset({TESTS, "suites", "skilltrial.toml"})
_TEST_FOLDERS = frozenset({"eval", "evaluation", "benchmark", "benchmarks", "test", "tests", "testing"})
_DEPENDENCY_FOLDERS = frozenset({"node_modules", "reader-packages"}) | IGNORED_NAMES
_FOLDER_NAME_IN_TEXT = re.compile(rb"(?<![\w.-])[\w.-]{1,100}(?=/)")


class RepoLayout(Generic[V]):
    """The roles of the folders in one view of a repository. A `skill` argument is the path of its folder."""

    def __init__(self, view: V) -> None:
        self.view = view
        self._declared_evals: dict[str, list[str]] = {}
        self._is_evals: dict[str, bool] = {}
        self._detected_evals: dict[str, Mapping[str, str]] = {}
        self._answer_keys: dict[str, Collection[str]] = {}

    @cached_property
    def _marker_files(self) -> dict[str, dict[str, str]]:
        """Index the main files of subjects and cases: by lower-case name, and then by folder."""
        file_names = (SKILL_FILE, *INSTRUCTION_FILES, *CASE_FILES)
        markers: dict[str, dict[str, str]] = {name.lower(): {} for name in file_names}
        for path in self.view.under("."):
            by_folder = markers.get(path.rpartition("/")[2].lower())
            if by_folder is not None and self.view.file_info(path):
                folder = parent(path)
                by_folder[folder] = min(path, by_folder.get(folder, path))  # Capital letters sort first.
        return markers

    @cached_property
    def _all_skill_files(self) -> Mapping[str, str]:
        """Map every folder that has a SKILL.md, including test data, to the path of that file."""
        return self._marker_files[SKILL_FILE.lower()]

    def read_if_small(self, path: str) -> bytes:
        """Return the content of a regular file, or nothing if it is a link, missing or over the limit."""
        if is_regular_file(self.view, path) and self.view.sizes([path])[0] <= limits.DOCUMENT_BYTES:
            return self.view.read([path])[0]
        return b""

    # Skills.

    @cached_property
    def skill_files(self) -> Mapping[str, tuple[str, str]]:
        """Map each skill's folder to the path of its SKILL.md, and to the file that has the content.

        The two differ if SKILL.md is a link. Folders that share one SKILL.md through links count as one
        skill, and a broken link counts as none. The folders are sorted, and no file is read.
        """
        files = {
            folder: file for folder, file in self._all_skill_files.items() if not self._is_test_data(folder)
        }
        targets = {folder: resolve(self.view, file) for folder, file in files.items()}

        def preference(folder: str) -> tuple[bool, bool, str]:
            """Prefer the folder that holds the real file, and then one whose name has no leading dot."""
            return parent(targets[folder] or "") != folder, folder.startswith("."), folder

        owners: dict[str, str] = {}
        for folder in sorted(files, key=preference):
            if (target := targets[folder]) and is_regular_file(self.view, target):
                owners.setdefault(target, folder)
        found = {
            folder: (files[folder], target)
            for target, folder in owners.items()
            if not _is_documentation_page(files[folder])
        }
        return dict(sorted(found.items()))

    @cached_property
    def skills(self) -> Mapping[str, SkillMd]:
        """Map each skill's folder to its parsed SKILL.md."""
        return self._load_skill_mds(self.skill_files.values())

    def skill_md(self, folder: str) -> SkillMd | None:
        """Return the parsed SKILL.md of any folder, even one that `skills` leaves out, or None."""
        spellings = (join(folder, name) for name in _SKILL_FILE_SPELLINGS)
        file = next(filter(self.view.file_info, spellings), None)
        if file and (target := resolve(self.view, file)) and is_regular_file(self.view, target):
            return self._load_skill_mds([(file, target)])[folder]
        return None

    def _load_skill_mds(self, files: Collection[tuple[str, str]]) -> dict[str, SkillMd]:
        """Read and parse SKILL.md files, each given as in `skill_files`. Return them by folder."""
        targets = [target for _, target in files]
        sizes = zip(targets, self.view.sizes(targets), strict=True)
        small = [target for target, size in sizes if size <= limits.DOCUMENT_BYTES]
        contents = dict(zip(small, self.view.read(small), strict=True))
        return {parent(file): self._parse_skill_md(file, contents.get(target)) for file, target in files}

    def _parse_skill_md(self, file: str, data: bytes | None) -> SkillMd:
        """Parse one SKILL.md and choose the skill's name. `data` is None if the file is too large to read."""
        if data is None:
            warning = "it is over the size limit; shorten it"
            document = frontmatter.ParsedDocument({}, "", (warning,), broken=True)
        else:
            document = frontmatter.parse(text.decode(data, file, lenient=True))
        declared_name = document.meta.get("name")
        if isinstance(declared_name, str) and declared_name == names.safe_filename(declared_name, "skill"):
            return SkillMd(file, declared_name, document)
        return SkillMd(file, posixpath.basename(posixpath.dirname(file)) or self.view.root.name, document)

    def _is_test_data(self, folder: str) -> bool:
        """Return whether a folder with a SKILL.md is a dependency or part of a test, and not a real skill."""
        if not _DEPENDENCY_FOLDERS.isdisjoint(folder.split("/")):
            return True
        is_in_tests = within(folder, TESTS)
        if is_in_tests and not {OWN_FOLDER.input_folder, *OWN_FOLDER.grader_folders}.isdisjoint(
            folder.lower().split("/")
        ):
            return True
        for outer in ancestors(folder):
            if self.is_evals(outer) and parent(outer) != ".":
                return True
            if (case := self._plain_cases.get(outer)) and (
                is_in_tests or within(folder, join(outer, case.input_folder))
            ):
                return True
            if (task := self.tasks.get(outer)) and within(folder, join(outer, task.input_folder)):
                # The skills that a task tests are real skills, unless the task itself is a test or an eval.
                return (
                    is_in_tests or not self.task_around(folder) or any(map(self.is_evals, ancestors(outer)))
                )
        # An `evals` folder at the root holds test data only if the root itself is a skill.
        return "." in self._all_skill_files and any(map(self.is_evals, ancestors(folder)))

    @cached_property
    def report_keys(self) -> Mapping[str, str]:
        """Map each skill's folder to the key with which the names of its report files start."""
        return names.report_keys({folder: skill_md.name for folder, skill_md in self.skills.items()})

    # Instruction files.

    @cached_property
    def instruction_files(self) -> frozenset[str]:
        """Return the paths of the instruction files, including those that are links. No file is read.

        A file in a skill or a test, or a name such as `docs/agents.md`, counts only if it has cases.
        """
        return frozenset(
            path
            for name in INSTRUCTION_FILES
            for path in self._marker_files[name.lower()].values()
            if any(self.view.under(self.mirror_of_file(path)))
            or (is_instruction_file(path) and not self.is_test_or_skill_file(path))
        )

    def mirror_of_file(self, path: str) -> str:
        """Return the folder for an instruction file's cases. It ends in `.cases` if a file has its name."""
        mirror = join(TESTS, path)
        with_suffix = f"{mirror}.cases"
        return with_suffix if self.view.file_info(mirror) or any(self.view.under(with_suffix)) else mirror

    def is_test_file(self, path: str) -> bool:
        """Return whether a file is part of a case, an eval, a report or a dependency."""
        is_in_evals = any(self.is_evals(folder) or is_instruction_file(folder) for folder in ancestors(path))
        return (
            is_in_evals
            or self._is_test_data(path)
            or self.is_in_a_case(path, None)
            or eval_files.is_report(path)
        )

    def is_test_or_skill_file(self, path: str) -> bool:
        """Return whether a file is a test file, or is in a skill. A skill at the root does not count."""
        is_in_skill = any(folder != "." and folder in self._all_skill_files for folder in ancestors(path))
        return is_in_skill or self.is_test_file(path)

    # Plugins.

    def _is_plugin(self, folder: str) -> bool:
        return self.view.file_info(join(folder, PLUGIN_MANIFEST)) is not None

    def plugin_around(self, path: str) -> str | None:
        """Return the nearest plugin folder above a path, or else the root. The root itself gives None."""
        return next((folder for folder in ancestors(path) if folder == "." or self._is_plugin(folder)), None)

    def skills_of(self, plugin: str) -> list[str]:
        """Return the folders of a plugin's skills."""
        return self._skills_by_plugin.get(plugin, [])

    @cached_property
    def _skills_by_plugin(self) -> Mapping[str | None, list[str]]:
        """The folders of each plugin's skills. Skills in no plugin are under None."""
        by_plugin: dict[str | None, list[str]] = {}
        for skill in self.skill_files:
            by_plugin.setdefault(self.plugin_around(skill), []).append(skill)
        return by_plugin

    def declared_evals(self, plugin: str) -> list[str]:
        """Return the eval folders that a plugin's manifest declares. An invalid manifest declares none."""
        if plugin not in self._declared_evals:
            self._declared_evals[plugin] = []
            with suppress(UserError):
                self._declared_evals[plugin] = self._read_declared_evals(plugin)
        return self._declared_evals[plugin]

    def _read_declared_evals(self, plugin: str) -> list[str]:
        """Return the paths that a plugin's manifest lists under `experimental.evals`."""
        file = resolve(self.view, join(plugin, PLUGIN_MANIFEST)) if self._is_plugin(plugin) else None
        if file is None:
            return []
        data = structured.load_json(text.decode(self.read_if_small(file), file), file)
        experimental = values.parse_mapping(values.parse_mapping(data, file).get("experimental"), file)
        return [
            values.path_inside(plugin, str(name), file) for name in values.as_list(experimental.get("evals"))
        ]

    # Cases and evals.

    def _marked_case_folders(self) -> list[tuple[str, CaseFolderLayout]]:
        """Return each folder that has a case format's marker file, such as `case.md`, with that format."""
        return [
            (folder, case_layout)
            for case_layout in CASE_FOLDERS
            for name in case_layout.case_files
            for folder in self._marker_files[name]
        ]

    @cached_property
    def _plain_cases(self) -> Mapping[str, CaseFolderLayout]:
        """Return the case folders whose format keeps the skill under test outside the case."""
        return {folder: layout for folder, layout in self._marked_case_folders() if not layout.skills}

    @cached_property
    def tasks(self) -> Mapping[str, CaseFolderLayout]:
        """Return the tasks, which are case folders that may contain the skills they test, as in Harbor."""
        return {
            folder: layout
            for folder, layout in self._marked_case_folders()
            if layout.skills and any(self.view.under(join(folder, layout.input_folder)))
        }

    def task_around(self, skill: str) -> str | None:
        """Return the task that contains this skill as one of the skills that it tests, if there is one."""
        for folder in ancestors(skill):
            task = self.tasks.get(folder)
            if task and task.skills and within(skill, join(folder, task.skills)):
                return folder
        return None

    def is_evals(self, path: str) -> bool:
        """Return whether this exact path is the eval folder or file of a skill, a plugin or the root."""
        if path not in self._is_evals:
            self._is_evals[path] = path not in self._all_skill_files and (
                self._has_standard_evals_name(path)
                or any(path in self.declared_evals(folder) for folder in ancestors(path))
            )
        return self._is_evals[path]

    def _has_standard_evals_name(self, path: str) -> bool:
        """Return whether a path has a name such as `evals`, directly in a skill, a plugin or the root."""
        if path.rpartition("/")[2].lower() not in EVAL_NAMES:
            return False
        owner = parent(path)
        return owner == "." or owner in self._all_skill_files or self._is_plugin(owner)

    def is_in_a_case(self, path: str, skill: str | None) -> bool:
        """Return whether a path is inside a case folder. One that contains `skill` does not count."""
        folders = takewhile(lambda folder: folder not in (skill, "."), ancestors(path))
        return any(folder in self._plain_cases or folder in self.tasks for folder in folders)

    @cached_property
    def likely_case_folders(self) -> list[str]:
        """Return the folders that look like a case, even in a format that skilltrial does not read."""
        folders = eval_files.likely_case_folders(self.view.under("."))
        return [folder for folder in folders if folder not in self.skill_files]

    @cached_property
    def likely_eval_files(self) -> list[str]:
        """Return the files whose paths suggest that they hold evals."""
        return list(filter(eval_files.path_suggests_evals, self.view.under(".")))

    @cached_property
    def mirror_owners(self) -> Mapping[str, str]:
        """Map each mirror folder under `tests/` to its subject. A full mirror wins over a short one."""
        short = {mirror: skill for skill in self.skill_files for mirror in mirror_folders(skill)[1:]}
        full = {mirror_folders(skill)[0]: skill for skill in self.skill_files}
        of_files = {self.mirror_of_file(file): file for file in self.instruction_files}
        return (
            short | full | {mirror: file for mirror, file in of_files.items() if any(self.view.under(mirror))}
        )

    @cached_property
    def mirror_paths(self) -> frozenset[str]:
        """Return the mirror folders and every folder above them."""
        return frozenset(folder for mirror in self.mirror_owners for folder in (mirror, *ancestors(mirror)))

    # Files that an agent must not get.

    def hidden_from(self, skill: str) -> Callable[[str], bool]:
        """Return a test for the paths that no agent may get with this skill: evals, and what grades them."""
        is_eval_path = self.eval_path_test(skill)

        def is_hidden(path: str) -> bool:
            if is_eval_path(path):
                return True
            return within(path, skill) and path in self._answer_keys_in(skill, is_eval_path)

        return is_hidden

    def eval_path_test(self, skill: str) -> Callable[[str], bool]:
        """Return a test for the paths that are evals, cases or reports, of this skill or of any other."""
        results = dict.fromkeys([skill, *ancestors(skill)], False)
        results |= dict.fromkeys(self.detected_evals(skill).values(), True)

        def is_eval_path(path: str) -> bool:
            if path not in results:
                results[path] = is_eval_path(parent(path)) or self._is_top_of_evals(path, skill)
            return results[path]

        return is_eval_path

    def _is_top_of_evals(self, path: str, skill: str) -> bool:
        """Return whether this exact path must be hidden from the skill's agent, with everything below it."""
        if path in _RESERVED_ROOT_PATHS or self.is_evals(path):
            return True
        folder = parent(path)
        # `is_evals` misses the evals of a skill whose SKILL.md this view does not list.
        is_own_evals = folder == skill and path.rpartition("/")[2].lower() in EVAL_NAMES
        if is_own_evals and path not in self._all_skill_files:
            return True
        if path in self._plain_cases and within(path, TESTS):
            return True
        if path in self.tasks and (skill == "." or not within(path, skill)):
            return True
        # Of a task that contains the skill, hide everything but the folder that the agent gets.
        return (
            folder in self.tasks
            and not within(path, skill)
            and not path.endswith(self.tasks[folder].input_folder)
        )

    def detected_evals(self, skill: str) -> Mapping[str, str]:
        """Find the evals in a skill's folder that are not in a standard place such as `evals/`.

        Map each to the path that is hidden for it: the eval itself, or the whole test folder around it.
        """
        if skill not in self._detected_evals:
            files = list(self.view.under(skill))
            case_folders = eval_files.likely_case_folders(relative(path, skill) for path in files)
            found = [path for path in files if self._is_detected_eval_file(skill, path)]
            found += [
                join(skill, name) for name in case_folders if self._is_detected_case_folder(skill, name)
            ]
            self._detected_evals[skill] = {path: self._path_to_hide(skill, path) for path in found}
        return self._detected_evals[skill]

    def _is_detected_eval_file(self, skill: str, path: str) -> bool:
        """Return whether a file looks like evals by its path and its content, and is not a sample."""
        inner_path = relative(path, skill).lower()
        if not eval_files.path_suggests_evals(inner_path):
            return False
        parts = inner_path.split("/")
        if parts[0] in EVAL_NAMES or not _DEPENDENCY_FOLDERS.isdisjoint(parts):
            return False
        if parts[-1] not in EVAL_NAMES and not eval_files.content_suggests_evals(
            self.read_if_small(path), path
        ):
            return False
        # A skill about evals may have samples of them, which its instructions tell the agent to read.
        return not (parts[0] in AGENT_FOLDERS and self._instructions_mention(skill, posixpath.basename(path)))

    def _is_detected_case_folder(self, skill: str, inner_path: str) -> bool:
        """Return whether a folder that looks like a case is one, and not a sample or a dependency."""
        parts = inner_path.lower().split("/")
        if parts[0] in EVAL_NAMES or parts[0] in AGENT_FOLDERS or not _DEPENDENCY_FOLDERS.isdisjoint(parts):
            return False
        folders = (folder for folder in (inner_path, *ancestors(inner_path)) if folder != ".")
        return not any(self._instructions_mention(skill, f"{folder}/") for folder in folders)

    def _path_to_hide(self, skill: str, eval_path: str) -> str:
        """Return the test folder around an eval, unless the instructions mention it. Else return the eval."""
        top = relative(eval_path, skill).partition("/")[0]
        if top.lower() in _TEST_FOLDERS and not self._instructions_mention(skill, f"{top}/"):
            return join(skill, top)
        return eval_path

    def _instructions_mention(self, skill: str, name: str) -> bool:
        skill_md = self.skill_md(skill)
        return skill_md is not None and name in skill_md.document.body

    def _answer_keys_in(self, skill: str, is_eval_path: Callable[[str], bool]) -> Collection[str]:
        """Return the skill's files that are not evals themselves, but that some eval grades with."""
        if skill not in self._answer_keys:
            from skilltrial.sources import answer_keys  # It is slow to import, and `list` seldom needs it.

            files = {path for path in self.view.under(skill) if not is_eval_path(path)}
            main_files = [path for path in files if self._all_skill_files.get(parent(path)) == path]
            # A skill with only its main file has nothing to hide.
            evals = self.eval_files_of(skill) if len(files) > 1 else []
            self._answer_keys[skill] = answer_keys.find(skill, files, main_files, evals, self.read_if_small)
        return self._answer_keys[skill]

    def eval_files_of(self, skill: str) -> list[str]:
        """Return the data files that may define a skill's evals, inside its folder or outside it."""
        is_eval_path = self.eval_path_test(skill)
        evals = [
            path
            for path in self.view.under(skill)
            if path.lower().endswith(eval_files.SUFFIXES) and "/.reports/" not in path and is_eval_path(path)
        ]
        for path in self._outside_evals_by_word.get(posixpath.basename(skill), ()):
            if eval_files.content_suggests_evals(self.read_if_small(path), path):
                evals.append(path)
        return evals

    @cached_property
    def _outside_evals_by_word(self) -> Mapping[str, list[str]]:
        """Index the likely eval files outside skills by each name in their path and folder in their text."""
        paths = [
            path
            for path in self.likely_eval_files
            if self._all_skill_files.keys().isdisjoint(ancestors(path))
            and _DEPENDENCY_FOLDERS.isdisjoint(path.split("/"))
            and is_regular_file(self.view, path)
        ]
        # They are read together, because each read from a commit is a call to git.
        small = [path for path, size in zip(paths, self.view.sizes(paths), strict=True) if size <= limits.MB]
        index: dict[str, list[str]] = {}
        for path, data in zip(small, self.view.read(small), strict=True):
            for word in {*map(bytes.decode, _FOLDER_NAME_IN_TEXT.findall(data)), *re.split(r"[/.]", path)}:
                index.setdefault(word, []).append(path)
        return index


def _is_documentation_page(skill_file: str) -> bool:
    """Return whether a `skill.md` is a page of documentation, going by its spelling and its folder."""
    folder_name = posixpath.basename(parent(skill_file)).lower()
    return not skill_file.endswith(SKILL_FILE) and folder_name in _DOCUMENTATION_FOLDERS
