"""The target `description` of `improve`: it edits only the description, and measures when the skill loads."""

import os
from collections.abc import Mapping, Sequence

from attrs import evolve, frozen

from skilltrial import agents
from skilltrial.agents import loading_edits, selection, skill_text
from skilltrial.app.improvement.evidence import TrainingCase, TrainingTrial, evidence_folder, tree_of
from skilltrial.app.improvement.queries import QueryPlan, others_by_similarity, plan_queries
from skilltrial.app.improvement.target import AuthorEdit, LookPlan
from skilltrial.app.planning import loading
from skilltrial.app.planning.triggers import TriggerPlanner
from skilltrial.app.request import CommandRequest
from skilltrial.authoring import description_prompts, descriptions
from skilltrial.authoring.cases.trigger_set import description_of
from skilltrial.authoring.description_prompts import QueryEvidence
from skilltrial.case import SubjectFiles
from skilltrial.checks.copies import CaseIndex
from skilltrial.checks.edits import DraftRejected
from skilltrial.engine.author.jobs import TextJob
from skilltrial.engine.context import choose_agents
from skilltrial.engine.plan import ArmPlan, Experiment
from skilltrial.errors import UserError
from skilltrial.settings import Settings
from skilltrial.sources.subjects import Subject
from skilltrial.text import estimate_tokens, is_utf8_text
from skilltrial.tree import Tree
from skilltrial_core.analysis.questions.improvement import queries as query_results
from skilltrial_core.analysis.questions.improvement.source import PairResult, TrialResult
from skilltrial_core.records.bundle import NEW, Bundle, Comparison
from skilltrial_core.records.improvement import (
    DraftFate,
    DraftResult,
    ImproveQuery,
    ImproveResult,
    ImproveTarget,
)
from skilltrial_core.text import name_queries

_NOT_SHOWN = "(its description is not shown, because it quotes a test)"


@frozen
class DescriptionTarget:
    """The `Target` for a skill's description. Its cases are queries, with all other skills installed."""

    plan: QueryPlan
    other_skills: Mapping[str, str]  # their descriptions as the author sees them, the most similar first
    kind: ImproveTarget = ImproveTarget.DESCRIPTION

    @classmethod
    def create(
        cls, request: CommandRequest, subject: Subject, all_subjects: Sequence[Subject]
    ) -> "DescriptionTarget":
        """Load the queries, and return the target. Raise `UserError` if no description could be measured."""
        planner = TriggerPlanner(request.repo, subject, all_subjects, request.settings, collection=True)
        own_queries = planner.load_queries(loading.MAX_TURNS)
        files = subject.load_files(request.repo)
        _require_agent_can_load(subject, files, request.settings)
        _require_editable(subject, files)
        plan = plan_queries(planner, own_queries)
        for warning in (*subject.warnings, *plan.warnings):
            request.reporter.warn(f"{subject.name}: {warning}")
        return cls(plan, _describe_others(others_by_similarity(planner), plan.experiment))

    @property
    def experiment(self) -> Experiment:
        """Return the experiment with every query, including those that are only protected."""
        return self.plan.experiment

    @property
    def protected(self) -> Mapping[str, str]:
        """Return the queries that should not load the skill, and the prompts of its cases."""
        trigger_set = self.experiment.selection.planned_cases
        return {
            name: _describe_loss(query)
            for name, query in self.plan.queries.items()
            if not query.should_load or name not in trigger_set
        }

    def look_plans(self) -> list[LookPlan]:
        """Plan the first look, which runs the trigger set on the arm `new`."""
        return [LookPlan((self.experiment.arm(NEW),), (), self.experiment.selection.planned_cases)]

    def trial_results(self, bundle: Bundle, arm: str) -> Mapping[str, Sequence[TrialResult]]:
        """Return whether the agent made the wrong choice in each trial of the arm."""
        return query_results.trial_results(bundle, arm, self.plan.queries)

    def pair_results(self, bundle: Bundle, comparison: Comparison) -> Mapping[str, Sequence[PairResult]]:
        """Return the pairs of the comparison, decided by whether the skill loaded."""
        return query_results.pair_results(bundle, comparison, self.plan.queries)

    def notices(self, look: Mapping[str, Sequence[TrialResult]]) -> list[str]:
        """Return the warnings about the queries on which no draft was checked."""
        return list(self.plan.warnings)

    def complete_result(self, result: ImproveResult, final: SubjectFiles | None) -> ImproveResult:
        """Add the text of each query, and the tokens that the final draft adds to every request."""
        result = evolve(result, queries=tuple(self.plan.queries.values()))
        if final is None:
            return result
        current = self.experiment.skill_versions[0]
        before, after = (
            estimate_tokens(len(descriptions.read(files).encode())) for files in (current, final)
        )
        return evolve(result, description_token_change=after - before)

    def instructions(self, number: int) -> str:
        """Return the instructions for an author with tools."""
        main_file = self.experiment.skill_versions[0].main_file
        return description_prompts.instructions(
            name=self.experiment.skill, main_file=main_file, number=number
        )

    def evidence(self, cases: Sequence[TrainingCase], earlier: Sequence[DraftResult]) -> Tree:
        """Return the files of $EVIDENCE, with the right choice for each query and the other skills."""
        cases = [
            evolve(
                case, trials=tuple(evolve(trial, problem=_describe_choice(trial)) for trial in case.trials)
            )
            for case in cases
        ]
        files = description_prompts.evidence_files(self._summarize(cases), self.other_skills)
        return evidence_folder(cases, earlier) | tree_of(files)

    def text_job(
        self, parent: SubjectFiles, cases: Sequence[TrainingCase], earlier: Sequence[DraftResult], number: int
    ) -> TextJob:
        """Return the job that asks for a new description. It shows a few queries that went wrong."""
        prompt = description_prompts.text_prompt(
            description=descriptions.read(parent) or "(none)",
            body=skill_text.read(parent).body,
            queries=self._summarize(cases),
            other_skills=self.other_skills,
            tried=_descriptions_without_gain(earlier),
            number=number,
        )
        return TextJob(
            name="",
            system=description_prompts.TEXT_SYSTEM,
            prompt=prompt,
            opening=description_prompts.TEXT_OPENING,
            max_tokens=description_prompts.TEXT_MAX_TOKENS,
        )

    def text_retry_job(
        self, first: TextJob, reply: str, copied_lines: Sequence[str], cases: Sequence[TrainingCase]
    ) -> TextJob:
        """Return the job that asks for the same description in other words."""
        return evolve(first, prompt=description_prompts.text_retry_prompt(reply))

    def edit_from_reply(self, parent: SubjectFiles, reply: str) -> AuthorEdit:
        """Replace the description with the reply's. A reply without a usable one changes nothing."""
        reason, description = description_prompts.parse_reply(reply)
        edited = descriptions.replace(parent, description) if description else None
        return AuthorEdit(edited or parent, reason)

    def restrict(self, draft: SubjectFiles) -> SubjectFiles:
        """Return the current version with the draft's description, and without any other edit."""
        current, description = self.experiment.skill_versions[0], descriptions.read(draft)
        if description == descriptions.read(current):
            return current
        if not description:
            raise DraftRejected("its description is missing, or is not a text")
        if len(description) > descriptions.MAX_CHARACTERS:
            raise DraftRejected(f"its description has more than {descriptions.MAX_CHARACTERS:,} characters")
        edited = descriptions.replace(current, description)
        if edited is None:
            raise DraftRejected("its description cannot be written as valid front matter")
        return edited

    def _summarize(self, cases: Sequence[TrainingCase]) -> list[QueryEvidence]:
        """Return each training query with its number of wrong choices."""
        return [
            QueryEvidence(
                case.name,
                case.prompt,
                self.plan.queries[case.name].should_load,
                failed=sum(trial.failed for trial in case.trials),
                trials=len(case.trials),
            )
            for case in cases
        ]


