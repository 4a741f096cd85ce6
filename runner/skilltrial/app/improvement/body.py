"""The default target of `improve`: it edits the text and the scripts, and measures them on the cases."""

from collections.abc import Mapping, Sequence

from attrs import evolve, frozen

from skilltrial.app.improvement.evidence import TrainingCase, evidence_folder
from skilltrial.app.improvement.target import AuthorEdit, LookPlan
from skilltrial.app.planning import part_edits, planner
from skilltrial.app.request import CommandRequest
from skilltrial.authoring import edit_prompts, text_edits
from skilltrial.case import SubjectFiles
from skilltrial.checks import edits
from skilltrial.engine.author.jobs import TextJob
from skilltrial.engine.plan import Experiment
from skilltrial.settings import Settings
from skilltrial.sources.parsing import frontmatter
from skilltrial.sources.subjects import Subject
from skilltrial.tree import Tree
from skilltrial_core.analysis import auto_invocation
from skilltrial_core.analysis.questions.improvement import records
from skilltrial_core.analysis.questions.improvement.source import PairResult, TrialResult
from skilltrial_core.records.bundle import (
    EFFICACY,
    NEW,
    NONE,
    PREVIOUS,
    REGRESSION,
    Bundle,
    Comparison,
    Invocation,
)
from skilltrial_core.records.improvement import DraftFate, DraftResult, ImproveResult, ImproveTarget
from skilltrial_core.records.loading import LoadCount


