"""Find the subjects of a repository, and select one by its name or path."""

import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

from skilltrial.case import SKILL_FILE
from skilltrial.errors import UserError
from skilltrial.sources.files.conventions import as_instruction_file, is_instruction_file
from skilltrial.sources.files.views import FolderView, resolve
from skilltrial.sources.layout import RepoLayout
from skilltrial.sources.parsing import names, text
from skilltrial.sources.relpaths import join
from skilltrial.sources.repository import Repository, cached_per_repository
from skilltrial.sources.subjects import renames
from skilltrial.sources.subjects.skill import Skill
from skilltrial.sources.subjects.subject import Subject

_LIST_HINT = "run `skilltrial list` to see all skills"


def discover(repo: Repository) -> list[Subject]:
    """Return every subject in the repository, sorted by path."""
    return list(_all_subjects(repo))


@cached_per_repository
def _all_subjects(repo: Repository) -> tuple[Subject, ...]:
    """Create the subjects once, because commands that handle many subjects ask for them for each one."""
    layout = repo.layout
    found: list[Subject] = [
        Skill.create(repo, path, skill_md, layout.report_keys[path])
        for path, skill_md in layout.skills.items()
    ]
    if layout.instruction_files:
        from skilltrial.sources.subjects import instruction_file

        found += instruction_file.find_all(repo, layout)
    return tuple(sorted(found, key=lambda subject: subject.path))


def skills_among(subjects: Sequence[Subject]) -> list[Subject]:
    """Return the subjects that can be installed beside another one, which are the skills."""
    return [subject for subject in subjects if subject.kind.is_invoked]


def removed_since(repo: Repository, commit: str) -> list[Subject]:
    """Return the subjects that a commit has, and that have since been deleted and not moved."""
    old_layout = repo.layout_at(commit)
    removed: list[Subject] = [
        Skill.create(repo, path, old_layout.skills[path], old_layout.report_keys[path])
        for path in old_layout.skill_files
        if path not in repo.layout.skills
        and not repo.layout.skill_md(path)
        and path not in renames.moved_since(repo, commit).values()
    ]
    if old_layout.instruction_files:
        from skilltrial.sources.subjects import instruction_file

        removed += instruction_file.removed_since(repo, commit)
    return removed


def is_main_file(path: str) -> bool:
    """Return whether a file's name is one that the main file of a subject may have."""
    return posixpath.basename(path).lower() == SKILL_FILE.lower()


def matching(subjects: Sequence[Subject], query: str) -> list[Subject]:
    """Return the subjects that a name, a report key or a path from the repository's root could mean.

    The kinds of match are tried from the most to the least exact, and the first that finds anything wins.
    """
    path, folded = posixpath.normpath(query), names.fold_case(query)
    return (
        [subject for subject in subjects if path in subject.paths and ("/" in query or path == ".")]
        or [subject for subject in subjects if subject.name == query]
        or [subject for subject in subjects if query in subject.aliases or subject.key == query]
        or [subject for subject in subjects if folded in map(names.fold_case, subject.aliases)]
        or [subject for subject in subjects if any(each.endswith(f"/{path}") for each in subject.paths)]
    )


def select(subjects: Sequence[Subject], query: str, cwd: Path) -> Subject:
    """Return the one subject that a command-line argument means, or raise `UserError`.

    The argument is a name, a report key, or a path relative to `cwd` or to the repository's root.
    """
    folder = cwd / query
    if subject := instruction_file_at(subjects, folder, cwd):
        return subject
    if folder.name.lower() == SKILL_FILE.lower():
        folder, query = folder.parent, f"./{posixpath.dirname(query)}"
    matches = matching(subjects, query) if query else []
    may_be_a_path = query and (not matches or "/" in query or query in (".", ".."))
    if may_be_a_path and (subject := _subject_in_folder(subjects, folder, cwd)):
        return subject
    if len(matches) == 1:
        return matches[0]
    if matches:
        paths = ", ".join(match.path if "/" in match.path else f"./{match.path}" for match in matches)
        raise UserError(f"{len(matches)} skills are called {query}: {paths}; give one of these paths")
    if is_instruction_file(as_instruction_file(query)):
        raise UserError(f"there is no instruction file at {text.excerpt(query, 200)}; check the path")
    if subjects:
        advice = text.suggest(query, (alias for subject in subjects for alias in subject.aliases), _LIST_HINT)
    else:
        advice = f"this repository has no folder with a {SKILL_FILE}"
    raise UserError(f"no skill is called {text.excerpt(query, 200)}; {advice}")


