"""`compare --move-to`: test a skill's text as a skill, and as a part of an instruction file.

There are three arms. On `new`, the skill is installed and the agent must find it. On the second arm, its body
is at the end of the instruction file. On `none`, it is nowhere. Every arm has the rest of that file.
"""

import os
from collections.abc import Sequence

from attrs import evolve

from skilltrial import agents
from skilltrial.agents import instruction_loading, selection, skill_parts, skill_text
from skilltrial.app.planning import planner
from skilltrial.app.questions import compare
from skilltrial.app.questions.rounds import RoundRunner, SavedAnswer, save_answer
from skilltrial.app.request import CommandRequest
from skilltrial.app.running import open_run_context
from skilltrial.case import Plugin, SubjectFiles
from skilltrial.engine import instruction_checks
from skilltrial.engine.estimate import DryRun
from skilltrial.engine.plan import ArmPlan, Experiment
from skilltrial.errors import UserError
from skilltrial.reports.folder import ReportFolder
from skilltrial.settings import Settings
from skilltrial.sources import subjects
from skilltrial.sources.files.conventions import INSTRUCTION_FILES
from skilltrial.sources.subjects import Subject
from skilltrial.text import estimate_tokens
from skilltrial.tree import Entry, Tree
from skilltrial_core.analysis.auto_invocation import analyse_auto_invocation
from skilltrial_core.analysis.questions import compare_rows, drafts
from skilltrial_core.records.answers import CompareResult, Placement
from skilltrial_core.records.bundle import NEW, NONE, Bundle, Comparison, Invocation, Rule
from skilltrial_core.records.loading import LoadCount
from skilltrial_core.records.subjects import SubjectKind
from skilltrial_core.text import join_names

_FILES_FOLDER = ".agents/docs"  # the skill's other files are in a folder below this one


def compare_placements(request: CommandRequest, name: str, file_name: str) -> SavedAnswer | DryRun:
    """Compare the skill with the same text in the instruction file `file_name`, and save the answer."""
    all_subjects = subjects.discover(request.repo)
    skill = request.select_skill(all_subjects, name)
    _check_request(skill, file_name, request.settings)
    request = evolve(request, settings=evolve(request.settings, invoke=Invocation.AUTO.value))
    experiment = planner.plan_against_none(request.repo, skill, all_subjects, request.settings)
    current = _current_instructions(request, all_subjects, file_name)
    experiment = _add_moved_arm(experiment, current, file_name, request.settings)
    against_skill, *against_none = experiment.comparisons
    arms = against_skill.subject, against_skill.baseline

    with open_run_context(request, experiment.arms, needs_judge=experiment.needs_judge) as context:
        rounds: RoundRunner[str] = RoundRunner(context, experiment, experiment.arm)
        if request.settings.dry_run:
            return rounds.dry_run(*arms, compare.TYPICAL_PAIRS)
        bundle = rounds.run_first_round(ReportFolder(request.reports_folder), "compare")
        tallies = {arms: rounds.tallies(bundle, against_skill)}
        tests = drafts.confirm_drafts(rounds, tallies)

    draft_names: dict[Comparison, str | None] = {against_skill: file_name, **dict.fromkeys(against_none)}
    moved, skill_row, file_row = compare_rows.make_rows(
        bundle, draft_names, tests, drafts.winners(tallies, tests)
    )
    text = skill_text.read(experiment.skill_versions[0])
    document = CompareResult(
        skill=experiment.skill,
        path=experiment.path,
        winner=file_name if moved.winner else None,
        comparisons=(moved,),
        placement=Placement(
            file=file_name,
            as_skill=skill_row,
            in_file=file_row,
            skill_loaded=_load_count(bundle),
            description_tokens=estimate_tokens(len(text.description.encode())),
            body_tokens=estimate_tokens(len(text.body.strip().encode())),
        ),
        inquiry=rounds.summary(on_loading=False),
    )
    return save_answer(request, experiment.key, "compare", document)