def _require_agent_can_load(subject: Subject, files: SubjectFiles, settings: Settings) -> None:
    """Raise `UserError` if the agent would not load the skill by itself, whatever its description says."""
    for choice in choose_agents([ArmPlan(NEW, files)], settings, needs_judge=False).values():
        selection.require_auto_invocation(choice, "a description cannot be improved")
    agent_name = selection.agent_name(settings, os.environ)
    for part in loading_edits.hiding_parts(files):
        if part in agents.traits(agent_name).skill_parts:
            raise UserError(
                f"{subject.path}: `{part}` tells the {agent_name} agent not to load this skill by itself, so "
                "its description has no effect. Remove that setting, or use `--target body`."
            )


def _require_editable(subject: Subject, files: SubjectFiles) -> None:
    """Raise `UserError` unless the description can be replaced without changing anything else."""
    if not (files.main_entry and is_utf8_text(files.main_entry.data)):
        raise UserError(f"{subject.source_file}: the file is not UTF-8 text; save it as UTF-8")
    if descriptions.replace(files, "Another description.") is None:
        raise UserError(
            f"{subject.source_file}: the description cannot be replaced. Start the file with valid YAML "
            "front matter between two `---` lines, with each field on a line of its own."
        )


def _describe_others(others: Sequence[Subject], experiment: Experiment) -> dict[str, str]:
    """Return the other skills' descriptions by name.

    A description that quotes any query is withheld, because that query may be held out.
    """
    trigger_set = [case for case in experiment.cases if case.name in experiment.selection.planned_cases]
    index = CaseIndex(trigger_set)
    texts = {other.install_name: description_of(other) for other in others}
    return {
        name: _NOT_SHOWN if any(match.is_distinctive for match in index.find([text])) else text
        for name, text in texts.items()
    }


def _describe_loss(query: ImproveQuery) -> str:
    """Say why a draft that loses a protected query is rejected. The author reads this in later rounds."""
    if query.other_skill:
        return f"It takes a query from the skill `{query.other_skill}`."
    if query.should_load:
        return "It loads the skill less often for the prompt of one of its cases."
    return f"It loads the skill for {name_queries([query.text])}, which should not load it."


def _describe_choice(trial: TrainingTrial) -> str:
    """Say which skill the agent loaded first in a trial."""
    if trial.first_loaded:
        return f"The first skill that the agent loaded was `{trial.first_loaded}`."
    return "The agent loaded no skill."


def _descriptions_without_gain(earlier: Sequence[DraftResult]) -> list[str]:
    """Return the descriptions of the earlier drafts that were tried and did not help."""
    no_gain = DraftFate.DROPPED, DraftFate.NO_GAIN, DraftFate.REJECTED
    added = (
        line.removeprefix("+description:").strip()
        for draft in earlier
        if draft.fate in no_gain and draft.tally
        for line in draft.diff.splitlines()
        if line.startswith("+description:")
    )
    return list(dict.fromkeys(added))
