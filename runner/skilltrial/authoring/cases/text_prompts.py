"""The questions for an author without tools, and how its replies are read.

Each question asks for one small thing, so that a model of three billion parameters can answer it. The
questions call the subject's body "the guide", and what its description says "the job".
"""

import re

from attrs import evolve

from skilltrial import limits
from skilltrial.authoring.cases import trigger_set
from skilltrial.authoring.cases.assignment import Assignment
from skilltrial.engine.author.jobs import AuthorResult, TextJob
from skilltrial_core.records.bundle import Ending
from skilltrial_core.records.provenance import CaseSource

_GUIDE_BYTES = 12 * limits.KB  # This leaves room for a reply in the smallest local model's context.
_EXPECTATION_BYTES = 4 * limits.KB
_MAX_LISTED_FILES = 40
_SHORT_GUIDE_CHARACTERS = 2000

# A small model repeats itself and the guide's examples, unless each question names another scenario.
_SCENARIOS = (
    *("an online shop", "a hospital's systems", "a video game", "a bank's systems", "a travel site"),
    *("a school's systems", "a weather service", "a music app", "a delivery service", "a research project"),
    *("a factory's systems", "a news site", "a charity's projects", "a chat app", "a library's catalogue"),
    *("a hotel's systems", "a sports club's site"),
)

_REQUEST = """\
Write one message that a user sends to this assistant. The user works on {setting}. {focus}
The message says what the user wants done, and gives all the input that the job needs. Make up new \
names and numbers. It does not contain the result, and does not say how to do the job."""
_CONCRETE = "The message is about one concrete task."
# If a small model has read the guide and writes a whole prompt, it gives the result away. So the input and
# the sentence that states the task are asked for separately.
_INPUT = """\
Make up one new input for this job, about {setting}. Write it in the same form as the guide's inputs, with \
new names and numbers. Write only the input, and not the result."""
_TASK = """\
Rewrite the job as one short request from a user, with no details and no examples. If the job has several \
actions, ask only for the first."""
_SECTION = 'The input tests the guide\'s section "{section}".'
_OVERDOING = "This user clearly asks for something different from what the guide says, just this once."
_REWRITE = """\
A user's message to this assistant was written as a test, and was rejected.
Message: {request}
Problem: {reason}

Write a new message that does not have this problem. The user works on {setting}. The message gives all the \
input that the job needs, and does not contain the result."""
_ANSWER = "The user writes: {request}\n\nWrite the assistant's reply, and nothing else."
_RUBRIC = """\
The user writes: {request}

List 2 things that a good reply to this message must do{basis}. Write a numbered list, with one short \
sentence on each line."""
_CONVERSION = """\
A test sends this message to an assistant:
{prompt}

This is what the test expects:
{expectations}

List what a good reply must do to pass this test, and add nothing of your own. Write a numbered list, with \
one short sentence on each line."""
_QUERIES = """\
An assistant does this job: {description}

Write {count} short and different requests from users who {want}. Write a numbered list, with one request on \
each line."""
_LABEL = """\
An assistant does only this job: {description}

A user writes: {query}

Does the user ask for that job, or for something else? Answer "that job" or "something else"."""
_WANT_THE_JOB = "ask for exactly this job"
_WANT_ANOTHER_JOB = (
    "work in the same field, but want a different job done. None may ask for the assistant's job"
)

_LIST_ITEM = re.compile(r"(?m)^ *(?:\d+[.)]|[-*]) +(\S.*)$")
_REQUEST_OPENING = 'User: "'
_INPUT_OPENING = "Input:"
_RUBRIC_OPENING = "1. The reply"


def request_job(assignment: Assignment, number: int) -> TextJob:
    """Return the job that asks for a prompt from the description alone. `number` counts cases from 0."""
    question = _REQUEST.format(setting=_scenario(assignment, number), focus=_CONCRETE)
    return _request_job(assignment, CaseSource.DESCRIPTION, number, question)


def input_job(assignment: Assignment, number: int, section: str | None, reason: str = "") -> TextJob:
    """Return the job that asks for the input of a case from the body.

    `reason` says why an earlier input was rejected, if one was.
    """
    question = _INPUT.format(setting=_scenario(assignment, number))
    question += f" {_SECTION.format(section=section)}" if section else ""
    question += f" An earlier input was rejected: {reason}" if reason else ""
    job = _request_job(assignment, CaseSource.BODY, number, question)
    return evolve(job, opening=_INPUT_OPENING, temperature=0.6)


