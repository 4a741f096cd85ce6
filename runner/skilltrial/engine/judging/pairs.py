"""Gets the judgement of a pair, from the store or by asking the judge.

Before a judge sees a real pair, it is screened: it judges a few test pairs whose correct answers are known.
"""

import hashlib
import threading
from collections.abc import Callable, Container
from functools import cache

from attrs import astuple, evolve, frozen

from skilltrial.case import Case
from skilltrial.engine import redaction
from skilltrial.engine.judging import viewer, views
from skilltrial.engine.plan import ArmPlan, Experiment
from skilltrial.engine.store import Store
from skilltrial.engine.trial.changes import expand_diffs, printable_path
from skilltrial.judge import known_pairs
from skilltrial.judge.known_pairs import ScreeningScore
from skilltrial.judge.protocol import FileEvidence, Judge, JudgeRequest, JudgeResult
from skilltrial.masking import SecretMask
from skilltrial.masking.records import mask_record
from skilltrial.reporter import Warn
from skilltrial.settings import Settings
from skilltrial.tree import Tree, digest_of
from skilltrial_core import rules
from skilltrial_core.records.bundle import (
    Comparison,
    FileView,
    JudgeChoice,
    Judgement,
    Run,
    Trial,
    total_usage,
)

_CALLS_NOT_RECORDED = "a command agent's tool calls are not recorded, and the rubric may depend on them"


@frozen(kw_only=True)
class JudgeTask:
    """One pair that the judge has to decide."""

    experiment: Experiment
    case: Case
    comparison: Comparison
    number: int
    subject: Run
    baseline: Run
    subject_views: tuple[FileView, ...]
    baseline_views: tuple[FileView, ...]

    @classmethod
    def for_pair(
        cls, experiment: Experiment, case: Case, comparison: Comparison, subject: Trial, baseline: Trial
    ) -> "JudgeTask | None":
        """Return the task of judging two trials, or None if the pair is decided without the judge."""
        if not (case.grading.rubric and subject.run and baseline.run):
            return None
        if not rules.needs_judge(subject, baseline, has_rubric=True):
            return None
        return cls(
            experiment=experiment,
            case=case,
            comparison=comparison,
            number=subject.number,
            subject=subject.run,
            baseline=baseline.run,
            subject_views=subject.views,
            baseline_views=baseline.views,
        )


