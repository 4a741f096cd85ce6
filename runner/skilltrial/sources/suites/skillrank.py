"""Read SkillRank's suite format: a JSON file of suites, and another with a bash script for each task."""

from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from skilltrial.case import Case, Environment, Grading, Script, Task
from skilltrial.errors import UserError
from skilltrial.sources.parsing import models, names, structured, text, values
from skilltrial.sources.parsing.models import StrictModel, UnsupportedError
from skilltrial.sources.suites import common
from skilltrial.sources.suites.common import SuiteContents, SuiteFormat
from skilltrial.tree import Tree
from skilltrial_core.records.refusals import RefusedCase


@frozen(kw_only=True)
class _SkillRankTask(StrictModel):
    """One entry of a suite's `tasks`."""

    HARMLESS = ("verifier_contract", "est_tokens", "est_cost_usd", "title", "description", "tags")
    id: str
    instruction: str
    timeout_sec: float = 0  # SkillRank writes 0 for a task that has no timeout of its own.


@frozen(kw_only=True)
class _SkillRankFixture(StrictModel):
    """The repository and image in which every task of a suite runs."""

    git_url: str
    commit: str = ""
    image: str = ""


@frozen(kw_only=True)
class _SkillRankReferenceEnv(StrictModel):
    """The agent and models on which the published scores were measured. It does not affect a run."""

    HARMLESS = ("agent_version_band", "models")


@frozen(kw_only=True)
class _SkillRankSuite(StrictModel):
    """One suite. Its tasks are parsed one by one, so that an unsupported key refuses only its own task."""

    HARMLESS = ("id", "title", "description")
    version: str | None = None
    fixture: _SkillRankFixture
    tasks: tuple[dict[str, Any], ...]
    reference_env: _SkillRankReferenceEnv = _SkillRankReferenceEnv()


def list_ids(file: Path) -> list[str]:
    """Return the IDs of the suites in any JSON file.

    An invalid file is listed under its own name, so that its error is shown when the user asks for it.
    """
    try:
        return list(_load_raw_suites(file))
    except UserError:
        return [] if file.name.lower().endswith("verifiers.json") else [file.stem]


def read(file: Path, suite_id: str | None) -> SuiteContents:
    """Read one suite of a file. `suite_id` may be None if the file holds only one."""
    raw_suites = _load_raw_suites(file)
    if suite_id is None and len(raw_suites) == 1:
        (suite_id,) = raw_suites
    if suite_id is None or suite_id not in raw_suites:
        problem = f"has no suite {text.excerpt(suite_id)}" if suite_id else f"holds {len(raw_suites)} suites"
        raise UserError(
            f"{file}: the file {problem}; give {file}#ID, where ID is one of {', '.join(raw_suites)}"
        )
    where = f"{file}: {suite_id}"
    suite = models.parse(_SkillRankSuite, raw_suites[suite_id], where)
    scripts_file, scripts = _load_verifier_scripts(file, suite_id)
    cases, refused = [], []
    for index, raw_task in enumerate(suite.tasks):
        try:
            task = models.parse(_SkillRankTask, raw_task, str(file), f"tasks[{index}]")
        except UnsupportedError as error:
            name = names.safe_filename(str(models.get_raw(raw_task, "id") or index + 1), "task")
            refused.append(RefusedCase(name, error.file, error.reason, error.key))
        else:
            cases.append(_to_case(task, file, scripts_file, scripts))
    image = (
        values.parse_image(suite.fixture.image, f"{where}: `fixture.image`") if suite.fixture.image else None
    )
    url = values.parse_text(suite.fixture.git_url, f"{where}: `fixture.git_url`")
    fixture, notes = common.load_git_fixture(file, url, suite.fixture.commit)
    environment = Environment(image=image)
    cases = [evolve(case, task=evolve(case.task, fixture=fixture, environment=environment)) for case in cases]
    return SuiteContents(suite_id, suite.version, tuple(cases), tuple(notes), tuple(refused))


def _load_raw_suites(file: Path) -> dict[str, dict[str, Any]]:
    """Return the unparsed suites of a file by their IDs. The file holds one suite or a list of them."""
    data = structured.load_json(text.read(file), str(file))
    suites: dict[str, dict[str, Any]] = {}
    for entry in data if isinstance(data, list) else [data]:
        suite = values.parse_mapping(entry, f"{file}: a suite")
        suite_id = values.parse_text(suite.get("id"), f"{file}: a suite's `id`")
        if suite_id in suites:
            raise UserError(f"{file}: two suites are called {text.excerpt(suite_id)}; rename one")
        suites[suite_id] = suite
    if not suites:
        raise UserError(f"{file}: the file holds no suite; add one")
    return suites


def _load_verifier_scripts(file: Path, suite_id: str) -> tuple[Path, dict[str, Any]]:
    """Return the verifiers file beside a suite's file, and its script for each task of that suite.

    The file in SkillRank's registry is keyed by suite and then by task. Its API serves one keyed by task.
    """
    path = file.with_name(f"{file.stem}.verifiers.json")
    if not path.exists():
        path = file.with_name("verifiers.json")
    if not path.exists():
        raise UserError(f"{file}: its verifiers are missing; put them in {path.name}, in the same folder")
    data = structured.load_json(text.read(path), str(path))
    if not isinstance(data, dict):
        raise UserError(
            f"{path}: the file is not a JSON object; map each task's id to the text of its verifier script"
        )
    return path, data[suite_id] if isinstance(data.get(suite_id), dict) else data


def _to_case(task: _SkillRankTask, file: Path, scripts_file: Path, scripts: dict[str, Any]) -> Case:
    """Convert a task to a case, without the suite's fixture and image."""
    name = values.parse_text(task.id, f"{file}: a task's `id`")
    where = f"{file}: task {text.excerpt(name)}:"
    instruction = values.parse_text(task.instruction, f"{where} `instruction`")
    timeout = values.parse_seconds(task.timeout_sec, f"{where} `timeout_sec`") if task.timeout_sec else None
    script = values.parse_text(scripts.get(name), f"{scripts_file}: the verifier of {text.excerpt(name)}")
    # SkillRank runs every script with bash, whatever its first line says.
    verifier = Script(Tree.of({"verify.sh": f"#!/bin/bash\n{script}\n"}), "verify.sh")
    return Case(
        names.safe_filename(name, "task"),
        str(file),
        Task((instruction,), timeout=timeout),
        Grading(verifier=verifier),
    )


FORMAT = SuiteFormat(
    title="SkillRank's JSON",
    files=("suite.json", "suites.json"),
    read=read,
    suffix=".json",
    list_ids=list_ids,
)