def select_companion(subjects: Sequence[Subject], subject: Subject, query: str, origin: str) -> Subject:
    """Return the companion skill that a case of `subject` asks for. `origin` is the case's file.

    Plugins often have skills with the same name, so of several matches the nearest to `subject` wins.
    """
    if query.startswith("../"):
        query = f"./{posixpath.normpath(join(subject.path, query))}"
    subjects = skills_among(subjects)
    matches = matching(subjects, query)
    others = [match for match in matches if match.path != subject.path]
    if matches and not others:
        raise UserError(
            f"{origin}: {query} is the skill under test, so it cannot be a companion: "
            "the `none` arm would get it too; remove it from the list"
        )
    if not others:
        advice = text.suggest(query, (other.name for other in subjects), _LIST_HINT)
        raise UserError(f"{origin}: no skill is called {text.excerpt(query)}; {advice}")
    shared_length = {other: len(posixpath.commonpath([other.path, subject.path])) for other in others}
    nearest = [other for other in others if shared_length[other] == max(shared_length.values())]
    if len(nearest) > 1:
        paths = ", ".join(other.path for other in nearest)
        raise UserError(
            f"{origin}: {len(nearest)} skills are called {query}: {paths}; give one of these paths"
        )
    return nearest[0]


def instruction_file_at(subjects: Sequence[Subject], file: Path, cwd: Path) -> Subject | None:
    """Return the instruction file at a path that the user named, even if `discover` skips that file."""
    if not is_instruction_file(as_instruction_file(file.name)) or not os.path.isfile(file):  # noqa: PTH113
        return None
    repo, file = Repository.containing(cwd), file.parent.resolve() / file.name
    if not file.is_relative_to(repo.root):
        raise UserError(f"{file} is outside {repo.root}; run the command in the repository that holds it")
    path = file.relative_to(repo.root).as_posix()
    # A file system may ignore letter case, and git may ignore a link that gives a file a second name.
    for candidate in (path, as_instruction_file(path), resolve(FolderView(repo.root), path)):
        for subject in subjects:
            if candidate in subject.paths and file.samefile(repo.root / candidate):
                return subject
    from skilltrial.sources.subjects import instruction_file

    return instruction_file.find_unlisted(repo, path)


def _subject_in_folder(subjects: Sequence[Subject], folder: Path, cwd: Path) -> Subject | None:
    """Return the subject in a folder that the user named, even if `discover` skips that folder."""
    try:
        folder = folder.resolve(strict=True)
        linked_folder = (folder / SKILL_FILE).resolve().parent
    except (OSError, RuntimeError, ValueError):
        return None
    for candidate in (folder, linked_folder):
        for subject in skills_among(subjects):
            if subject.folder == candidate:
                return subject
    if RepoLayout(FolderView(folder)).skill_md(".") is None:
        return None
    repo = Repository.containing(cwd)
    if not folder.is_relative_to(repo.root):
        raise UserError(f"{folder} is outside {repo.root}; run the command in the repository that holds it")
    path = folder.relative_to(repo.root).as_posix()
    skill_md = RepoLayout(FolderView(repo.root)).skill_md(path)
    if skill_md is None:
        return None
    key = f"{names.safe_filename(skill_md.name, 'skill')}-{names.short_hash(path)}"
    return Skill.create(repo, path, skill_md, key)
