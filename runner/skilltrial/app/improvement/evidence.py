"""Decide what the author of `improve` may see, and lay it out as the folder $EVIDENCE.

Everything that reaches the author passes through `EvidenceFilter`, which keeps the held-out cases out in
three ways. It takes only the training cases. It leaves out each file that a held-out case has too, because a
shared verifier or fixture may hold the answers of all cases. And it removes each line that quotes only
held-out cases, such as a line of a shared file that the agent printed.

A case's Dockerfile, set-up script and repository are never included.
"""

from collections.abc import Iterator, Mapping, Sequence

from attrs import evolve, frozen

from skilltrial import limits
from skilltrial.case import Case, SubjectFiles
from skilltrial.checks.copies import CaseIndex
from skilltrial.masking import SecretMask, is_secret_file
from skilltrial.text import is_utf8_text
from skilltrial.tree import Entry, Tree
from skilltrial_core.analysis.finding_messages import describe_tally
from skilltrial_core.analysis.questions.improvement.split import Split
from skilltrial_core.records.bundle import Ending, Trial
from skilltrial_core.records.improvement import DraftResult
from skilltrial_core.render import trial_text

_REMOVED_LINE = "[line removed]"
_MAX_FILE_BYTES = 256 * limits.KB
_MAX_FOLDER_BYTES = limits.MB  # of one case's fixture, and of its verifier

_README = """\
# Evidence

- `cases/NAME/case.md` has a case's prompt and how it is graded.
- `cases/NAME/trials/` has the agent's trials of the case with the files in your workspace. Each has what the
  agent did and what its checks and the judge said.
- `cases/NAME/fixture/` and `cases/NAME/verifier/` have the files that the agent starts with and those that
  check its work. Large files, and some files that several cases share, are left out.
- `drafts/` has the earlier drafts, if there are any, each with its reason, its edit and its result.

| case | failed trials |
|---|---|
"""


@frozen
class JudgeNote:
    """What one vote of the judge says about one trial of a pair."""

    label: str  # what the judge's reason calls this trial: A or B
    reason: str
    unmet: tuple[str, ...]  # the rubric items that this trial did not meet


@frozen
class Observation:
    """A graded trial, with what the judge said about it."""

    trial: Trial
    failed: bool
    notes: tuple[JudgeNote, ...] = ()


@frozen(kw_only=True)
class TrainingTrial:
    """One trial as the author may see it."""

    number: int
    failed: bool
    answer: str
    problem: str  # what its checks and the judge found wrong
    work: str  # the transcript, the answer and the changed files
    first_loaded: str | None = None  # the skill that the agent loaded first, if it was free to choose


@frozen(kw_only=True)
class TrainingCase:
    """One training case as the author may see it."""

    name: str
    prompt: str
    files: Tree  # its `case.md`, fixture and verifier
    trials: tuple[TrainingTrial, ...] = ()


class EvidenceFilter:
    """Returns the parts of the cases, the trials and the subject that the author may see."""

    def __init__(self, cases: Sequence[Case], split: Split, index: CaseIndex, mask: SecretMask) -> None:
        self._index = index
        self._mask = mask
        self._held_out = set(split.held_out)
        training = [case for case in cases if case.name in split.training]
        self._held_out_files = _contents([case for case in cases if case.name in self._held_out])
        self._only_held_out_files = self._held_out_files - _contents(training)
        self._cases = [self._describe_case(case) for case in training]

    def cases(self, observations: Mapping[str, Sequence[Observation]]) -> list[TrainingCase]:
        """Return the training cases with their trials. Observations of other cases are ignored."""
        return [
            evolve(case, trials=tuple(map(self._describe_trial, observations.get(case.name, ()))))
            for case in self._cases
        ]

    def withheld_files(self, files: SubjectFiles) -> Tree:
        """Return the subject's files that the author does not get: secrets, and inputs of held-out cases."""
        return files.supporting_files.where(
            lambda entry: is_secret_file(entry.path) or entry.data in self._only_held_out_files
        )

    def _clean(self, text: str) -> str:
        """Return the text without secrets, and without the lines that quote only held-out cases."""
        lines = self._mask.text(text).split("\n")
        for match in list(self._index.find(lines)):
            if match.is_distinctive and match.cases <= self._held_out:
                lines[match.lines.start : match.lines.stop] = [_REMOVED_LINE] * len(match.lines)
        return "\n".join(lines)

    def _describe_case(self, case: Case) -> TrainingCase:
        files = Tree.of({"case.md": self._clean(_case_text(case))})
        files |= Tree(self._visible_files(case.task.case_fixture)).under("fixture")
        files |= Tree(self._visible_files(_grading_files(case))).under("verifier")
        return TrainingCase(name=case.name, prompt=self._clean(case.task.prompt), files=files)

    def _visible_files(self, tree: Tree) -> Iterator[Entry]:
        """Yield the small text files that no held-out case has, up to a limit on their total size."""
        bytes_left = _MAX_FOLDER_BYTES
        for entry in tree.entries:
            is_small_text = len(entry.data) <= min(_MAX_FILE_BYTES, bytes_left) and is_utf8_text(entry.data)
            is_file = (
                entry.link is None and not entry.path.endswith("/") and ".git" not in entry.path.split("/")
            )
            is_private = is_secret_file(entry.path) or entry.data in self._held_out_files
            if is_file and is_small_text and not is_private:
                bytes_left -= len(entry.data)
                yield evolve(entry, data=self._clean(entry.data.decode()).encode())

    def _describe_trial(self, observation: Observation) -> TrainingTrial:
        """Return what the author may read about a trial, without secrets or text from held-out cases."""
        trial = observation.trial
        return TrainingTrial(
            number=trial.number,
            failed=observation.failed,
            answer=self._clean(trial.run.answer if trial.run else ""),
            problem=self._clean("\n".join(dict.fromkeys(_problems(observation)))),
            work=self._clean(trial_text.work(trial)),
            first_loaded=trial.run.evidence.first_loaded if trial.run and trial.run.evidence else None,
        )


