"""The interface that says what `improve` edits and what it measures."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from skilltrial.app.improvement.evidence import TrainingCase
from skilltrial.case import SubjectFiles
from skilltrial.engine.author.jobs import TextJob
from skilltrial.engine.plan import ArmPlan, Experiment
from skilltrial.tree import Tree
from skilltrial_core.analysis.questions.improvement.source import PairResult, TrialResult
from skilltrial_core.records.bundle import Bundle, Comparison
from skilltrial_core.records.improvement import DraftResult, ImproveResult, ImproveTarget


class LookPlan(NamedTuple):
    """The plan for a part of the first look: some cases, and the arms that run in them."""

    arms: tuple[ArmPlan, ...]
    comparisons: tuple[Comparison, ...]
    cases: tuple[str, ...]


class AuthorEdit(NamedTuple):
    """A version that an author wrote, and the author's reason for it."""

    files: SubjectFiles
    reason: str


class Target(Protocol):
    """One part of a subject that `improve` can edit, with the cases that measure it."""

    # What is measured

    @property
    def kind(self) -> ImproveTarget:
        """Return the value of --target."""

    @property
    def experiment(self) -> Experiment:
        """Return an experiment with all the cases. Its arm `new` is the current version.

        A draft's arm is a copy of that arm with other files. Only its planned cases are split into training
        cases and held-out cases.
        """

    @property
    def protected(self) -> Mapping[str, str]:
        """Return the cases in which a draft must not do worse, each with the reason for rejecting a draft."""

    def look_plans(self) -> list[LookPlan]:
        """Return the plans that together run the current version in every case."""

    def trial_results(self, bundle: Bundle, arm: str) -> Mapping[str, Sequence[TrialResult]]:
        """Return the results of one arm's trials, by case."""

    def pair_results(self, bundle: Bundle, comparison: Comparison) -> Mapping[str, Sequence[PairResult]]:
        """Return the results of one comparison's pairs, by case."""

    def notices(self, look: Mapping[str, Sequence[TrialResult]]) -> list[str]:
        """Return what the user should know about the trials of the first look, besides their failures."""

    def complete_result(self, result: ImproveResult, final: SubjectFiles | None) -> ImproveResult:
        """Return the result with the fields that only this target has. `final` is the final draft, if any."""

    # What is edited

    def instructions(self, number: int) -> str:
        """Return the instructions for an author with tools that writes the draft with this number."""

    def evidence(self, cases: Sequence[TrainingCase], earlier: Sequence[DraftResult]) -> Tree:
        """Return the files of $EVIDENCE, for an author with tools."""

    def text_job(
        self, parent: SubjectFiles, cases: Sequence[TrainingCase], earlier: Sequence[DraftResult], number: int
    ) -> TextJob:
        """Return the job for an author without tools. The caller sets its name and its attempt."""

    def text_retry_job(
        self, first: TextJob, reply: str, copied_lines: Sequence[str], cases: Sequence[TrainingCase]
    ) -> TextJob:
        """Return the job that asks an author without tools to rewrite its reply without `copied_lines`."""

    def edit_from_reply(self, parent: SubjectFiles, reply: str) -> AuthorEdit:
        """Return the version that results from the edit in the reply of an author without tools."""

    def restrict(self, draft: SubjectFiles) -> SubjectFiles:
        """Return the draft, with every edit undone that this target does not allow.

        Raise `DraftRejected` if the draft makes an edit that this target's trials cannot measure.
        """