class PairJudge:
    """Judges pairs and stores the results. `execute` may be called from several threads at once."""

    def __init__(
        self,
        *,
        judge: Judge,
        model_identity: object,
        store: Store,
        settings: Settings,
        warn: Warn,
        reports_tool_calls: Callable[[ArmPlan], bool],
    ) -> None:
        self.judge = judge
        self._model_identity = model_identity
        self._store = store
        self._settings = settings
        self._warn_once = cache(warn)
        self._reports_tool_calls = reports_tool_calls
        self._score: ScreeningScore | None = None
        self._screening_lock = threading.Lock()
        self._judged_runs: set[tuple[str, str]] = set()  # the ids of the pairs that this command has judged

    def load_cached(self, task: JudgeTask) -> Judgement | None:
        """Return the pair's stored judgement by this judge and rubric, or None.

        --fresh ignores the judgements of earlier commands.
        """
        if self._settings.fresh and (task.subject.id, task.baseline.id) not in self._judged_runs:
            return None
        result, earlier_results = self._store.judgements(task.subject, task.baseline, self._key(task))
        return _to_judgement(task, result, earlier_results, reused=True) if result else None

    def execute(self, task: JudgeTask) -> Judgement:
        """Ask the judge about a pair. The judgement is an error if the judge could not be trusted with it.

        The first call also screens the judge, and its judgement includes the cost of that.
        """
        score, screening_results = self._screen()
        if score is None:
            judgement = _to_judgement(task, JudgeResult(error=screening_results[-1].error))
        elif score.misleads:
            warning = self._screening_warning(score)
            judgement = _to_judgement(task, JudgeResult(error=warning, doubt=warning))
        else:
            judgement = self._ask_judge(task, self._screening_warning(score))
        if not screening_results:
            return judgement
        usages = [judgement.usage, *(result.usage for result in screening_results)]
        return evolve(judgement, usage=total_usage(usages))

    def _key(self, task: JudgeTask) -> str:
        """Return the digest of everything besides the two runs that could change the pair's judgement."""
        grading = task.case.grading
        parts: list[object] = [self.judge.identity, self._model_identity, grading.rubric, grading.expected]
        if views.paths_to_view(task.case, task.subject) or views.paths_to_view(task.case, task.baseline):
            # A pair that was judged while a file could not be opened is judged again once it can be.
            unopened = [views.unopened_paths(task.subject_views), views.unopened_paths(task.baseline_views)]
            parts += [viewer.identity(), unopened]
        return digest_of(*parts)

    def _screen(self) -> tuple[ScreeningScore | None, list[JudgeResult]]:
        """Return the judge's score on the test pairs, and the judge's results that this call paid for.

        The score comes from the store if possible. It is None if a call to the judge failed, and the last
        result then holds the error.
        """
        with self._screening_lock:
            if self._score:
                return self._score, []
            test_pairs = [astuple(pair) for pair in known_pairs.PAIRS]
            key = digest_of(self.judge.identity, self._model_identity, test_pairs)
            score = self._store.judge_score(key)
            results = []
            # --fresh gives a judge that failed before another chance.
            if score is None or (self._settings.fresh and not score.passed):
                for pair in known_pairs.PAIRS:
                    results.append(known_pairs.judge_pair(self.judge, pair))
                    if results[-1].error:
                        return None, results
                score = known_pairs.score_votes([result.votes for result in results])
                self._store.add_judge_score(key, score)
            if warning := self._screening_warning(score):
                self._warn_once(warning)
            self._score = score
            return score, results

    def _screening_warning(self, score: ScreeningScore) -> str | None:
        """Return the warning for a judge that failed its screening, or None if it passed."""
        if score.passed:
            return None
        consequence = (
            "it was not used" if score.misleads else "its ties do not show that two results are equal"
        )
        return (
            f"The judge, {self.judge.model}, got {score.right} of {score.pairs} pairs with known answers "
            f"right, so {consequence}. Choose a stronger one with --judge-model."
        )

    def _ask_judge(self, task: JudgeTask, screening_warning: str | None) -> Judgement:
        """Have the judge compare the two runs, and store its result unless that is an error."""
        request = self._build_request(task)
        result = evolve(self.judge.compare(request), doubt=screening_warning)
        has_pictures = any(view.pictures for view in (*task.subject_views, *task.baseline_views))
        if has_pictures and not self.judge.accepts_pictures:
            self._warn_once(
                f"The judge, {self.judge.model}, takes no pictures, so it saw only the documents' text. "
                "To judge how they look, set --judge-model to a model that accepts images."
            )
        # A tie has no rubric flags if the judge answered "unknown", or is too small to be asked for them.
        is_undecided = any(vote.choice is JudgeChoice.TIE and not vote.first_held for vote in result.votes)
        if is_undecided and not request.calls_recorded:
            result = evolve(result, unseen=(*result.unseen, _CALLS_NOT_RECORDED))

        key = self._key(task)
        if result.error is None:
            self._store.add_judgement(task.subject, task.baseline, key, result)
            self._judged_runs.add((task.subject.id, task.baseline.id))
        _, earlier_results = self._store.judgements(task.subject, task.baseline, key)
        return _to_judgement(task, result, earlier_results)

    def _build_request(self, task: JudgeTask) -> JudgeRequest:
        """Return the judge's input, with secrets masked.

        It has the full transcripts and longer diffs from the store, for which a bundle has no room.
        """
        case, skills = task.case, task.experiment.skill_versions
        mask = redaction.mask_for_tasks(self._settings, [case.task], skills)
        subject_files, baseline_files = self._written_files(task.subject), self._written_files(task.baseline)
        subject_digests, baseline_digests = _file_digests(subject_files), _file_digests(baseline_files)
        shared = {path for path, digest in subject_digests.items() if baseline_digests.get(path) == digest}
        arms = [task.experiment.arm(task.comparison.subject), task.experiment.arm(task.comparison.baseline)]

        request = JudgeRequest(
            case.task.prompt,
            case.grading.rubric,
            case.grading.expected,
            task.subject,
            task.baseline,
            hidden=(),
            file_evidence=(
                FileEvidence(task.subject_views, subject_digests),
                FileEvidence(task.baseline_views, baseline_digests),
            ),
            calls_recorded=all(map(self._reports_tool_calls, arms)),
        )
        subject_fixture, baseline_fixture = (arm.task(case).fixture for arm in arms)
        asked = request.asked
        request = evolve(
            request,
            subject=self._expand_run(task.subject, subject_files, subject_fixture, asked, shared, mask),
            baseline=self._expand_run(task.baseline, baseline_files, baseline_fixture, asked, shared, mask),
        )
        # The skills are added after masking. The judge is not shown them: they say what to hide from it.
        return evolve(mask_record(request, mask), hidden=skills)

    def _written_files(self, run: Run) -> Tree:
        """Return the stored files that a run's agent wrote, or an empty tree if there are none."""
        files = self._store.written_files(run) if run.changes else None
        return files or Tree()

    def _expand_run(
        self, run: Run, written: Tree, fixture: Tree, prompt: str, shared: Container[str], mask: SecretMask
    ) -> Run:
        """Return the run with its full transcript and longer diffs. `expand_diffs` explains the arguments."""
        run = evolve(run, transcript=self._store.transcript(run))
        if not run.changes:
            return run
        written_paths = {entry.path for entry in written.entries}
        initial = self._store.initial_files(run, fixture)
        # The stored files are masked, so the originals are masked too. Otherwise a diff would show secrets.
        originals = mask.tree(initial.where(lambda entry: entry.path in written_paths))
        return evolve(run, changes=expand_diffs(run.changes, originals, written, prompt, shared))


def _file_digests(files: Tree) -> dict[str, str]:
    """Return the SHA-256 of each file, by path."""
    return {printable_path(entry.path): hashlib.sha256(entry.data).hexdigest() for entry in files.entries}


def _to_judgement(
    task: JudgeTask,
    result: JudgeResult,
    earlier_results: tuple[JudgeResult, ...] = (),
    *,
    reused: bool = False,
) -> Judgement:
    """Return the bundle's record of a judge's result. `earlier_results` came from other rubrics or judges."""
    return Judgement(
        comparison=task.comparison.name,
        number=task.number,
        votes=result.votes,
        error=result.error,
        usage=result.usage,
        reused=reused,
        earlier_votes=tuple(earlier.votes for earlier in earlier_results),
        unseen=result.unseen,
        doubt=result.doubt,
    )