def evidence_folder(cases: Sequence[TrainingCase], earlier: Sequence[DraftResult]) -> Tree:
    """Return the files of $EVIDENCE. They have no times or ids, so a repeated command gives the same job."""
    rows = (
        f"| {case.name} | {sum(trial.failed for trial in case.trials)} of {len(case.trials)} |\n"
        for case in cases
    )
    folder = Tree.of({"README.md": _README + "".join(rows)})
    for case in cases:
        trials = {
            f"trials/{trial.number}-{'failed' if trial.failed else 'passed'}.txt": _trial_text(trial)
            for trial in case.trials
        }
        folder |= (case.files | tree_of(trials)).under(f"cases/{case.name}")
    return folder | tree_of({f"drafts/{draft.number}.txt": _draft_text(draft) for draft in earlier})


def tree_of(texts: Mapping[str, str]) -> Tree:
    """Return a tree with these texts, by path. A character that UTF-8 cannot encode is replaced."""
    return Tree.of({path: text.encode(errors="replace") for path, text in texts.items()})


def _grading_files(case: Case) -> Tree:
    solution = case.grading.solution
    return case.grading.files | solution.tree if solution else case.grading.files


def _contents(cases: Sequence[Case]) -> set[bytes]:
    """Return the content of every file that these cases have, except the empty ones."""
    trees = [tree for case in cases for tree in (case.task.case_fixture, _grading_files(case))]
    return {entry.data for tree in trees for entry in tree.entries if entry.data.strip()}


def _case_text(case: Case) -> str:
    """Return a case's prompt and grading as Markdown, whatever format it was read from."""
    grading = case.grading
    sections = {
        "Prompt": case.task.prompt,
        "Arguments": case.task.arguments,
        "User": case.user.brief if case.user else None,
        "Rubric": "\n".join(f"- {item}" for item in grading.rubric),
        "Expected result": grading.expected,
        "Hard assertion": grading.hard_assertion,
    }
    return "\n".join(f"## {title}\n{text.strip()}\n" for title, text in sections.items() if text)


def _problems(observation: Observation) -> Iterator[str]:
    """Yield a line for each thing that went wrong in a trial, and for each reason that the judge gave."""
    run, grade = observation.trial.run, observation.trial.grade
    if run and run.ending is not Ending.FINISHED:
        yield f"The agent did not finish: {run.error or run.ending.value}."
    yield from run.skill_problems if run else ()
    for name, check in (("verifier", grade.verifier), ("hard assertion", grade.hard_assertion)):
        if check and check.passed is False:
            yield f"The {name} failed. {check.output}".strip()
    yield from (f"Unmet rubric item: {item}" for note in observation.notes for item in note.unmet)
    for note in observation.notes:
        if note.reason:
            yield f"The judge, comparing this trial as {note.label} with another: {note.reason}"


def _trial_text(trial: TrainingTrial) -> str:
    blocks = f"This trial {'failed' if trial.failed else 'passed'}.", trial.problem, trial.work
    return "\n\n".join(filter(None, blocks)) + "\n"


def _draft_text(draft: DraftResult) -> str:
    """Describe an earlier draft. Its copied lines are not named, because they may name held-out cases."""
    edited = f"draft {draft.parent}" if draft.parent else "the original"
    lines = [f"Draft {draft.number}, an edit of {edited}: {draft.fate}.", draft.detail]
    if draft.tally:
        lines.append(f"Against {edited}, it had {describe_tally(draft.tally)}.")
    lines += [f"Its reason: {draft.reason}" if draft.reason else None, draft.diff]
    return "\n".join(filter(None, lines)) + "\n"
