"""Check a draft that an author wrote, before any trial is paid for.

A draft must be a small edit of text files that a patch can make, must not widen what the subject may do, and
must pass `skilltrial check` as well as the current version does.
"""

import os
import posixpath
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from attrs import evolve

from skilltrial import limits
from skilltrial.agents import skill_parts, skill_text
from skilltrial.agents.permissions import rules
from skilltrial.case import SKILL_FILE, SubjectFiles
from skilltrial.checks import skill_files
from skilltrial.checks.finding import Level
from skilltrial.errors import UserError
from skilltrial.sources import subjects
from skilltrial.sources.cases import plugin_hooks
from skilltrial.sources.git import linediff, plumbing
from skilltrial.sources.parsing import frontmatter, text
from skilltrial.sources.relpaths import join
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject, imports
from skilltrial.text import is_utf8_text
from skilltrial.tree import Entry, Tree

# The size of one draft's edit.
MAX_LINES = 100  # added, and also removed
MAX_ADDED_BYTES = 8 * limits.KB

_DISALLOWED_TOOLS = "disallowed-tools"
# Any change to these fields of a skill or a subagent could let the agent do more without asking.
_FIXED_FIELDS = ("hooks", "tools", "disallowedTools", "permissionMode", "mcpServers")
# Files that configure an agent, a plugin or git. Markdown files in such folders are instructions.
_CONFIGURATION = re.compile(r"(?i)(?:(?:^|/)\.|^hooks/|^agents/)(?!.*\.md$)")
_LINE_NUMBER = re.compile(r":\d+:")


class DraftRejected(Exception):
    """A draft cannot be used. The message is a clause that says why, such as "it changes nothing"."""


def changed_paths(old: Tree, new: Tree) -> list[str]:
    """Return the paths that are added, changed or removed, in order."""
    return [path for path in sorted({*old.by_path, *new.by_path}) if old.get(path) != new.get(path)]


def lines_of(entry: Entry | None) -> list[str]:
    """Return a file's lines without their ends. A missing file has none."""
    return text.normalize(entry.data.decode(errors="replace")).split("\n") if entry else []


def added_lines(old: Entry | None, new: Entry | None) -> list[range]:
    """Return the indexes of each run of lines that only the new version of a file has."""
    edits = linediff.edits(lines_of(old), lines_of(new))
    return [range(edit.new_start, edit.new_end) for edit in edits]


class DraftChecker:
    """Checks the drafts of one subject against its current version."""

    def __init__(self, repo: Repository, subject: Subject, current: SubjectFiles) -> None:
        """Raise `UserError` if no patch could change the subject's main file."""
        self._repo = repo
        self._subject = subject
        self._current = current
        self._editable = subject.editable_files(repo, current.tree)
        if current.main_file not in self._editable:
            raise UserError(
                f"{subject.source_file} is a link, or is shared through one, so a patch cannot change it. "
                "Replace the link with a copy of the file."
            )
        if not (current.main_entry and is_utf8_text(current.main_entry.data)):
            raise UserError(f"{subject.source_file}: the file is not UTF-8 text; save it as UTF-8")
        # The folder of the repository that the paths of the subject's files start from.
        levels = [".."] * len(current.main_file.split("/"))
        self._folder = posixpath.normpath(posixpath.join(self._editable[current.main_file], *levels))
        self._known_errors = {_LINE_NUMBER.sub(":", error) for error in self._run_check(current.tree)[1]}

    def repository_path(self, path: str) -> str:
        """Return the path in the repository of one of a draft's files."""
        return self._editable.get(path) or join(self._folder, path)

    def check(self, parent: SubjectFiles, draft: SubjectFiles) -> SubjectFiles:
        """Return the draft as an agent would get it once its patch is applied, or raise `DraftRejected`.

        New files that would not be installed, such as evals and files that git ignores, are left out.
        """
        tree = draft.tree.where(lambda entry: not self._is_left_out(entry.path))
        for path in changed_paths(parent.tree, tree):
            self._check_file(path, parent.tree.get(path), tree.get(path))
            self._check_imports(path, tree)
        if widening := next(find_widenings(self._current, evolve(draft, tree=tree)), None):
            raise DraftRejected(widening)
        installed, errors = self._run_check(tree)
        for error in errors:
            if _LINE_NUMBER.sub(":", error) not in self._known_errors:
                raise DraftRejected(f"it fails `check`: {error.rstrip('.')}")
        tree = tree.where(lambda entry: entry.path in installed or entry.path in self._current.tree.by_path)
        _check_size(parent.tree, tree)
        return evolve(draft, tree=tree)

    def _is_left_out(self, path: str) -> bool:
        """Return whether a file is new, and would be hidden from agents or ignored by git."""
        if self._current.tree.get(path):
            return False
        source = self.repository_path(path)
        if self._repo.layout.hidden_from(self._subject.path)(source):
            return True
        if self._subject.is_ignored(self._repo):
            return False
        arguments = "--no-literal-pathspecs", "check-ignore", "--no-index", "--", f"./{source}"
        return bool(plumbing.try_run(self._repo.root, *arguments))

    def _check_file(self, path: str, old: Entry | None, new: Entry | None) -> None:
        """Raise `DraftRejected` unless a patch may make this change to one file."""
        if path == self._current.main_file and new is None:
            raise DraftRejected(f"it deletes {path}")
        if self._current.tree.get(path):
            if path not in self._editable:
                raise DraftRejected(f"it changes {path}, which is a link or is shared with something else")
        elif new:
            on_disk = self._repo.root / self.repository_path(path)
            is_blocked = any(folder.is_file() for folder in on_disk.parents)
            if on_disk.exists() or on_disk.resolve() != on_disk or is_blocked:
                raise DraftRejected(f"it adds {path}, where the repository has another file or a link")
            if posixpath.basename(path).lower() == SKILL_FILE.lower():
                raise DraftRejected(f"it adds {path}, which would be another skill")
        if any(entry.link is not None or not is_utf8_text(entry.data) for entry in (old, new) if entry):
            raise DraftRejected(f"it changes {path}, which is not UTF-8 text")

    def _check_imports(self, path: str, tree: Tree) -> None:
        """Raise `DraftRejected` if a file newly imports, with `@path`, a file that is not in the draft.

        No trial would get that file, but the user's agent would read it once the patch is applied.
        """
        if not path.lower().endswith(imports.MARKDOWN_SUFFIXES):
            return
        old, new = (
            set(imports.imports_of("\n".join(lines_of(files.get(path))), path))
            for files in (self._current.tree, tree)
        )
        for target in sorted(new - old - set(tree.by_path)):
            is_outside = target.startswith(("../", "/", "~/"))
            if is_outside or os.path.lexists(self._repo.root / self.repository_path(target)):
                raise DraftRejected(f"it imports {target}, which is not one of its own files")

    def _run_check(self, tree: Tree) -> tuple[set[str], list[str]]:
        """Return which of these files an agent would get, and the errors that `check` finds in them.

        The files are written to a temporary repository, so that the working tree is not touched.
        """
        with tempfile.TemporaryDirectory(prefix="skilltrial-") as folder:
            root = Path(folder).resolve()
            plumbing.run(root, "init", "--quiet", "--template=")
            # Links come last, so that no file is written through one.
            for entry in sorted(tree.entries, key=lambda entry: entry.link is not None):
                _write(root / self.repository_path(entry.path), entry)
            repo = Repository(root)
            try:
                subject = subjects.select(subjects.discover(repo), f"./{self._subject.path}", root)
                problems = list(skill_files.problems(repo, subject))
                installed = set(subject.load_files(repo).tree.by_path)
            except UserError as error:
                return set(), [str(error).replace(str(root), ".")]
        return installed, [problem.message for problem in problems if problem.level is Level.ERROR]


