"""`ablate`: measure what each section and file of a skill contributes, and propose a shorter skill."""

import json
import re
from collections.abc import Collection, Mapping, Sequence

from attrs import evolve, frozen

from skilltrial import transcripts
from skilltrial.app.planning import planner
from skilltrial.app.questions import loaded_parts
from skilltrial.app.questions.rounds import RoundRunner, SavedAnswer, save_answer
from skilltrial.app.request import CommandRequest
from skilltrial.app.running import open_run_context
from skilltrial.case import SubjectFiles
from skilltrial.engine.context import RunContext
from skilltrial.engine.estimate import DryRun
from skilltrial.engine.plan import ArmPlan
from skilltrial.engine.store import Store
from skilltrial.errors import UserError
from skilltrial.reports.folder import ReportFolder
from skilltrial.sources import subjects
from skilltrial.sources.subjects import Subject, pieces
from skilltrial.sources.subjects.pieces import Piece
from skilltrial.text import estimate_tokens, is_text
from skilltrial.tree import Tree
from skilltrial_core import rules
from skilltrial_core.analysis import usage
from skilltrial_core.analysis.questions import ablation
from skilltrial_core.analysis.questions.ablation import WHOLE_SKILL, Control, CutParts, PartAssessment
from skilltrial_core.analysis.questions.rounds import CaseTallies
from skilltrial_core.records.answers import AblateResult, KeptBecause, PartFinding, PartResult
from skilltrial_core.records.bundle import NEW, Bundle, Comparison, Rule, Run

_PATCH_SUFFIX = ".ablate.patch"

# For each case and each of its trials, the input of every tool call, as JSON.
_ToolInputs = Mapping[str, Sequence[Sequence[str]]]


@frozen
class _SplitSkill:
    """A skill that is split into parts. It makes the versions of the skill with some parts cut."""

    files: SubjectFiles
    all_parts: list[Piece]
    parts: list[Piece]  # the parts that are tested; a `CutParts` holds indexes into this list
    editable_paths: Collection[str]  # the files that a patch may change
    # What each part adds to every request, if the agent always sends it.
    request_bytes: Mapping[Piece, int | None]

    def without(self, cut: CutParts) -> Tree:
        """Return the skill's files with these parts removed."""
        return pieces.remove_pieces(self.files.tree, [self.parts[index] for index in cut])

    def arm(self, version: CutParts | Control) -> ArmPlan:
        """Return the arm for the skill with these parts cut, or for one of the two control versions."""
        if version is Control.NO_SKILL:
            return ArmPlan(version.value, None)
        if version is Control.FRONT_MATTER:
            front_matter = pieces.remove_pieces(self.files.tree, self.all_parts)
            return ArmPlan(version.value, evolve(self.files, tree=front_matter))
        # Trials are matched to an arm by its name. Two parts can have one heading, so the name has numbers.
        names = ", ".join(f"part {index + 1} {self.parts[index].text!r}" for index in sorted(version))
        return ArmPlan(f"without {names}" if version else NEW, evolve(self.files, tree=self.without(version)))

    def count_opened(self, tool_inputs: _ToolInputs, cases: Sequence[str], path: str) -> int:
        """Count the trials of these cases in which the agent opened one of the skill's files.

        A trial counts if one of its tool calls names both the skill's folder and the file. The file's base
        name is enough, unless another file of the skill has that name too.
        """
        base_name = path.rpartition("/")[2]
        is_ambiguous = (
            sum(entry.path.rpartition("/")[2] == base_name for entry in self.files.tree.entries) > 1
        )
        file = re.compile(rf"(?<![\w.-]){re.escape(path if is_ambiguous else base_name)}(?![\w-]|\.\w)")
        folder = re.compile(rf"(?<![\w.-]){re.escape(self.files.name)}(?![\w.-])|SKILL_DIR")
        trials = (trial for case in cases for trial in tool_inputs.get(case, ()))
        return sum(any(file.search(call) and folder.search(call) for call in trial) for trial in trials)


@frozen
class _MeasuredPart:
    """One part of the skill, and what the trials without it showed."""

    piece: Piece
    size: int  # in bytes
    comparison: Comparison  # the whole skill against the skill without this part
    tallies: CaseTallies  # of that comparison, in the first round
    assessment: PartAssessment
    counted_tokens: int | None  # what the gateway saw the part add to a request