def task_job(assignment: Assignment, number: int) -> TextJob:
    """Return the job that asks for the sentence that states the task, which goes before the input.

    The model sees neither the body nor the input, so the sentence cannot give the result away.
    """
    return TextJob(
        name=f"the task of prompt {number + 1} of {assignment.subject.name}",
        prompt=_introduction(assignment, CaseSource.DESCRIPTION) + _TASK,
        opening=f"{_REQUEST_OPENING}Please",
        max_tokens=40,
        may_be_cut=True,
        temperature=0.3,
        attempt=f"{assignment.attempt} {number}",
    )


def sections_to_ask_for(assignment: Assignment) -> list[str]:
    """Return the sections that the inputs should test. For a short body, there are none.

    Naming a section of a short body only confuses the model.
    """
    return assignment.sections if len(assignment.subject.document.body) > _SHORT_GUIDE_CHARACTERS else []


def overdoing_job(assignment: Assignment, number: int) -> TextJob:
    """Return the job that asks for a prompt on which following the subject would be wrong."""
    question = _REQUEST.format(setting=_scenario(assignment, number), focus=_OVERDOING)
    return _request_job(assignment, CaseSource.BODY, number, question)


def rewrite_job(
    assignment: Assignment, source: CaseSource, number: int, request: str, reason: str
) -> TextJob:
    """Return the job that asks for a new prompt in place of a faulty one."""
    question = _REWRITE.format(request=request, reason=reason, setting=_scenario(assignment, number))
    return _request_job(assignment, source, number, question)


def answer_job(assignment: Assignment, name: str, request: str, sample: int) -> TextJob:
    """Return the job that asks for the right answer to a prompt. The model sees the whole body."""
    return TextJob(
        name=f"answer {sample} for {name}",
        prompt=_introduction(assignment, CaseSource.BODY) + _ANSWER.format(request=request),
        max_tokens=60,
        may_be_cut=True,
        attempt=f"{assignment.attempt} {sample}",
    )


def rubric_job(
    assignment: Assignment, source: CaseSource, name: str, request: str, *, overdoing: bool
) -> TextJob:
    """Return the job that asks for a prompt's rubric.

    With `overdoing`, the model does not see the body, because the user's wishes override it in such a case.
    """
    shown = CaseSource.DESCRIPTION if overdoing else source
    basis = (
        " by these rules. State each rule in full" if shown is CaseSource.BODY else " to satisfy this user"
    )
    return TextJob(
        name=f"the rubric of {name}",
        prompt=_introduction(assignment, shown) + _RUBRIC.format(request=request, basis=basis),
        opening=_RUBRIC_OPENING,
        max_tokens=120,
        may_be_cut=True,
        temperature=0.3,
        attempt=assignment.attempt,
    )


def conversion_job(assignment: Assignment, name: str, prompt: str, expectations: str) -> TextJob:
    """Return the job that asks to rewrite the expectations of an eval in another format as a rubric."""
    shortened = [limits.truncate(each, _EXPECTATION_BYTES) for each in (prompt, expectations)]
    return TextJob(
        name=f"the rubric of {name}",
        prompt=_CONVERSION.format(prompt=shortened[0], expectations=shortened[1]),
        opening=_RUBRIC_OPENING,
        max_tokens=400,
        temperature=0.3,
        attempt=assignment.attempt,
    )


def trigger_jobs(assignment: Assignment) -> list[tuple[TextJob, bool]]:
    """Return the jobs that ask for trigger queries, each with whether its queries should load the skill."""

    def job(name: str, description: str, count: int, want: str) -> TextJob:
        prompt = _QUERIES.format(description=description, count=count, want=want)
        return TextJob(
            name=name,
            prompt=prompt,
            opening='1. "Please',
            max_tokens=40 * count,
            may_be_cut=True,
            attempt=assignment.attempt,
        )

    own = trigger_set.description_of(assignment.subject)
    if not (assignment.wants_triggers and own):
        return []
    near_misses = [
        job(f"near misses from {other.name}", trigger_set.description_of(other), 2, _WANT_THE_JOB)
        for other in assignment.other_skills[:3]
    ] or [job("near misses", own, 4, _WANT_ANOTHER_JOB)]
    return [(job("trigger queries", own, 6, _WANT_THE_JOB), True), *((each, False) for each in near_misses)]