def _write(path: Path, entry: Entry) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if entry.link is None:
        path.write_bytes(entry.data)
    else:
        path.symlink_to(entry.link)


def _check_size(old: Tree, new: Tree) -> None:
    """Raise `DraftRejected` if the edit is too large for a person to review quickly."""
    added: list[str] = []
    removed = 0
    for path in changed_paths(old, new):
        after = lines_of(new.get(path))
        for edit in linediff.edits(lines_of(old.get(path)), after):
            added += after[edit.new_start : edit.new_end]
            removed += edit.old_end - edit.old_start
    if max(len(added), removed) > MAX_LINES or len("\n".join(added).encode()) > MAX_ADDED_BYTES:
        raise DraftRejected(
            f"it is not a small edit: a draft may add and remove {MAX_LINES} lines each, "
            f"and add {MAX_ADDED_BYTES // limits.KB} KB"
        )


def find_widenings(current: SubjectFiles, draft: SubjectFiles) -> Iterator[str]:
    """Yield a clause for each change that could let the subject do more without the user being asked."""
    hooks = skill_text.to_json(skill_text.read(current).meta.get(skill_parts.HOOKS))
    hook_files = plugin_hooks.of_skill(current)
    hooks += "".join(entry.data.decode(errors="replace") for entry in hook_files.entries)
    commands = "\n".join(re.findall(skill_parts.COMMAND_PATTERN, skill_text.read(current).body))
    for path in changed_paths(current.tree, draft.tree):
        name = re.compile(rf"(?<![\w.-]){re.escape(posixpath.basename(path))}(?![\w-])")
        if _CONFIGURATION.search(path) or hook_files.get(path):
            yield f"it changes {path}, which may configure permissions or hooks"
        elif path != current.main_file and name.search(hooks + commands):
            yield f"it changes {path}, which a hook or a command runs without asking"
        elif path.lower().endswith(".md"):
            old, new = (frontmatter.parse("\n".join(lines_of(v.tree.get(path)))) for v in (current, draft))
            yield from _widened_fields(old.meta, new.meta)
            if _commands(new.body) - _commands(old.body):
                yield "it adds a command that runs without asking whenever the file is loaded"


def _commands(body: str) -> set[str]:
    return set(re.findall(skill_parts.COMMAND_PATTERN, body))


def _widened_fields(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    """Yield a clause for each field of the front matter that now allows more, or whose hooks changed."""
    old_allowed, new_allowed = (rules.parse_rules(meta.get(rules.FIELD)) for meta in (old, new))
    for rule in rules.not_included_in([r for r in new_allowed if r not in old_allowed], old_allowed):
        yield f"it widens the permissions: `{rules.FIELD}` now allows {rule.text}"
    old_denied, new_denied = (rules.parse_rules(meta.get(_DISALLOWED_TOOLS)) for meta in (old, new))
    for rule in rules.not_included_in([r for r in old_denied if r not in new_denied], new_denied):
        yield f"it widens the permissions: `{_DISALLOWED_TOOLS}` no longer has {rule.text}"
    for field in _FIXED_FIELDS:
        if old.get(field) != new.get(field):
            yield f"it changes `{field}`, which could widen the permissions or hooks"
