"""Read skilltrial's own suite format: `suite.toml`, `tasks/`, and optionally `fixture/` and `verifier/`."""

import hashlib
from pathlib import Path
from typing import Any

from attrs import evolve

from skilltrial.case import Case
from skilltrial.errors import UserError
from skilltrial.sources.files import trees
from skilltrial.sources.parsing import structured, text, values
from skilltrial.sources.suites import common
from skilltrial.sources.suites.common import SuiteContents, SuiteFormat
from skilltrial.tree import Tree, digest_of

_SUITE_KEYS = ("version", "description", "image", "timeout", "fixture")
_FIXTURE_KEYS = ("git", "commit", "folder", "sha256")


def read(file: Path) -> SuiteContents:
    """Read the suite that a `suite.toml` describes."""
    settings = _parse_table(structured.load_toml(text.read(file), str(file)), _SUITE_KEYS, str(file))
    image = values.parse_image(settings["image"], f"{file}: `image`") if "image" in settings else None
    timeout = (
        values.parse_seconds(settings["timeout"], f"{file}: `timeout`") if "timeout" in settings else None
    )
    version = _parse_version(settings["version"], f"{file}: `version`") if "version" in settings else None
    tasks = common.load_task_subfolders(file.parent / "tasks")
    fixture_settings = _parse_table(settings.get("fixture"), _FIXTURE_KEYS, f"{file}: [fixture]")
    fixture, fixture_notes = _load_fixture(file, fixture_settings)
    verifier_files = trees.with_unix_scripts(_read_optional_folder(file.parent / "verifier"))
    cases = tuple(_with_suite_defaults(case, fixture, verifier_files, image, timeout) for case in tasks.cases)
    notes = (*tasks.warnings, *fixture_notes)
    return SuiteContents(file.parent.resolve().name, version, cases, notes, tuple(tasks.refused))


def _parse_table(value: Any, known_keys: tuple[str, ...], where: str) -> dict[str, Any]:
    """Parse a TOML table, and raise `UserError` if it has an unknown key."""
    table = values.parse_mapping(value, where)
    for key in table:
        if key not in known_keys:
            advice = text.suggest(key, known_keys, f"the keys are {', '.join(known_keys)}")
            raise UserError(f"{where}: the key {text.excerpt(key)} is unknown; {advice}")
    return table


def _parse_version(value: object, where: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise UserError(
            f'{where} is {text.excerpt(value)}; give text in quotes or a number, such as "1.0" or 2'
        )
    return str(value)


def _read_optional_folder(folder: Path) -> Tree:
    """Return the files in a folder, or an empty tree if there is no such folder."""
    common.reject_link(folder)
    return trees.read(folder) if folder.is_dir() else Tree()


def _load_fixture(file: Path, settings: dict[str, Any]) -> tuple[Tree, list[str]]:
    """Load the fixture from git, or from `fixture/` after checking its hash. Return it with any notes."""
    local_files = _read_optional_folder(file.parent / "fixture")
    if "git" in settings:
        if local_files or "sha256" in settings:
            other = "a fixture/ folder" if local_files else "a `sha256` for a fixture/ folder"
            raise UserError(f"{file}: the suite has both a git fixture and {other}; keep only one")
        url = values.parse_text(settings["git"], f"{file}: `git`")
        folder = values.parse_text(settings.get("folder", "."), f"{file}: `folder`")
        return common.load_git_fixture(file, url, settings.get("commit"), folder)
    if not local_files or settings.keys() - {"sha256"}:
        raise UserError(
            f"{file}: the suite names no fixture; set `git` and `commit` under [fixture], "
            "or add a fixture/ folder"
        )
    digest = _fixture_digest(local_files)
    if str(settings.get("sha256")).lower() != digest:
        problem = "has changed since it was pinned" if settings else "is not pinned"
        raise UserError(
            f'{file}: fixture/ {problem}; to accept its current files, set [fixture] sha256 = "{digest}"'
        )
    return local_files, []


def _fixture_digest(tree: Tree) -> str:
    """Hash a fixture's paths, contents and links. File modes are left out, because copying may lose them."""
    return digest_of(
        *([entry.path, hashlib.sha256(entry.data).hexdigest(), entry.link] for entry in tree.entries)
    )


def _with_suite_defaults(
    case: Case, fixture: Tree, verifier_files: Tree, image: str | None, timeout: float | None
) -> Case:
    """Give a task the suite's files and settings. The task's own files and settings take precedence."""
    task, environment = case.task, case.task.environment
    if environment.image is None and environment.build is None:
        environment = evolve(environment, image=image)
    task = evolve(
        task, fixture=fixture | task.fixture, environment=environment, timeout=task.timeout or timeout
    )
    return common.map_grading_trees(evolve(case, task=task), lambda tree: verifier_files | tree)


FORMAT = SuiteFormat(
    title="a suite's folder",
    files=("suite.toml",),
    read=lambda file, suite_id: read(file),
    folders=("tasks", "fixture"),
)