def ablate(request: CommandRequest, name: str, part_names: Sequence[str] = ()) -> SavedAnswer | DryRun:
    """Test the skill without each of its parts, and save the findings and a patch that cuts unneeded parts.

    If `part_names` is given, only those parts are tested.
    """
    repo, reports = request.repo, ReportFolder(request.reports_folder)
    all_skills = subjects.discover(repo)
    skill = request.select_skill(all_skills, name)
    experiment = planner.plan_against_none(repo, skill, all_skills, request.settings)
    files, cases = experiment.skill_versions[0], experiment.selection.planned_cases
    all_parts, editable_paths = pieces.split_into_parts(files), skill.editable_files(repo, files.tree)
    request_bytes = loaded_parts.measure(files, all_parts, experiment.cases, request.settings)
    chosen = _choose_parts(list(request_bytes), part_names, skill)
    split = _SplitSkill(files, all_parts, chosen, editable_paths, request_bytes)

    # The first round compares the whole skill with each version that has one part cut.
    shorter_arms = [split.arm(frozenset([index])) for index in range(len(split.parts))]
    comparisons = tuple(Comparison(Rule.EFFICACY, NEW, arm.name, arm.name) for arm in shorter_arms)
    experiment = evolve(experiment, arms=(split.arm(WHOLE_SKILL), *shorter_arms), comparisons=comparisons)
    sizes = [files.tree.size - version.tree.size for version in experiment.skill_versions[1:]]

    with open_run_context(request, experiment.arms, needs_judge=experiment.needs_judge) as context:
        rounds = RoundRunner(context, experiment, split.arm, assertions=True)
        if request.settings.dry_run:
            # This allows for confirming each part's finding, and for testing the shorter skill.
            later_pairs = 10 * len(split.parts) + max(10, 2 * experiment.trials) * len(cases)
            return rounds.dry_run(frozenset([0]), WHOLE_SKILL, later_pairs)
        bundle = rounds.run_first_round(reports, "ablate", _PATCH_SUFFIX)
        tallies = [rounds.tallies(bundle, comparison) for comparison in comparisons]
        assessments = ablation.assess_parts(rounds, tallies)
        counted = [loaded_parts.counted_tokens(bundle, comparison) for comparison in comparisons]
        parts = list(map(_MeasuredPart, split.parts, sizes, comparisons, tallies, assessments, counted))
        sensitive_cases = ablation.sensitive_cases(rounds, assessments, cases)
        tool_inputs = _load_tool_inputs(context, experiment.arms[0], bundle)
        reasons = [_reason_to_keep(split, part, bundle, sensitive_cases, tool_inputs) for part in parts]
        must_keep = {index for index, reason in enumerate(reasons) if reason}
        cut, check = ablation.find_safe_cuts(rounds, assessments, sizes, cases, experiment.trials, must_keep)

    tokens_by_arm = {arm: summary.trial_tokens for arm, summary in usage.summarize_arms(bundle).items()}
    results = [
        _part_result(split, part, cases, tool_inputs, tokens_by_arm, reasons[index], is_cut=index in cut)
        for index, part in enumerate(parts)
    ]
    patch = pieces.make_patch(files.tree, split.without(cut), editable_paths)
    document = AblateResult(
        skill=experiment.skill,
        path=experiment.path,
        parts=tuple(results),
        patch=patch.decode(errors="replace") or None,
        shorter=check.tallies.total if check else None,
        could_hide=ablation.max_hidden_net_margin(check.tallies.swapped.total) if check else None,
        inquiry=rounds.summary(*_dangling_references(split, cut)),
    )
    answer = save_answer(request, experiment.key, "ablate", document)
    patch_path = reports.path(experiment.key, _PATCH_SUFFIX)
    if not patch:
        patch_path.unlink(missing_ok=True)  # The patch of an earlier run is no longer recommended.
        return answer
    patch_path.write_bytes(patch)
    return evolve(answer, patch=patch_path)


def _is_file(part: Piece) -> bool:
    """Return whether the part is a whole file, and not a section of the skill's instructions."""
    return part.start is None


def _choose_parts(parts: list[Piece], wanted: Sequence[str], skill: Subject) -> list[Piece]:
    """Return the parts that --part names, or by default all of them.

    For a skill at the repository's root, the default leaves out the files that have nothing to do with it.
    """
    names = [part.text for part in parts]
    unknown = [name for name in wanted if name not in names]
    if parts and unknown:
        raise UserError(
            f"--part {unknown[0]}: {skill.path} has no such part. Its parts are {', '.join(names)}."
        )
    if wanted:
        chosen = [part for part in parts if part.text in wanted]
    else:
        chosen = [part for part in parts if not skill.is_unrelated_file(part.path)]
    if not chosen:
        content = "nothing but its front matter" if skill.document.meta else "no text that the agent reads"
        raise UserError(f"{skill.path} has {content}, so there is nothing to cut.")
    return chosen


