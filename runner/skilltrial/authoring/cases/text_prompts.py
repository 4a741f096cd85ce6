"""The questions for an author without tools, and how its replies are read.

Each question asks for one small thing, so that a model of three billion parameters can answer it.
"""

import re

from skilltrial import limits
from skilltrial.authoring.cases import trigger_set
from skilltrial.authoring.cases.assignment import Assignment
from skilltrial.engine.author.jobs import AuthorResult, TextJob
from skilltrial_core.records.bundle import Ending
from skilltrial_core.records.provenance import CaseSource

_GUIDE_BYTES = 12 * limits.KB  # This leaves room for a reply in the smallest local model's context.
_EXPECTATION_BYTES = 4 * limits.KB
_MAX_LISTED_FILES = 40

# A small model repeats itself and the guide's examples, unless each question gives it another setting.
_SETTINGS = (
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
_LIKE_THE_GUIDE = "Give the input in the same form as the guide does."
_SECTION = 'The task tests the guide\'s section "{section}".'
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

Write {count} short and different messages from users who {want}. Write a numbered list, with one message on \
each line."""
_WANT_THE_JOB = "want this job done"
_WANT_ANOTHER_JOB = (
    "work in the same field, but want a different job done. None may ask for the assistant's job"
)

_LIST_ITEM = re.compile(r"(?m)^ *(?:\d+[.)]|[-*]) +(\S.*)$")
_REQUEST_OPENING = 'User: "'
_RUBRIC_OPENING = "1. The reply"


def request_job(assignment: Assignment, source: CaseSource, number: int, section: str | None) -> TextJob:
    """Return the job that asks for the prompt of a source's case with this number, counted from 0."""
    focus = _CONCRETE if source is CaseSource.DESCRIPTION else _LIKE_THE_GUIDE
    if section:
        focus += f" {_SECTION.format(section=section)}"
    return _request_job(
        assignment, source, number, _REQUEST.format(setting=_setting(assignment, number), focus=focus)
    )


def overdoing_job(assignment: Assignment, number: int) -> TextJob:
    """Return the job that asks for a prompt on which following the subject would be wrong."""
    question = _REQUEST.format(setting=_setting(assignment, number), focus=_OVERDOING)
    return _request_job(assignment, CaseSource.BODY, number, question)


def rewrite_job(
    assignment: Assignment, source: CaseSource, number: int, request: str, reason: str
) -> TextJob:
    """Return the job that asks for a new prompt in place of a faulty one."""
    question = _REWRITE.format(request=request, reason=reason, setting=_setting(assignment, number))
    return _request_job(assignment, source, number, question)


def answer_job(assignment: Assignment, name: str, request: str, sample: int) -> TextJob:
    """Return the job that asks for the reply which the whole subject requires."""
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
    """Return the job that asks for a prompt's rubric. Only the user's wishes count in an overdoing case."""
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
    """Return the job that asks for an unread eval's expectations as a rubric."""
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
            opening="1.",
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


def read_request(result: AuthorResult) -> str | None:
    """Return the user's message in a reply, or None if the reply has no whole one."""
    reply = result.reply.strip().removeprefix("User:").lstrip()
    if quoted := re.match(r'["\u201c](.*?)["\u201d]\.?[ \t]*(?:\n|\Z)', reply, re.DOTALL):
        return quoted[1].strip() or None
    # Without a closing quote, the message ends where the model starts to answer it.
    message, *rest = re.split(r"\n+\W*(?:Assistant|Reply|Answer)\W*:", reply, maxsplit=1)
    is_whole = bool(rest) or result.ending is Ending.FINISHED
    return (message.removeprefix('"').strip() or None) if is_whole else None


def read_list(result: AuthorResult) -> list[str]:
    """Return the items of a list in a reply, without the last line if the reply was cut off there."""
    reply = result.reply if result.ending is Ending.FINISHED else result.reply.rpartition("\n")[0]
    items = (" ".join(item.split()) for item in _LIST_ITEM.findall(reply))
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


def _setting(assignment: Assignment, number: int) -> str:
    """Return the setting of a case. A subject that has cases already starts at a later one."""
    return _SETTINGS[(len(assignment.existing_prompts) + number) % len(_SETTINGS)]


def _introduction(assignment: Assignment, source: CaseSource) -> str:
    """Return what a source may know of the subject. Questions start with it, so a server can cache it."""
    job = trigger_set.description_of(assignment.subject)
    if not job and (paths := sorted(assignment.repository.by_path, key=lambda path: path.count("/"))):
        listed = ", ".join(paths[:_MAX_LISTED_FILES])
        job = f"It helps the developers of a repository with these files: {listed}"
    introduction = f"An assistant does this job: {job or 'It helps software developers.'}\n\n"
    if source is CaseSource.DESCRIPTION:
        return introduction
    guide = limits.truncate(assignment.subject.document.body.strip(), _GUIDE_BYTES)
    return f"{introduction}It follows this guide:\n<guide>\n{guide}\n</guide>\n\n"
