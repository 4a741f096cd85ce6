"""Draft cases with a model that has no usable tools, by asking it for each part of a case as text."""

from collections.abc import Sequence

from attrs import define, evolve

from skilltrial.authoring.cases import text_cases, text_prompts, trigger_set
from skilltrial.authoring.cases.assignment import SOURCES, Assignment, Drafter, Drafts, FaultyDraft
from skilltrial.authoring.saving import unused_name
from skilltrial.engine.author.jobs import AuthorResult, Job, TextJob
from skilltrial.engine.author.runner import Author
from skilltrial.errors import UserError
from skilltrial.sources.cases.drafts import CaseDraft
from skilltrial.sources.formats.case_md import sections
from skilltrial.sources.formats.protocol import TriggerQuery
from skilltrial.sources.formats.table import OWN_FILE
from skilltrial.sources.parsing import names
from skilltrial.text import one_line
from skilltrial_core.records.provenance import CaseSource

# The model is asked this many times. A case gets an exact answer only if all the replies agree.
_ANSWER_SAMPLES = 2
_MAX_JOBS_PER_DRAFT = 3 + _ANSWER_SAMPLES  # the input, the task, the answers and the rubric
_MAX_QUERIES_PER_LIST = 6

_WITHOUT_JUDGE = (
    "No judge can grade a rubric, so the author writes only cases with a short, exact answer, and none from "
    "the description alone. To get the others too, pass --judge-model SmolLM3-3B to both `init` and `run`."
)
_NO_PROMPT = "The author's reply had no whole message of a user. Write one short message."
_NO_RUBRIC = "The author wrote no usable rubric for it. Write a clearer task."
_OTHER_SECTIONS = "Its prompt would be read as other sections of case.md. Write it without headings."
_INVENTED = "Its answer needs {identifier}, which the prompt does not give. Give every name and number."
_NO_EXACT_ANSWER = "It has no short, exact answer, and there is no judge for a rubric."
_NEEDS_JUDGE = "It needs a rubric, and there is no judge for one."
_NEEDS_TOOLS = "It has input files or further turns. Convert it with an author that has tools."


@define
class _TextCase:
    """The parts of one case, which are filled in as the model's replies arrive."""

    source: CaseSource
    number: int = 0
    section: str | None = None
    overdoing: bool = False
    name: str = ""
    prompt: str = ""
    answer: str | None = None
    rubric: Sequence[str] = ()
    fault: str | None = None

    @property
    def has_separate_input(self) -> bool:
        """Return whether the prompt is joined from a task and an input, which are asked for separately."""
        return self.source is CaseSource.BODY and not self.overdoing


