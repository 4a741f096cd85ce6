"""Find the paths of a commit that no arm may get: what is under test, and all cases, evals and reports.

The project's own tests share `tests/` with the cases, and they must stay.
"""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from attrs import frozen

from skilltrial.case import SKILL_FILE, SubjectFiles
from skilltrial.sources.cases import eval_files
from skilltrial.sources.files.conventions import TESTS, mirror_folders
from skilltrial.sources.files.views import LABELS_FILE, resolve
from skilltrial.sources.formats.table import EVAL_FILES, OWN_FILE
from skilltrial.sources.formats.workspace.skill_copies import MIN_DISTINCTIVE_LENGTH
from skilltrial.sources.git.views import LINK_MODE, CommitView
from skilltrial.sources.layout import RepoLayout
from skilltrial.sources.parsing import frontmatter, names, text
from skilltrial.sources.relpaths import ancestors, join, parent, relative
from skilltrial.sources.repository import Repository, cached_per_repository
from skilltrial.sources.subjects import Subject

_PROMPT_HEADING = re.compile(rb"(?im)^ {0,3}##[ \t]*\W*(prompt|turn 1)\b|^prompt\s*\n--")
# What may be beside case folders and belongs to them: a shared environment, and triggers.
_BESIDE_CASES = re.compile(r"(?i)dockerfile|\.dockerignore|setup\.sh|(triggers|evals)\.\w+")
_DATA_FOLDER = re.compile(r"_[^_.][^.]*")  # A folder beside cases that is marked as not being a case.
# Documents that are written for people. They stay even if the subject links to them or imports them.
_PROJECT_DOCUMENT = re.compile(r"(?i)(readme|contributing|changelog|license)\b")
_PACKAGE_SUFFIXES = (".skill", ".zip", ".tar", ".tar.gz", ".tgz")
_REPORT_NAME = re.compile(r"(?i)(.+?)\.(bundle|results|history|eval|eval-bundle|improve|compare)\.jsonl?")
_REPORT_START = re.compile(rb'\{\s*"format": ?\d+,\s*"(skill|id|started_at)":')
_STORED_RUN = re.compile(r"(?:(.*)/)?runs/[0-9a-f]{32}/run\.json")


@frozen
class SubjectIdentifiers:
    """The paths, names and texts by which any version of the subject is recognised in a commit."""

    paths: frozenset[str]  # Its own files and folders, and the folders of its cases.
    # A skill or a packaged skill with one of these names is a copy. The names are case-folded.
    skill_names: frozenset[str]
    bodies: tuple[str, ...]  # A file that quotes one of these texts is a copy.


@cached_per_repository
def describe_subject(repo: Repository, subject: Subject, commit: str, base: str | None) -> SubjectIdentifiers:
    """Return the identifiers of a subject's versions in the working tree, at `commit` and at `base`."""
    versions: list[tuple[Subject, RepoLayout[Any]]] = [(subject, repo.layout)]
    for each in dict.fromkeys(filter(None, (commit, base))):
        if earlier := subject.at_commit(repo, each):
            versions.append((earlier, repo.layout_at(each)))
    paths = {path for version, layout in versions for path in _own_paths(version, layout)}
    aliases = {alias for version, _ in versions for alias in version.aliases if version.kind.is_invoked}
    return _describe(paths, aliases, [version.document.body for version, _ in versions])


def describe_files(skill: SubjectFiles) -> SubjectIdentifiers:
    """Return the identifiers of a skill from its files alone, because it may be from another repository."""
    source = text.decode(skill.main_entry.data, skill.main_file, lenient=True) if skill.main_entry else ""
    paths = [entry.path for entry in skill.workspace_files.entries]
    return _describe(paths, [skill.name], [frontmatter.parse(source).body])


def _describe(paths: Iterable[str], skill_names: Iterable[str], bodies: Iterable[str]) -> SubjectIdentifiers:
    distinctive = sorted({body for body in bodies if len(body.strip()) >= MIN_DISTINCTIVE_LENGTH})
    return SubjectIdentifiers(
        frozenset(paths), frozenset(map(names.fold_case, skill_names)), tuple(distinctive)
    )


def _own_paths(subject: Subject, layout: RepoLayout[Any]) -> Iterator[str]:
    """Yield the paths that hold one version of a subject, and the folder of its cases.

    If a skill links to files of the project, only the Markdown instructions among them count as part of it.
    The project's code and README stay, because the arm `none` would otherwise fail for lack of them.
    """
    yield subject.source_file
    if subject.path != ".":
        yield from (*subject.paths, subject.mirrors[0])
    listing = subject.list_files(layout)
    if not subject.kind.is_invoked:  # Each of its files is installed at its own path in the workspace.
        yield from (*listing.files, *listing.files.values(), *listing.links, *subject.mirrors)
        return
    for path, source in listing.files.items():
        name = posixpath.basename(source)
        is_instructions = name.lower().endswith(".md") and not _PROJECT_DOCUMENT.match(name)
        is_in_root_skill = subject.path == "." and path == source
        if path == subject.main_file or (
            (is_instructions or is_in_root_skill) and not subject.is_unrelated_file(path)
        ):
            yield source


