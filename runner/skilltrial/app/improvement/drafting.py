"""Ask the author for the drafts of a round, check them, and send back those that copy a case."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from attrs import evolve, frozen

from skilltrial.app.improvement.evidence import EvidenceFilter
from skilltrial.app.improvement.target import AuthorEdit, Target
from skilltrial.app.improvement.trials import TrialRounds
from skilltrial.authoring import edit_prompts
from skilltrial.case import SubjectFiles
from skilltrial.checks import edits
from skilltrial.checks.copies import CaseIndex, Source
from skilltrial.checks.edits import DraftChecker, DraftRejected
from skilltrial.engine import redaction
from skilltrial.engine.author.jobs import AuthorJob, AuthorResult, Job, TextJob
from skilltrial.engine.author.runner import Author
from skilltrial.engine.context import RunContext
from skilltrial.sources.subjects import versions
from skilltrial.text import is_text, one_line
from skilltrial_core.analysis.questions.improvement.source import CURRENT, Draft
from skilltrial_core.analysis.questions.improvement.split import Split
from skilltrial_core.records.bundle import Ending
from skilltrial_core.records.improvement import CopiedLine, DraftResult
from skilltrial_core.render.improvement_text import version_name
from skilltrial_core.text import capitalize, shorten

_MAX_REASON_CHARS = 600
_MAX_LINE_CHARS = 300
_MAX_COPIES_LISTED = 20


@frozen
class _Copy:
    """A line that a draft adds, and the parts of cases that it copies."""

    file: str
    line: int  # counts from 1
    text: str
    sources: frozenset[Source]

    def __str__(self) -> str:
        parts = " and ".join(f"the {part} of {case}" for case, part in sorted(self.sources))
        return f"{self.file}:{self.line} copies {parts}: {self.text}"


@frozen
class _Attempt:
    """The result of one job of the author. `files` is None if the job gave no draft that can be tested."""

    draft: Draft
    files: SubjectFiles | None = None
    reply: str = ""


class DraftWriter:
    """Gets the drafts of one search from the author. A valid draft is added to `trials.versions`."""

    def __init__(
        self,
        context: RunContext,
        author: Author,
        target: Target,
        checker: DraftChecker,
        trials: TrialRounds,
        split: Split,
    ) -> None:
        self.results: list[AuthorResult] = []  # of all jobs so far
        self._reporter = context.reporter
        self._author = author
        self._target = target
        self._checker = checker
        self._trials = trials
        self._training = set(split.training)
        self._current = trials.versions[CURRENT]
        experiment = target.experiment
        own_files = [entry.data for entry in self._current.tree.entries if is_text(entry.data)]
        self._index = CaseIndex(experiment.cases, [data.decode(errors="replace") for data in own_files])
        mask = redaction.mask_for_cases(context.settings, experiment, *experiment.cases)
        self._filter = EvidenceFilter(experiment.cases, split, self._index, mask)
        self._withheld = self._filter.withheld_files(self._current)

    def write(
        self, parent: int, numbers: Sequence[int], earlier: Sequence[DraftResult], keep_usd: float
    ) -> list[Draft]:
        """Return a checked draft for each number. The author stops when `keep_usd` of the budget is left."""
        files = self._trials.versions[parent]
        jobs = self._first_jobs(parent, numbers, earlier)
        attempts = self._run(jobs, files, keep_usd)

        second_jobs = {}
        for number, attempt in attempts.items():
            if attempt.files and (copies := self._training_copies(files, attempt.files)):
                self._reporter.say(f"Draft {number} copies from the cases, so it goes back to the author.")
                second_jobs[number] = self._second_job(jobs[number], attempt, copies)
        for number, attempt in self._run(second_jobs, files, keep_usd).items():
            # If the second attempt failed, the first is kept, and the result names its copied lines.
            if attempt.files:
                reason = attempt.draft.reason or attempts[number].draft.reason
                attempts[number] = evolve(attempt, draft=evolve(attempt.draft, reason=reason))
        return [self._register(attempt) for attempt in attempts.values()]

    def _first_jobs(
        self, parent: int, numbers: Sequence[int], earlier: Sequence[DraftResult]
    ) -> dict[int, Job]:
        """Return the job for each draft number."""
        files = self._trials.versions[parent]
        cases = self._filter.cases(self._trials.observations(parent))
        if not self._author.uses_tools:
            jobs = {number: self._target.text_job(files, cases, earlier, number) for number in numbers}
            return {n: evolve(job, name=f"draft {n}", attempt=f"draft {n}") for n, job in jobs.items()}
        evidence = self._target.evidence(cases, earlier)
        # The author runs in the default image, because a case's image may hold files of the held-out cases.
        return {
            number: AuthorJob(
                name=f"draft {number}",
                instructions=self._target.instructions(number),
                workspace=files.tree.where(lambda entry: not self._withheld.get(entry.path)),
                folders={"EVIDENCE": evidence},
                variables={"DRAFT": str(number)},
                hidden_skills=(files.name,),
            )
            for number in numbers
        }

    def _second_job(self, first: Job, attempt: _Attempt, copies: Sequence[_Copy]) -> Job:
        """Return the job that asks the author to remove the copies from its draft."""
        assert attempt.files
        name = f"{first.name}, without its copies"
        if isinstance(first, TextJob):
            lines, cases = [copy.text for copy in copies], self._filter.cases({})
            return evolve(self._target.text_retry_job(first, attempt.reply, lines, cases), name=name)
        return evolve(
            first,
            name=name,
            instructions=first.instructions + edit_prompts.retry_note(list(map(str, copies))),
            workspace=attempt.files.tree.where(lambda entry: not self._withheld.get(entry.path)),
        )

    def _run(self, jobs: Mapping[int, Job], parent: SubjectFiles, keep_usd: float) -> dict[int, _Attempt]:
        """Run the jobs, and check what each one wrote."""
        results, stopped = self._author.run(list(jobs.values()), keep_usd=keep_usd)
        self.results += filter(None, results)
        return {
            number: self._check(number, parent, result)
            if result
            else _Attempt(Draft(number=number, error=_sentence(f"the author was stopped: {stopped}")))
            for number, result in zip(jobs, results, strict=True)
        }

    def _check(self, number: int, parent: SubjectFiles, result: AuthorResult) -> _Attempt:
        """Turn the result of a job into a draft, which may be rejected."""
        edit = self._read_edit(parent, result)
        if edit is None:
            return _Attempt(Draft(number=number, error=_sentence(result.problem or "")))
        draft = Draft(number=number, reason=shorten(one_line(edit.reason), _MAX_REASON_CHARS))
        try:
            if result.rejected:
                raise DraftRejected(f"its file {result.rejected[0]}")
            checked = self._checker.check(parent, edit.files)
            files = self._target.restrict(checked)
            if checked == parent:
                raise DraftRejected("it changes nothing")
            if files == parent:
                raise DraftRejected(f"it changes nothing that `--target {self._target.kind}` edits")
        except DraftRejected as rejection:
            diff = versions.diff(parent.tree, edit.files.tree)
            return _Attempt(evolve(draft, diff=diff, rejected=_sentence(str(rejection))))
        copies = tuple(map(self._as_record, self._find_copies(self._current, files)))
        draft = evolve(
            draft, diff=versions.diff(parent.tree, files.tree), size=files.tree.size, copies=copies
        )
        return _Attempt(draft, files, result.reply)

    def _read_edit(self, parent: SubjectFiles, result: AuthorResult) -> AuthorEdit | None:
        """Return the version that the author wrote, or None if it did not finish."""
        if self._author.uses_tools:
            files = evolve(parent, tree=result.files | self._withheld)
            return None if result.problem else AuthorEdit(files, result.reply)
        if result.ending is Ending.OUT_OF_TOKENS:  # A small model may write examples until it is cut off.
            return self._target.edit_from_reply(parent, result.reply.rpartition("\n")[0])
        return None if result.problem else self._target.edit_from_reply(parent, result.reply)

    def _register(self, attempt: _Attempt) -> Draft:
        """Add the draft to the versions that trials can run. Reject it if an earlier version is the same."""
        draft = attempt.draft
        same_version = next(
            (number for number, files in self._trials.versions.items() if files == attempt.files), None
        )
        if same_version is not None:
            draft = evolve(draft, rejected=f"It is the same as {version_name(same_version)}.")
        elif attempt.files:
            self._trials.versions[draft.number] = attempt.files
        if draft.rejected:
            self._reporter.say(f"Draft {draft.number} is rejected. {draft.rejected}")
        return draft

    def _find_copies(self, old: SubjectFiles, new: SubjectFiles) -> list[_Copy]:
        """Return the lines that `new` adds to `old`, and that copy from any case."""
        sources: defaultdict[tuple[str, int, str], set[Source]] = defaultdict(set)
        for path in edits.changed_paths(old.tree, new.tree):
            lines = edits.lines_of(new.tree.get(path))
            for added in edits.added_lines(old.tree.get(path), new.tree.get(path)):
                for match in self._index.find(lines[added.start : added.stop]):
                    for index in (added[position] for position in match.lines):
                        text = shorten(lines[index].strip(), _MAX_LINE_CHARS)
                        if text and not self._index.is_shared_line(lines[index]):
                            sources[path, index + 1, text] |= match.sources
        return [_Copy(*line, frozenset(sources[line])) for line in sorted(sources)]

    def _training_copies(self, parent: SubjectFiles, draft: SubjectFiles) -> list[_Copy]:
        """Return the copies of training cases that a draft adds.

        The author is not told that a line matches a held-out case, because that would reveal part of it.
        """
        copies = (
            evolve(copy, sources=frozenset(each for each in copy.sources if each.case in self._training))
            for copy in self._find_copies(parent, draft)
        )
        return [copy for copy in copies if copy.sources][:_MAX_COPIES_LISTED]

    def _as_record(self, copy: _Copy) -> CopiedLine:
        cases = tuple(sorted({source.case for source in copy.sources}))
        return CopiedLine(file=copy.file, line=copy.line, text=copy.text, cases=cases)


def _sentence(clause: str) -> str:
    return f"{capitalize(one_line(clause).rstrip('.'))}."
