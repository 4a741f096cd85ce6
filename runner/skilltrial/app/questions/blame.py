"""`blame`: find the hunks of an edit that cause a regression."""

from collections.abc import Sequence

from attrs import evolve

from skilltrial.agents import loading_edits
from skilltrial.app.planning import planner
from skilltrial.app.questions.rounds import RoundRunner, SavedAnswer, save_answer
from skilltrial.app.request import CommandRequest
from skilltrial.app.running import open_run_context
from skilltrial.case import ProjectFiles
from skilltrial.engine.estimate import DryRun
from skilltrial.engine.plan import ArmPlan, Experiment
from skilltrial.errors import UserError
from skilltrial.reports.folder import ReportFolder
from skilltrial.sources import subjects
from skilltrial.sources.subjects import pieces
from skilltrial.sources.subjects.edits import SubjectEdit
from skilltrial.sources.subjects.pieces import Piece
from skilltrial.tree import Tree
from skilltrial_core.analysis.questions.blame import TYPICAL_PAIRS, BlameOutcome, find_guilty_hunks
from skilltrial_core.analysis.questions.hunk_search import AppliedHunks
from skilltrial_core.records.answers import BlameResult, HunkResult
from skilltrial_core.records.bundle import NEW, PREVIOUS, REGRESSION
from skilltrial_core.records.verdicts import Tally
from skilltrial_core.text import join_names

# All changes to the companion skills and to the plugin are treated as one hunk.
_COMPANIONS_HUNK = Piece("(companions)", text="All changes to the skills that this skill is used with.\n")


def blame(request: CommandRequest, name: str) -> SavedAnswer | DryRun:
    """Test versions of the skill with only some hunks of its edit applied, and save which hunks do harm."""
    all_skills = subjects.discover(request.repo)
    skill = request.select_skill(all_skills, name)
    experiment = planner.require_plan_with_previous(request.repo, skill, all_skills, request.settings)
    if REGRESSION not in experiment.comparisons:
        raise UserError(f"{skill.path} has no edit to blame. {planner.why_no_previous_arm(experiment)}")
    new_files, previous_files = experiment.skill_versions
    edit = SubjectEdit(previous_files, new_files)
    hunks = [*edit.hunks, *_other_hunks(experiment)]
    arms = experiment.arm(NEW), experiment.arm(PREVIOUS)
    experiment = evolve(experiment, arms=arms, comparisons=(REGRESSION,))

    with open_run_context(request, experiment.arms, needs_judge=experiment.needs_judge) as context:
        rounds: RoundRunner[AppliedHunks] = RoundRunner(
            context, experiment, lambda applied: _arm_with_hunks(experiment, edit, hunks, applied)
        )
        if request.settings.dry_run:
            return rounds.dry_run(frozenset(range(len(hunks))), frozenset(), TYPICAL_PAIRS)
        bundle = rounds.run_first_round(ReportFolder(request.reports_folder), "blame")
        whole_edit = rounds.tallies(bundle, REGRESSION)
        outcome = find_guilty_hunks(rounds, len(hunks), whole_edit, experiment.trials)

    document = BlameResult(
        skill=experiment.skill,
        path=experiment.path,
        conclusion=outcome.conclusion,
        cases=tuple(outcome.cases),
        hunks=tuple(_hunk_result(outcome, index, hunk) for index, hunk in enumerate(hunks)),
        edit=sum((whole_edit.cases[case] for case in outcome.cases or whole_edit.cases), Tally()),
        mended=outcome.mended.tallies.total if outcome.mended else None,
        inquiry=rounds.summary(*_loading_notices(experiment)),
    )
    return save_answer(request, experiment.key, "blame", document)


def _loading_notices(experiment: Experiment) -> list[str]:
    """Return a notice if the edit touches what decides loading, because `blame` does not test that."""
    new_files, previous_files = experiment.skill_versions
    parts = loading_edits.edited_parts(previous_files, new_files)
    if not parts:
        return []
    edited = join_names(f"`{part}`" for part in parts)
    return [
        f"The edit changes {edited}, which can stop the agent from loading the skill. `blame` does not test "
        "loading, so it cannot find such a hunk. Use `skilltrial run` to test loading."
    ]


def _other_hunks(experiment: Experiment) -> list[Piece]:
    """Return the hunks of the edit to the project's files and to the companions."""
    previous = experiment.arm(PREVIOUS)
    project_versions = (experiment.edited_project_files(arm) for arm in (previous, experiment.arm(NEW)))
    hunks = [evolve(hunk, is_project_file=True) for hunk in pieces.split_into_hunks(*project_versions)]
    if previous.companions is not None or previous.extra_companions or previous.plugin:
        hunks.append(_COMPANIONS_HUNK)
    return hunks


def _arm_with_hunks(
    experiment: Experiment, edit: SubjectEdit, hunks: Sequence[Piece], applied: AppliedHunks
) -> ArmPlan:
    """Return the arm whose skill is the previous version with only the hunks at these indexes applied."""
    new, previous = experiment.arm(NEW), experiment.arm(PREVIOUS)
    reverted = [hunk for index, hunk in enumerate(hunks) if index not in applied]
    if not applied:
        return previous
    if not reverted:
        return new
    in_skill = [hunk for hunk in reverted if hunk is not _COMPANIONS_HUNK and not hunk.is_project_file]
    project_files = _project_files_without(experiment, [hunk for hunk in reverted if hunk.is_project_file])
    numbers = " ".join(str(index + 1) for index in sorted(applied))
    name = f"hunk {numbers}" if len(applied) == 1 else f"hunks {numbers}"
    with_right_companions = previous if _COMPANIONS_HUNK in reverted else new
    return evolve(with_right_companions, name=name, skill=edit.without(in_skill), project_files=project_files)


def _project_files_without(experiment: Experiment, reverted: Sequence[Piece]) -> dict[str, ProjectFiles]:
    """Return the project's files for each case, with these hunks reverted.

    A file that only one version of the skill names is included, because a mix of both versions may name it.
    """
    new, previous = experiment.arm(NEW), experiment.arm(PREVIOUS)
    edited = pieces.remove_pieces(experiment.edited_project_files(new), reverted)
    by_case = {}
    for case in experiment.cases:
        before, after = previous.task(case).project, case.task.project
        either = before.files | after.files
        entries = [
            edited.get(entry.path) if entry.path in experiment.git.edited_project_files else entry
            for entry in either.entries
        ]
        folders = tuple(sorted({*before.subject_folders, *after.subject_folders}))
        by_case[case.name] = ProjectFiles(Tree(filter(None, entries)), folders)
    return by_case


def _hunk_result(outcome: BlameOutcome, index: int, hunk: Piece) -> HunkResult:
    """Return the stored record of one hunk. In it, hunks and lines count from 1."""
    # A hunk may do harm only together with certain others.
    groups = [cause.hunks for cause in outcome.causes if cause.together and index in cause.hunks]
    partners = groups[0] - {index} if groups else frozenset()
    return HunkResult(
        file=hunk.path,
        line=None if hunk.start is None else hunk.start + 1,
        diff=hunk.text,
        guilty=index in outcome.guilty,
        only_with=tuple(partner + 1 for partner in partners),
        test=outcome.tests[index].as_record if index in outcome.tests else None,
        assertion_of=outcome.assertion_of.get(index),
    )
