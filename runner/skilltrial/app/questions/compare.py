"""`compare`: test drafts of a skill against the working tree, or one skill on several models or agents."""

from collections.abc import Mapping, Sequence
from itertools import permutations, product

from attrs import evolve, frozen

from skilltrial import agents
from skilltrial.app.planning import part_edits, planner
from skilltrial.app.questions.rounds import RoundRunner, SavedAnswer, save_answer
from skilltrial.app.request import CommandRequest
from skilltrial.app.running import open_run_context
from skilltrial.case import SubjectFiles
from skilltrial.engine.estimate import DryRun
from skilltrial.engine.plan import ArmPlan
from skilltrial.errors import UserError
from skilltrial.reports.folder import ReportFolder
from skilltrial.sources import subjects
from skilltrial.sources.subjects import Subject, versions
from skilltrial_core.analysis.questions import compare_rows, drafts
from skilltrial_core.records.answers import CompareResult
from skilltrial_core.records.bundle import NEW, NONE, Comparison, Rule

TYPICAL_PAIRS = 20  # about how many fresh pairs it takes to confirm that a draft is better
_SAME_AGENT_WARNING = (
    "Two of these combinations of agent and model are the same, so their results differ only by chance. "
    "Without an API key, a command agent ignores --model."
)

_AgentAndModel = tuple[str | None, str | None]  # None means that the settings choose.


@frozen
class _ComparePlan:
    """The arms and comparisons of the first round."""

    arms: dict[str, ArmPlan]  # by name
    # The comparisons within one agent and model, each with the name of its draft, if it has one.
    comparisons: dict[Comparison, str | None]
    # The skill on one agent and model, against no skill on another. This is empty if there are drafts.
    across: list[Comparison]


def compare(
    request: CommandRequest,
    name: str,
    draft_names: Sequence[str],
    models: Sequence[str],
    agent_names: Sequence[str],
) -> SavedAnswer | DryRun:
    """Compare each draft with the working tree on every combination of agent and model, and save the answer.

    Without drafts, compare the working tree with no skill. If `models` or `agent_names` is empty, the
    settings choose.
    """
    for agent in agent_names:
        if agents.traits(agent).needs_command and request.settings.agent_command is None:
            raise UserError(f"--agent {agent} needs the command that starts it. Add --agent-command CMD.")
    all_skills = subjects.discover(request.repo)
    skill = request.select_skill(all_skills, name)
    experiment = planner.plan_against_none(
        request.repo, skill, all_skills, request.settings, agent_names or None
    )
    current = experiment.skill_versions[0]
    draft_files = {draft: _load_draft(request, skill, current, draft) for draft in dict.fromkeys(draft_names)}
    for draft, files in draft_files.items():
        if files == current:
            experiment = experiment.with_messages(
                warnings=[f"The draft {draft} is the same as the working tree."]
            )
    combinations = list(product(_unique_or_default(agent_names), _unique_or_default(models)))
    plan = _plan_comparisons(current, draft_files, combinations)
    experiment = evolve(
        experiment, arms=tuple(plan.arms.values()), comparisons=(*plan.comparisons, *plan.across)
    )
    experiment = part_edits.add_part_edits(experiment, request.settings, tests_loading=False)

    with open_run_context(request, experiment.arms, needs_judge=experiment.needs_judge) as context:
        if len({context.agent_for(arm).identity for arm in experiment.arms}) < len(combinations):
            experiment = experiment.with_messages(warnings=[_SAME_AGENT_WARNING])
        rounds: RoundRunner[str] = RoundRunner(context, experiment, lambda arm_name: plan.arms[arm_name])
        if request.settings.dry_run:
            first = experiment.comparisons[0]
            later_pairs = TYPICAL_PAIRS * len(combinations) if draft_files else 0
            return rounds.dry_run(first.subject, first.baseline, later_pairs)
        bundle = rounds.run_first_round(ReportFolder(request.reports_folder), "compare")
        draft_tallies = {
            (comparison.subject, comparison.baseline): rounds.tallies(bundle, comparison)
            for comparison, draft in plan.comparisons.items()
            if draft is not None
        }
        tests = drafts.confirm_drafts(rounds, draft_tallies)

    all_comparisons = plan.comparisons | dict.fromkeys(plan.across)
    rows = compare_rows.make_rows(bundle, all_comparisons, tests, drafts.winners(draft_tallies, tests))
    winners = [row.draft for row in rows if row.winner]
    wins_everywhere = bool(winners) and winners.count(winners[0]) == len(combinations)
    document = CompareResult(
        skill=experiment.skill,
        path=experiment.path,
        winner=winners[0] if wins_everywhere else None,
        comparisons=rows[: len(plan.comparisons)],
        across=rows[len(plan.comparisons) :],
        inquiry=rounds.summary(),
    )
    return save_answer(request, experiment.key, "compare", document)


def _plan_comparisons(
    current: SubjectFiles, draft_files: Mapping[str, SubjectFiles], combinations: Sequence[_AgentAndModel]
) -> _ComparePlan:
    """Return an arm for each version of the skill on each agent and model, and how the arms are compared."""
    arms: dict[str, ArmPlan] = {}

    def add_arm(version: str, files: SubjectFiles | None, combination: _AgentAndModel) -> str:
        """Add an arm and return its name."""
        agent, model = combination
        name = version if len(combinations) == 1 else f"{version} on {' '.join(filter(None, combination))}"
        arms[name] = ArmPlan(name, files, agent=agent, model=model)
        return name

    comparisons: dict[Comparison, str | None] = {}
    for combination in combinations:
        new = add_arm(NEW, current, combination)
        for draft, files in draft_files.items():
            # The first round asks only whether a draft is worse. A win needs fresh trials.
            draft_arm = add_arm(f"draft {draft}", files, combination)
            comparisons[_comparison(Rule.REGRESSION, draft_arm, new)] = draft
        if not draft_files:
            comparisons[_comparison(Rule.EFFICACY, new, add_arm(NONE, None, combination))] = None
    across = []
    if not draft_files:
        for first, second in permutations(comparisons, 2):
            across.append(_comparison(Rule.EFFICACY, first.subject, second.baseline))
    return _ComparePlan(arms, comparisons, across)


def _unique_or_default(names: Sequence[str]) -> Sequence[str | None]:
    """Return the names without repeats. If there are none, return one None, which stands for the default."""
    return tuple(dict.fromkeys(names)) or (None,)


def _comparison(rule: Rule, subject: str, baseline: str) -> Comparison:
    return Comparison(rule, subject, baseline, f"{subject} against {baseline}")


def _load_draft(request: CommandRequest, skill: Subject, current: SubjectFiles, draft: str) -> SubjectFiles:
    """Load the draft that --draft names, which is a folder, a file or a git ref.

    If the name could be either, a folder that holds a skill wins. The draft is installed under the skill's
    own name.
    """
    folder = request.folder / draft
    try:
        commit = request.repo.base(draft)
    except UserError:
        commit = None
    if commit is None or skill.is_draft(folder):
        if not folder.is_dir() and not skill.is_draft(folder):
            raise UserError(
                f"--draft {draft}: there is no such folder, and this clone has no such commit. "
                "Check the name, or fetch the commit."
            )
        return skill.load_draft(request.repo, folder)
    version = versions.previous(request.repo, skill, commit)
    if version.error:
        raise UserError(f"--draft {draft}: {version.error}")
    if version.is_new:
        raise UserError(f"--draft {draft}: {skill.path} is not in that commit. Name a commit that has it.")
    return version.files or current  # `files` is None if the skill is unchanged since that commit.
