"""`eval`: measure a skill against no skill on a pinned suite of tasks."""

import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from attrs import evolve

from skilltrial import trust
from skilltrial.app.planning import planner
from skilltrial.app.request import CommandRequest
from skilltrial.app.running import SavedDocument as SavedDocument
from skilltrial.app.running import run_experiment
from skilltrial.case import SubjectFiles
from skilltrial.engine import plan
from skilltrial.engine.estimate import DryRun
from skilltrial.errors import UserError
from skilltrial.paths import display_path
from skilltrial.reports.folder import ReportFolder
from skilltrial.settings import Settings
from skilltrial.sources import subjects, suites
from skilltrial.sources.files.conventions import is_instruction_file
from skilltrial.sources.formats.workspace import skill_copies
from skilltrial.sources.parsing import names
from skilltrial.sources.subjects import remote
from skilltrial.tree import digest_of
from skilltrial_core import render
from skilltrial_core.analysis import evaluation
from skilltrial_core.analysis.analyse import analyse
from skilltrial_core.records import codec
from skilltrial_core.records.bundle import RunSetup

_SUFFIXES = (".eval.json", ".eval-bundle.json", ".eval.html")


def evaluate(
    request: CommandRequest, source: str, suite_name: str, baselines: Sequence[Path], keys: Sequence[Path]
) -> SavedDocument[evaluation.Evaluation] | DryRun:
    """Run a suite with and without a skill, and save the eval, its bundle and its page.

    `source` is the skill's name, folder or git URL. The official evals in `baselines`, verified with the
    public keys in `keys`, decide the trust tier of the result. A refused task is left out and named, and
    the eval is then marked as partial, so that it is not scored.
    """
    repo, settings, warn = request.optional_repo, request.settings, request.reporter.warn
    suite = suites.load(suite_name, repo.root if repo else None, partial(_load_companion, request))
    skill = _load_skill(request, source)
    suite = suites.with_checkouts(suite, repo, skill.files)
    with_tier = trust.make_tier_assigner(baselines=baselines, keys=keys, warn=warn)
    name = skill.files.name
    runnable, refused = planner.split_cases(
        f"the suite {suite.id}", suite.cases, suite.refused, settings, files=skill.files
    )
    for case in runnable:
        if any(companion.name == name for companion in case.task.companions):
            raise UserError(
                f"{case.origin}: `skills` names {name}, so both arms would have it; remove it there"
            )
    cases = [skill_copies.remove_external_skill_from_case(case, skill.files) for case in runnable]
    experiment = plan.plan_against_none(skill.files, cases, settings, name=name, path=skill.source, key=name)
    experiment = evolve(
        experiment.with_messages(notes=suite.notes),
        selection=evolve(experiment.selection, refused=tuple(refused)),
        git=plan.GitInfo(commit=skill.commit),
    )
    reports = ReportFolder(request.reports_folder)
    location = skill.repository or skill.source

    def report_key(agent_identity: str) -> str:
        """Return a name for the files that differs for another source, agent, model or choice of cases.

        An eval with --invoke auto does not replace a forced one either.
        """
        inputs = [location, skill.folder, agent_identity, suite.digest, settings.case]
        if settings.invoke != "forced":
            inputs.append(settings.invoke)
        variant = digest_of(*inputs)[:8]
        return f"{name}.{names.safe_filename(suite.id, 'suite')}.{variant}"

    outcome = run_experiment(
        request, experiment, lambda identity: reports.require_writable(report_key(identity), *_SUFFIXES)
    )
    if isinstance(outcome, DryRun):
        return outcome
    bundle = outcome.bundle
    document = evaluation.evaluate(
        bundle,
        suite=evaluation.SuiteIdentity(suite.id, suite.version, suite.digest),
        source=evaluation.SkillOrigin(location, commit=skill.commit, folder=skill.folder),
        agent_command=settings.agent_command,
        command=_command_to_reproduce(skill.source, suite.source, bundle.setup, settings),
    )
    document = with_tier(document)
    key, results = report_key(outcome.agent_identity), analyse(bundle)
    path = reports.save(key, ".eval.json", codec.dumps(document))
    reports.save(key, ".eval-bundle.json", codec.dumps(bundle))
    reports.save(key, ".eval.html", render.report(bundle, results))
    for notice in results.notices:
        if notice.kind != "refused":  # The refused tasks were named before the trials started.
            warn(notice.text)
    return SavedDocument(document, path)


def _load_skill(request: CommandRequest, source: str) -> remote.FetchedSubject:
    """Load a skill from a git URL, from a folder, or by its name in the current repository.

    An instruction file is always loaded from the current repository, which has its imports.
    """
    repo, folder = request.optional_repo, request.folder
    if remote.is_url(source):
        return remote.load(source)
    if is_instruction_file(source) or (repo and not (folder / source).exists()):
        repo = request.repo
        skill = request.select_skill(subjects.discover(repo), source)
        return remote.FetchedSubject(skill.load_files(repo), display_path(repo.root / skill.path, folder))
    return remote.load(source if folder == Path.cwd() else str(folder / source))


def _load_companion(request: CommandRequest, name: str, origin: str) -> SubjectFiles:
    """Load a skill of the current repository that the case in the file `origin` names under `skills`."""
    try:
        skills = subjects.skills_among(subjects.discover(request.repo))
        return subjects.select(skills, name, request.repo.root).load_files(request.repo)
    except UserError as error:
        raise UserError(f"{origin}: {error}") from None


def _command_to_reproduce(skill: str, suite: str, setup: RunSetup, settings: Settings) -> str:
    """Return a command line that repeats this eval.

    It gives every choice explicitly, because the defaults depend on API keys and files that other people may
    not have.
    """
    options = [
        ("--suite", suite),
        ("--agent", setup.agent),
        ("--agent-command", settings.agent_command),
        *(("--agent-env", name) for name in settings.agent_env),
        ("--model", setup.model),
        ("--judge-model", setup.judge),
        *(("--case", name) for name in settings.case),
        ("--trials", settings.trials),
        ("--invoke", settings.invoke),
        ("--timeout", f"{settings.timeout:g}" if settings.timeout else None),
        ("--sandbox", setup.sandbox),
        ("--image", settings.image),
        ("--base", settings.base),
    ]
    flags = {
        "--allow-root": settings.allow_root,
        "--allow-network": settings.allow_network,
        "--allow-open-network": settings.open_network,
        "--allow-skill-commands": settings.allow_skill_commands,
        "--fresh": True,
    }
    words = ["skilltrial", "eval", skill]
    for option, value in options:
        if value:
            words += [option, str(value)]
    words += [flag for flag, is_set in flags.items() if is_set]
    return shlex.join(words)