def label_job(assignment: Assignment, number: int, query: str) -> TextJob:
    """Return the job that asks whether a trigger query is meant for the subject."""
    return TextJob(
        name=f"the label of trigger query {number + 1}",
        prompt=_LABEL.format(description=trigger_set.description_of(assignment.subject), query=query),
        opening="The user asks for",
        max_tokens=5,
        may_be_cut=True,
        temperature=0,
        attempt=assignment.attempt,
    )


def read_label(result: AuthorResult) -> bool | None:
    """Return whether the reply says that a query is meant for the subject, or None if the call failed.

    A small model seldom answers "something else". It names the other thing instead.
    """
    return None if result.error else bool(re.search(r"(?i)\bth(?:at|is|e) job\b", result.reply))


def read_request(result: AuthorResult) -> str | None:
    """Return the user's message in a reply, or None if the reply has no whole one."""
    reply = result.reply.strip().removeprefix("User:").lstrip()
    if quoted := re.match(r'["\u201c](.*?)["\u201d]\.?[ \t]*(?:\n|\Z)', reply, re.DOTALL):
        return quoted[1].strip() or None
    # Without a closing quote, the message ends where the model starts to answer it.
    message, *rest = re.split(r"\n+\W*(?:Assistant|Reply|Answer)\W*:", reply, maxsplit=1)
    is_whole = bool(rest) or result.ending is Ending.FINISHED
    return (message.removeprefix('"').strip() or None) if is_whole else None


def read_input(result: AuthorResult) -> str | None:
    """Return the input in a reply, or None if it was cut off. It ends at a blank line or at a new label."""
    reply = result.reply.strip().removeprefix(_INPUT_OPENING).strip()
    if reply.startswith("```"):
        block = re.match(r"(?s)```.*?\n```", reply)
        return block[0] if block else None
    given, *rest = re.split(r"\n\s*\n|\n[*`]*[A-Z][\w ]{0,20}:", reply, maxsplit=1)
    return (given.strip() or None) if rest or result.ending is Ending.FINISHED else None


def read_list(result: AuthorResult) -> list[str]:
    """Return the items of a list in a reply, without the last line if the reply was cut off there."""
    reply = result.reply if result.ending is Ending.FINISHED else result.reply.rpartition("\n")[0]
    items = (" ".join(item.replace("**", "").split()) for item in _LIST_ITEM.findall(reply))
    return [item[1:-1] if re.fullmatch(r'"[^"]+"', item) else item for item in items]


def _request_job(assignment: Assignment, source: CaseSource, number: int, question: str) -> TextJob:
    """Return a job whose reply is a user's message."""
    return TextJob(
        name=f"prompt {number + 1} from the {source.value} of {assignment.subject.name}",
        prompt=_introduction(assignment, source) + question,
        opening=_REQUEST_OPENING,
        max_tokens=160,
        may_be_cut=True,
        temperature=0.8,
        attempt=f"{assignment.attempt} {number}",
    )


def _scenario(assignment: Assignment, number: int) -> str:
    """Return the scenario of a case. Existing cases move the start, so that new ones get other scenarios."""
    return _SCENARIOS[(len(assignment.existing_prompts) + number) % len(_SCENARIOS)]


def _introduction(assignment: Assignment, source: CaseSource) -> str:
    """Return the start of a question, which describes as much of the subject as this source may see.

    It comes first so that the server can cache it.
    """
    job = trigger_set.description_of(assignment.subject)
    if not job and (paths := sorted(assignment.repository.by_path, key=lambda path: path.count("/"))):
        listed = ", ".join(paths[:_MAX_LISTED_FILES])
        job = f"It helps the developers of a repository with these files: {listed}"
    introduction = f"An assistant does this job: {job or 'It helps software developers.'}\n\n"
    if source is CaseSource.DESCRIPTION:
        return introduction
    guide = limits.truncate(assignment.subject.document.body.strip(), _GUIDE_BYTES)
    return f"{introduction}It follows this guide:\n<guide>\n{guide}\n</guide>\n\n"