@frozen
class BodyTarget:
    """The `Target` for everything in a subject but its front matter."""

    experiment: Experiment
    settings: Settings
    kind: ImproveTarget = ImproveTarget.BODY

    @classmethod
    def create(
        cls, request: CommandRequest, subject: Subject, all_subjects: Sequence[Subject]
    ) -> "BodyTarget":
        """Load the subject's cases, and return the target."""
        experiment = planner.plan_against_none(request.repo, subject, all_subjects, request.settings)
        return cls(experiment, request.settings)

    @property
    def _current(self) -> SubjectFiles:
        return self.experiment.skill_versions[0]

    @property
    def protected(self) -> Mapping[str, str]:
        """Return no protected cases, because the regression gate already tests every case."""
        return {}

    def look_plans(self) -> list[LookPlan]:
        """Plan the first look: `new` and `none` in the cases with a rubric, and only `new` in the others.

        Only the judge can report an unmet rubric item, and it needs a pair of trials. `run` uses the same
        pairs, so its stored trials are reused.
        """
        new, none = self.experiment.arm(NEW), self.experiment.arm(NONE)
        judged = tuple(case.name for case in self.experiment.cases if case.grading.rubric)
        others = tuple(case.name for case in self.experiment.cases if not case.grading.rubric)
        plans = LookPlan((new, none), (EFFICACY,), judged), LookPlan((new,), (), others)
        return [plan for plan in plans if plan.cases]

    def trial_results(self, bundle: Bundle, arm: str) -> Mapping[str, Sequence[TrialResult]]:
        """Return whether each trial of the arm failed a check or missed a rubric item."""
        return records.trial_results(bundle, arm)

    def pair_results(self, bundle: Bundle, comparison: Comparison) -> Mapping[str, Sequence[PairResult]]:
        """Return the pairs of the comparison, decided as in `run`."""
        return records.pair_results(bundle, comparison)

    def notices(self, look: Mapping[str, Sequence[TrialResult]]) -> list[str]:
        """Suggest work on the description if the agent was free to load the skill, and seldom did."""
        runs = [trial.record.run for trials in look.values() for trial in trials if trial.record]
        loaded = [run.evidence.reached for run in runs if run and run.evidence]
        count = LoadCount(loaded=sum(loaded), trials=len(loaded))
        if (
            self.experiment.invocation is not Invocation.AUTO
            or not loaded
            or auto_invocation.usually_loads(count)
        ):
            return []
        return [
            f"The agent loaded the skill in only {auto_invocation.describe_count(count)}, and an edit of its "
            "text helps only in those. Try `--target description` first."
        ]

    def complete_result(self, result: ImproveResult, final: SubjectFiles | None) -> ImproveResult:
        """Return the result as it is, because this target has no fields of its own."""
        return result

    def instructions(self, number: int) -> str:
        """Return the instructions for an author with tools."""
        return edit_prompts.instructions(
            noun=self._current.kind.noun,
            name=self.experiment.skill,
            main_file=self._current.main_file,
            number=number,
            max_lines=edits.MAX_LINES,
        )

    def evidence(self, cases: Sequence[TrainingCase], earlier: Sequence[DraftResult]) -> Tree:
        """Return the training cases with their trials, and the earlier drafts."""
        return evidence_folder(cases, earlier)

    def text_job(
        self, parent: SubjectFiles, cases: Sequence[TrainingCase], earlier: Sequence[DraftResult], number: int
    ) -> TextJob:
        """Return the job that asks for one edit. Its prompt shows a failed trial from a few of the cases."""
        failures = [
            text_edits.Failure(case.prompt, trial.answer, trial.problem)
            for case in cases
            for trial in [trial for trial in case.trials if trial.failed][:1]
        ]
        no_gain = DraftFate.DROPPED, DraftFate.NO_GAIN
        tried = [draft.reason for draft in earlier if draft.fate in no_gain and draft.reason]
        body = _split_main_file(parent)[1].decode()
        return TextJob(
            name="",
            system=text_edits.SYSTEM,
            prompt=text_edits.prompt(body, failures, list(dict.fromkeys(tried)), number),
            opening=text_edits.OPENING,
            max_tokens=text_edits.MAX_TOKENS,
            may_be_cut=True,
        )

    def text_retry_job(
        self, first: TextJob, reply: str, copied_lines: Sequence[str], cases: Sequence[TrainingCase]
    ) -> TextJob:
        """Return the job that asks for the same edit again, without the lines that copy a case."""
        prompt = text_edits.retry_prompt(reply, copied_lines, [case.prompt for case in cases])
        return evolve(first, prompt=prompt.text, opening=prompt.opening)

    def edit_from_reply(self, parent: SubjectFiles, reply: str) -> AuthorEdit:
        """Apply the edit in a reply to the body of the main file. The file keeps its line endings."""
        front_matter, body = (part.decode() for part in _split_main_file(parent))
        old_body = body.replace("\r\n", "\n")
        reason, new_body = text_edits.apply_reply(old_body, reply)
        if new_body == old_body:
            return AuthorEdit(parent, reason)
        if "\r\n" in front_matter + body:
            new_body = new_body.replace("\n", "\r\n")
        return AuthorEdit(_with_main_file(parent, (front_matter + new_body).encode(errors="replace")), reason)

    def restrict(self, draft: SubjectFiles) -> SubjectFiles:
        """Restore the front matter, and reject any other edit that has no effect in a trial.

        The front matter decides whether a skill loads, which a trial of a case does not measure.
        """
        draft = _with_main_file(draft, _split_main_file(self._current)[0] + _split_main_file(draft)[1])
        new = self.experiment.arm(NEW)
        arms = evolve(new, skill=draft), evolve(new, name=PREVIOUS)
        experiment = evolve(self.experiment, arms=arms, comparisons=(REGRESSION,), edits=())
        for edit in part_edits.add_part_edits(experiment, self.settings, tests_loading=False).edits:
            if edit.reason:
                raise edits.DraftRejected(f"it edits `{edit.part}`, which these trials cannot measure")
        return draft


def _split_main_file(files: SubjectFiles) -> tuple[bytes, bytes]:
    """Return the bytes of the main file's front matter, with its two `---` lines, and those of its body."""
    assert files.main_entry
    data = files.main_entry.data
    body_start = frontmatter.split(data.decode()).body_line - 1
    lines = data.splitlines(keepends=True)
    return b"".join(lines[:body_start]), b"".join(lines[body_start:])


def _with_main_file(files: SubjectFiles, data: bytes) -> SubjectFiles:
    assert files.main_entry
    return evolve(files, tree=files.tree | Tree([evolve(files.main_entry, data=data)]))