def _check_request(skill: Subject, file_name: str, settings: Settings) -> None:
    """Raise `UserError` unless a skill is to move to a known file, with an agent that can find skills."""
    if file_name not in INSTRUCTION_FILES:
        raise UserError(
            f"--move-to {file_name}: name an instruction file at the top of the repository. "
            f"The choices are {join_names(INSTRUCTION_FILES)}."
        )
    if not skill.kind.is_invoked:
        raise UserError(
            f"--move-to takes the text of a skill, and {skill.path} is an instruction file. "
            "Move that text into a skill first, and then compare the skill."
        )
    chosen = selection.select_models(evolve(settings, invoke="forced"), os.environ, needs_judge=False)
    selection.require_auto_invocation(chosen, "--move-to cannot be used")


def _current_instructions(
    request: CommandRequest, all_subjects: Sequence[Subject], file_name: str
) -> SubjectFiles | None:
    """Return the working tree's instruction file of this name, or None if it has none."""
    for subject in all_subjects:
        if not subject.kind.is_invoked and file_name in subject.paths:
            return subject.load_files(request.repo)
    return None


def _add_moved_arm(
    experiment: Experiment, current: SubjectFiles | None, file_name: str, settings: Settings
) -> Experiment:
    """Return the experiment with an arm that has the skill's text in the file, and its three comparisons."""
    skill = experiment.skill_versions[0]
    moved = _with_skill_text(current, file_name, skill)
    _require_whole_text_is_read(moved, experiment, selection.agent_name(settings, os.environ))
    arm = ArmPlan(f"in {file_name}", moved)
    comparisons = [
        Comparison(rule, subject, baseline, f"{subject} against {baseline}")
        for rule, subject, baseline in (
            (Rule.REGRESSION, arm.name, NEW),
            (Rule.EFFICACY, NEW, NONE),
            (Rule.EFFICACY, arm.name, NONE),
        )
    ]
    if parts := sorted(skill_parts.RUNS_PROGRAMS.intersection(skill_parts.used_parts(skill, Plugin()))):
        warning = f"In {file_name}, the skill's {join_names(parts).replace('-', ' ')} do not run."
        experiment = experiment.with_messages(warnings=[warning])
    return evolve(
        experiment,
        arms=(
            evolve(experiment.arm(NEW), instructions=current),
            arm,
            ArmPlan(NONE, None, instructions=current),
        ),
        comparisons=tuple(comparisons),
    )


def _with_skill_text(current: SubjectFiles | None, file_name: str, skill: SubjectFiles) -> SubjectFiles:
    """Return the instruction file with the skill's body at its end, and with the skill's other files."""
    tree = current.tree if current else Tree()
    target = instruction_loading.resolve(tree, file_name) or Entry(file_name)
    folder = f"{_FILES_FOLDER}/{skill.name}"
    body = skill_text.read(skill).body.strip().replace("${CLAUDE_SKILL_DIR}", folder)
    if skill.supporting_files:
        body += f"\n\nThe files that these instructions name are in {folder}."
    data = b"\n\n".join(filter(None, [target.data.rstrip(), body.encode(errors="replace")])) + b"\n"
    tree = tree | skill.supporting_files.under(folder) | Tree([evolve(target, data=data)])
    return SubjectFiles(file_name, tree, target.path, SubjectKind.INSTRUCTION_FILE)


def _require_whole_text_is_read(moved: SubjectFiles, experiment: Experiment, agent: str) -> None:
    """Raise `UserError` if the agent would not read the end of the file in some case."""
    instruction_checks.require_agent_reads(moved, agent)
    rules = agents.traits(agent).instructions
    sent = {file.path: file for file in instruction_loading.load(moved, rules).files}
    if moved.main_file not in sent:
        raise UserError(
            f"The {agent} agent does not load {moved.main_file}. Name another file with --move-to."
        )
    if sent[moved.main_file].truncated:
        raise UserError(
            f"With the skill's text, {moved.main_file} would be longer than the {rules.max_bytes:,} bytes "
            f"that the {agent} agent reads. Keep the text in the skill, or shorten the file."
        )
    for case in experiment.cases:
        if cause := instruction_checks.why_ignored(moved, case.task, agent):
            raise UserError(f"The case {case.name} cannot be used with --move-to: {cause}.")


def _load_count(bundle: Bundle) -> LoadCount:
    """Return in how many trials of the first round the agent loaded the skill by itself."""
    loading = analyse_auto_invocation(bundle)
    return loading.arms[NEW].total if loading else LoadCount()