def _reason_to_keep(
    split: _SplitSkill,
    part: _MeasuredPart,
    bundle: Bundle,
    sensitive_cases: Sequence[str],
    tool_inputs: _ToolInputs | None,
) -> KeptBecause | None:
    """Return why a part must stay even though its finding would allow cutting it, or None.

    `sensitive_cases` are the cases that were shown to depend on the skill.
    """
    finding, path = part.assessment.finding, part.piece.path
    if not finding.allows_a_cut:
        return None
    is_editable = path in split.editable_paths
    # Seeing no difference justifies a cut only if the trials could have shown one.
    if finding is PartFinding.NO_DIFFERENCE:
        if ablation.judge_could_not_tell(bundle, part.comparison):
            return KeptBecause.JUDGE_BLIND
        if not sensitive_cases:
            return KeptBecause.CASES_INSENSITIVE
        if (
            is_editable
            and _is_file(part.piece)
            and not split.count_opened(tool_inputs or {}, sensitive_cases, path)
        ):
            return KeptBecause.NOT_OPENED
    return None if is_editable else KeptBecause.NOT_OWN


def _part_result(
    split: _SplitSkill,
    part: _MeasuredPart,
    cases: Sequence[str],
    tool_inputs: _ToolInputs | None,
    tokens_by_arm: Mapping[str, float | None],
    reason_to_keep: KeptBecause | None,
    *,
    is_cut: bool,
) -> PartResult:
    """Return the stored record of one part."""
    piece, assessment = part.piece, part.assessment
    entry = split.files.tree.get(piece.path)
    tokens = estimate_tokens(part.size) if entry and is_text(entry.data) else None

    request_bytes = split.request_bytes[piece]
    request_tokens = None if request_bytes is None else part.counted_tokens or estimate_tokens(request_bytes)

    with_part, without_part = tokens_by_arm[NEW], tokens_by_arm[part.comparison.baseline]
    extra_tokens = None if with_part is None or without_part is None else round(with_part - without_part, 1)

    opened = trial_count = None
    if _is_file(piece) and tool_inputs is not None:
        opened = split.count_opened(tool_inputs, cases, piece.path)
        trial_count = sum(len(trials) for trials in tool_inputs.values())

    # If no difference was seen, record how large a real difference could still be.
    could_hide = could_hide_in_a_case = None
    if assessment.finding is PartFinding.NO_DIFFERENCE:
        could_hide = ablation.max_hidden_net_margin(part.tallies.total)
        by_case = [ablation.max_hidden_net_margin(tally) for tally in part.tallies.cases.values()]
        could_hide_in_a_case = max(1.0 if margin is None else margin for margin in by_case)

    if reason_to_keep is None and assessment.finding.allows_a_cut and not is_cut:
        reason_to_keep = KeptBecause.DID_NOT_HOLD
    return PartResult(
        name=piece.text,
        is_file=_is_file(piece),
        finding=assessment.finding,
        tally=part.tallies.total,
        test=assessment.test.as_record if assessment.test else None,
        cases=tuple(assessment.cases),
        tokens=tokens,
        trial_tokens=extra_tokens,
        request_tokens=request_tokens,
        request_tokens_counted=part.counted_tokens is not None,
        opened=opened,
        opened_of=trial_count,
        could_hide=could_hide,
        could_hide_in_a_case=could_hide_in_a_case,
        cut=is_cut,
        kept_because=reason_to_keep,
    )


def _dangling_references(split: _SplitSkill, cut: CutParts) -> list[str]:
    """Return a notice for each file that is cut while the rest of the skill still mentions it."""
    remaining = split.without(cut).entries
    deleted = [split.parts[index].path for index in sorted(cut) if _is_file(split.parts[index])]
    return [
        f"The shorter skill still names {path}, which the patch deletes. Remove that mention too."
        for path in deleted
        if any(path.encode(errors="replace") in entry.data for entry in remaining)
    ]


def _load_tool_inputs(context: RunContext, arm: ArmPlan, bundle: Bundle) -> _ToolInputs | None:
    """Return the tool inputs of the arm's trials, or None if its agent does not report tool calls."""
    agent = context.agent_for(arm)
    if not agent.agent.traits.reports_tool_calls or (agent.access and agent.access.text_only):
        return None
    return {
        case.name: [
            _tool_inputs_of_run(context.store, trial.run)
            for trial in case.trials
            if trial.arm == arm.name and trial.run and not rules.trial_error(trial)
        ]
        for case in bundle.cases
    }


def _tool_inputs_of_run(store: Store, run: Run) -> list[str]:
    events = transcripts.events(store.transcript(run))
    calls = (event for event in events if isinstance(event, transcripts.ToolCall))
    return [json.dumps(call.input, ensure_ascii=False) for call in calls]