class TextDrafter(Drafter):
    """Asks for each case's prompt, and then for an exact answer or else a rubric.

    Without a judge, `run` could not grade a rubric, so only cases with an exact answer are written.
    """

    def __init__(self, author: Author, assignment: Assignment) -> None:
        super().__init__(author, assignment)
        self._cases: dict[str, _TextCase] = {}  # by name

    def job_counts(self) -> tuple[int, int]:
        """Return the fewest and the most model calls. The most are needed if every draft is repaired."""
        drafts = len(SOURCES) * self.assignment.drafts_per_source
        lists = len(text_prompts.trigger_jobs(self.assignment))
        others = lists + len(self.assignment.unconverted)
        labels = _MAX_QUERIES_PER_LIST * lists
        return others + 2 * drafts, others + labels + 2 * _MAX_JOBS_PER_DRAFT * drafts

    def notice(self) -> str | None:
        """Return what is left out because there is no judge, or None if there is one."""
        return None if self.assignment.has_judge else _WITHOUT_JUDGE

    def draft(self) -> Drafts:
        """Convert the unread evals, and write the cases of both sources and the trigger set."""
        converted, cases = self._convert(), self._plan()
        self._write(cases, [self._first_job(case) for case in cases])
        self.triggers = self._write_triggers()
        return self._drafts([*converted, *cases])

    def repair(self, faulty: Sequence[FaultyDraft]) -> Drafts:
        """Ask for a new prompt for each faulty draft. A converted one stays faulty."""
        converted = [each for each in faulty if each.draft.source is CaseSource.CONVERTED]
        returned = [(self._cases[each.draft.name], each.reason) for each in faulty if each not in converted]
        # The new prompt is an ordinary one, so `overdoing` is not carried over.
        cases = [_TextCase(case.source, case.number, case.section) for case, _ in returned]
        jobs = [
            text_prompts.input_job(self.assignment, new.number, new.section, reason)
            if new.has_separate_input
            else text_prompts.rewrite_job(self.assignment, new.source, new.number, old.prompt, reason)
            for new, (old, reason) in zip(cases, returned, strict=True)
        ]
        self._write(cases, jobs)
        drafts = self._drafts(cases)
        return evolve(drafts, faulty=(*converted, *drafts.faulty))

    def _run(self, jobs: Sequence[Job]) -> list[AuthorResult]:
        """Run the calls, and record the first one that fails."""
        results = super()._run(jobs)
        if not self.failures and (error := next((each.error for each in results if each.error), None)):
            self.failures.append(f"A call of the author's model failed: {one_line(error)}")
        return results

    def _write_triggers(self) -> list[TriggerQuery]:
        """Return the trigger queries whose label the model confirms when it is asked about each one alone."""
        lists = text_prompts.trigger_jobs(self.assignment)
        queries = [
            TriggerQuery(query, label)
            for (_, label), result in zip(lists, self._run([job for job, _ in lists]), strict=True)
            for query in text_prompts.read_list(result)[:_MAX_QUERIES_PER_LIST]
        ]
        jobs = [text_prompts.label_job(self.assignment, n, each.query) for n, each in enumerate(queries)]
        labels = map(text_prompts.read_label, self._run(jobs))
        return [each for each, label in zip(queries, labels, strict=True) if label is each.should_trigger]

    def _plan(self) -> list[_TextCase]:
        """Return the cases to write. Those from the body are spread evenly over its sections."""
        assignment = self.assignment
        headings = text_prompts.sections_to_ask_for(assignment)
        # Cases from the description and `overdoing` cases always have a rubric, so they need a judge.
        from_description = assignment.drafts_per_source if assignment.has_judge else 0
        from_body = len(SOURCES) * assignment.drafts_per_source - from_description
        ordinary = from_body - (assignment.overdoing_drafts if assignment.has_judge else 0)
        cases = [_TextCase(CaseSource.DESCRIPTION, number) for number in range(from_description)]
        for index in range(from_body):
            case = _TextCase(CaseSource.BODY, from_description + index, overdoing=index >= ordinary)
            if headings and not case.overdoing:
                case.section = headings[index * len(headings) // ordinary]
            cases.append(case)
        return cases

    def _first_job(self, case: _TextCase) -> TextJob:
        """Return the job that asks for a case's prompt."""
        if case.overdoing:
            return text_prompts.overdoing_job(self.assignment, case.number)
        if case.has_separate_input:
            return text_prompts.input_job(self.assignment, case.number, case.section)
        return text_prompts.request_job(self.assignment, case.number)

    def _prompt_from(self, case: _TextCase, result: AuthorResult) -> str:
        """Return a case's prompt from the reply to its first job, or an empty text if there is none."""
        if not case.has_separate_input:
            return text_prompts.read_request(result) or ""
        (task_result,) = self._run([text_prompts.task_job(self.assignment, case.number)])
        task, given = text_prompts.read_request(task_result), text_prompts.read_input(result)
        return f"{task}\n\n{given}" if task and given else ""

    def _write(self, cases: Sequence[_TextCase], prompt_jobs: Sequence[TextJob]) -> None:
        """Fill in each case's prompt from its job, and then its exact answer or its rubric."""
        topic = f"{self.assignment.subject.name} {trigger_set.description_of(self.assignment.subject)}"
        for case, result in zip(cases, self._run(prompt_jobs), strict=True):
            case.prompt = self._prompt_from(case, result)
            case.fault = None if case.prompt else _NO_PROMPT
            # Such a case is named after its input, because the sentence before it hardly varies.
            own_words = case.prompt.partition("\n\n")[2] if case.has_separate_input else case.prompt
            self._name(case, text_cases.case_name(own_words, topic))
        # An author that has not seen the body could only guess at an exact answer.
        self._add_answers([case for case in cases if case.source is CaseSource.BODY and not case.fault])
        undecided = [case for case in cases if not (case.fault or case.answer)]
        if not self.assignment.has_judge:
            for case in undecided:
                case.fault = _NO_EXACT_ANSWER
            return
        jobs = [
            text_prompts.rubric_job(
                self.assignment, case.source, case.name, case.prompt, overdoing=case.overdoing
            )
            for case in undecided
        ]
        self._add_rubrics(undecided, jobs)

    def _add_answers(self, cases: Sequence[_TextCase]) -> None:
        """Ask for the answer to each case several times, and record it if all the replies agree."""
        for case in (case for case in cases if not case.overdoing):
            samples = range(1, _ANSWER_SAMPLES + 1)
            results = self._run(
                [text_prompts.answer_job(self.assignment, case.name, case.prompt, n) for n in samples]
            )
            case.answer = text_cases.exact_answer(["" if each.problem else each.reply for each in results])
            if invented := text_cases.invented_identifiers(case.answer or "", case.prompt):
                case.fault = _INVENTED.format(identifier=invented[0])

    def _add_rubrics(self, cases: Sequence[_TextCase], jobs: Sequence[TextJob]) -> None:
        """Fill in each case's rubric from its job."""
        for case, result in zip(cases, self._run(jobs), strict=True):
            case.rubric = text_cases.usable_rubric(text_prompts.read_list(result))
            case.fault = None if case.rubric else _NO_RUBRIC

    def _convert(self) -> list[_TextCase]:
        """Return a case for each recognised eval. Its prompt is copied, and the model writes the rubric."""
        assignment = self.assignment
        if assignment.wants_conversion and not assignment.unconverted:
            self.warnings.append(
                f"No prompt was recognised in {assignment.evals.paths[0]}. "
                "Convert it with an author that has tools."
            )
        cases, jobs = [], []
        for found in assignment.unconverted:
            case = _TextCase(CaseSource.CONVERTED, prompt=found.prompt)
            self._name(
                case, names.safe_filename(found.name.strip("_"), text_cases.case_name(found.prompt, ""))
            )
            cases.append(case)
            if found.needs_inputs:
                case.fault = _NEEDS_TOOLS
            elif not assignment.has_judge:
                case.fault = _NEEDS_JUDGE
            else:
                jobs.append(
                    text_prompts.conversion_job(assignment, case.name, found.prompt, found.expectations)
                )
        self._add_rubrics([case for case in cases if not case.fault], jobs)
        return cases

    def _name(self, case: _TextCase, stem: str) -> None:
        """Give a case a name that no earlier draft has."""
        case.name = unused_name(stem, lambda name: name in self._cases)
        self._cases[case.name] = case

    def _drafts(self, cases: Sequence[_TextCase]) -> Drafts:
        """Turn the cases into folders."""
        to_check, faulty = [], []
        for case in cases:
            files = text_cases.case_files(
                case.prompt,
                answer=case.answer,
                rubric=case.rubric,
                section=case.section,
                overdoing=case.overdoing,
            )
            draft = CaseDraft(case.name, files, case.source, self.author.name)
            if fault := case.fault or _parsing_fault(case, files.by_path[OWN_FILE].data.decode()):
                faulty.append(FaultyDraft(draft, fault))
            else:
                to_check.append(draft)
        return Drafts(tuple(to_check), tuple(faulty))


def _parsing_fault(case: _TextCase, source: str) -> str | None:
    """Return a reason if `source` would not be parsed as just the case's prompt and rubric, or else None."""
    try:
        parsed = sections.parse(source, OWN_FILE)
    except UserError:
        return _OTHER_SECTIONS
    has_others = parsed.hard_assertion or parsed.user or parsed.expected
    is_same = [turn.split() for turn in parsed.turns] == [case.prompt.split()]
    return None if is_same and not has_others else _OTHER_SECTIONS