def find(
    repo: Repository, layout: RepoLayout[CommitView], under_test: SubjectIdentifiers, quoting: Collection[str]
) -> set[str]:
    """Return the files and folders to leave out of a commit. The paths inside a folder are not listed.

    `quoting` has the files that the search of their content found.
    """
    view = layout.view
    hidden = {*under_test.paths, *quoting, *_copies(layout, under_test), *skilltrial_files(repo, layout)}
    hidden.discard(".")

    def is_hidden(path: str) -> bool:
        return not hidden.isdisjoint((path, *ancestors(path)))

    links = {path: resolve(view, path) for path, entry in view.entries.items() if entry.mode == LINK_MODE}
    # Cases may share a verifier through links, so the targets of those links are hidden too. The target of a
    # link in a fixture stays, because the agent may see it.
    hidden |= {
        target
        for path, target in links.items()
        if target and "/verifier/" in f"{path}/" and is_hidden(path) and target.startswith(f"{TESTS}/")
    }
    # Without a container, a link out of the checkout could lead to the user's own working tree.
    hidden |= {
        path for path, target in links.items() if not target or is_hidden(target) or _is_absolute(view, path)
    }
    return {path for path in hidden if hidden.isdisjoint(ancestors(path))}


def _is_absolute(view: CommitView, link: str) -> bool:
    info = view.file_info(link)
    return bool(info and info.link and info.link.startswith("/"))


def _copies(layout: RepoLayout[CommitView], under_test: SubjectIdentifiers) -> Iterator[str]:
    """Yield the skills and the packaged skills that have the name of the skill under test."""
    if not under_test.skill_names:
        return
    for path in layout.view.paths:
        name = path.rpartition("/")[2].lower()
        if name == SKILL_FILE.lower():
            folder = parent(path)
            skill_md = layout.skills.get(folder) or layout.skill_md(folder)
            its_names = {posixpath.basename(folder), skill_md.name if skill_md else ""}
            if not under_test.skill_names.isdisjoint(map(names.fold_case, its_names)):
                yield path if folder == "." else folder
        elif (
            name.endswith(_PACKAGE_SUFFIXES)
            and names.fold_case(name.partition(".")[0]) in under_test.skill_names
        ):
            yield path


@cached_per_repository
def skilltrial_files(repo: Repository, layout: RepoLayout[CommitView]) -> set[str]:
    """Return the cases, evals and reports of every subject, and skilltrial's settings."""
    return {"skilltrial.toml", *_cases(layout), *_evals(repo, layout), *_reports(layout.view)}


def _cases(layout: RepoLayout[CommitView]) -> Iterator[str]:
    """Yield each case's folder, and what belongs to the cases in the folder above it."""
    view = layout.view
    files = [path for path in view.paths if path.rpartition("/")[2].lower() == OWN_FILE]
    contents = zip(files, view.read(files), strict=True)
    # A file of that name may also be a page of documentation, or data for the project's tests.
    folders = {parent(path) for path, data in contents if _PROMPT_HEADING.search(data)}
    folders = {*folders, *layout.tasks} - {".", TESTS}
    yield from folders
    for folder in {parent(case) for case in folders} - {"."}:
        subject_path = relative(folder, TESTS)
        is_mirror = subject_path in layout.skill_files or subject_path.removesuffix(".cases") in view.entries
        if is_mirror and folder.startswith(f"{TESTS}/"):
            yield folder
        children = {relative(path, folder).partition("/")[0] for path in view.under(folder)}
        yield from (join(folder, name) for name in children if _BESIDE_CASES.fullmatch(name))
        # Directly in `tests/`, a folder such as `_data` more likely belongs to the project's own tests.
        if folder != TESTS:
            yield from (join(folder, name) for name in children if _DATA_FOLDER.fullmatch(name))
    for path in view.under("suites"):
        if path.lower().endswith(("/suite.toml", "verifiers.json")):
            yield parent(path)
    for folder in folders:
        yield from (above for above in ancestors(folder) if join(above, "suite.toml") in view.entries)


def _evals(repo: Repository, layout: RepoLayout[CommitView]) -> Iterator[str]:
    """Yield the evals in other tools' formats, and the trigger sets of skills without cases."""
    paths = layout.view.paths
    folders = {above for folder in set(map(parent, paths)) for above in (folder, *ancestors(folder))} - {"."}
    files = (path for path in paths if path.rpartition("/")[2].lower() in EVAL_FILES)
    yield from filter(layout.is_evals, (*folders, *files))
    for skill in layout.skill_files.keys() - {"."}:
        yield from layout.detected_evals(skill).values()
        for mirror in folders.intersection(mirror_folders(skill)):
            yield from (join(mirror, name) for name in ("triggers.json", "evals.json"))
    # A data file that belongs to no skill is probably an input of the project's tests.
    yield from (file.path for file in eval_files.index(repo).outside_skills if file.owners)


def _reports(view: CommitView) -> Iterator[str]:
    """Yield the reports, labels and stores of trials that were committed, wherever they are."""
    for path in view.paths:
        if ".reports/" in path and (folder := re.match(r"(.*/)?\.reports(?=/)", path)):
            yield folder[0]
        elif not path.endswith((".json", ".jsonl")):
            continue
        elif path.endswith(LABELS_FILE):
            yield path
        elif stored := _STORED_RUN.fullmatch(path):
            yield from (join(stored[1] or ".", name) for name in ("runs", "keys", "skills") if stored[1])
        elif (name := _REPORT_NAME.fullmatch(path)) and _REPORT_START.match(view.read([path])[0]):
            yield from (other for other in view.under(parent(path)) if other.startswith(f"{name[1]}."))
