"""Try a drafted case in sandboxes, without an agent."""

from collections.abc import Iterator

from attrs import evolve

from skilltrial.case import Case, Script
from skilltrial.checks import leaks, verifiers
from skilltrial.checks.drafts.fairness import with_own_fixture
from skilltrial.engine.context import RunContext
from skilltrial.engine.images import ensure_case_image
from skilltrial.engine.store import WorkspaceSnapshot
from skilltrial.errors import SandboxError, SandboxUnavailable, UserError
from skilltrial.sources.parsing import text
from skilltrial.sources.subjects import Subject
from skilltrial.tree import Tree

_REPEAT_PROMPT = 'cat "$(dirname "$0")/prompt.txt"\n'


def faults(context: RunContext, subject: Subject, case: Case, *, may_quote_answer: bool) -> list[str]:
    """Build the case's image, run its set-up and test its checks. Return the reasons for rejecting it.

    With `may_quote_answer`, the prompt may hold the text that the agent must write.
    """
    try:
        image = ensure_case_image(
            context.sandbox_provider, context.settings, case.task, [subject.install_name]
        )
        trials = verifiers.TrialsWithoutAgent(context, subject.name, case, image)
        return list(_faults_in_sandbox(trials, case, may_quote_answer))
    except SandboxUnavailable:
        raise
    except (UserError, SandboxError) as problem:
        return [str(problem)]


def _faults_in_sandbox(
    trials: verifiers.TrialsWithoutAgent, case: Case, may_quote_answer: bool
) -> Iterator[str]:
    """Test the case's set-up and checks step by step, and yield the faults of the first step that fails."""
    if case.grading.verifier:
        if problems := list(verifiers.check_untouched_workspace(trials, case)):
            yield from (problem.message for problem in problems)
            return
    elif case.grading.hard_assertion is not None and not case.grading.solution:
        # Without a solution nothing can show that the assertion holds, so only test that it runs.
        result, _ = trials.grade(case.grading)
        if result.passed is None or "syntax error" in result.output.lower():
            yield f"The hard assertion cannot run: {text.excerpt(result.output.strip(), 200)}. Fix it."
    elif case.task.setup or case.task.environment.build:
        trials.in_sandbox("set-up", lambda sandbox: None)
    problems, solved = verifiers.check_reference_solution(trials, case)
    yield from (problem.message for problem in problems)
    if problems or solved is None:
        return
    if _passes_by_repeating_prompt(trials, case):
        yield (
            "The verifier passes on an answer that only repeats the prompt. "
            "Remove the answer from the prompt, or check for something that only doing the task produces."
        )
    elif not may_quote_answer:
        yield from _visible_results(case, solved)


def _reads_answer(case: Case) -> bool:
    """Return whether the case's verifier may read the agent's final answer."""
    verifier = case.grading.verifier
    return verifier is not None and any(b"ANSWER" in entry.data for entry in verifier.tree.entries)


def _passes_by_repeating_prompt(trials: verifiers.TrialsWithoutAgent, case: Case) -> bool:
    """Return whether the verifier passes if the agent does nothing but answer with the prompt."""
    if not _reads_answer(case):
        return False
    script = Script(Tree.of({"repeat.sh": _REPEAT_PROMPT, "prompt.txt": case.task.prompt}), "repeat.sh")
    result, _ = trials.grade(evolve(case.grading, hard_assertion=None), script)
    return bool(result.passed)


def _visible_results(case: Case, solved: WorkspaceSnapshot) -> Iterator[str]:
    """Yield a reason if the agent could copy the reference solution's answer, or a file that it wrote."""
    results = {entry.path: entry.data.decode(errors="replace") for entry in solved.delta.written.entries}
    if _reads_answer(case):
        results["answer"] = solved.answer
    visible = leaks.VisibleText(with_own_fixture(case), match_case=True)
    for name, content in results.items():
        # A prompt may dictate one part of a larger task, such as a status to write at the end.
        dictated = visible.locate_dictated(content.strip()) if len(results) == 1 else None
        if place := dictated or visible.locate_answer(content.strip()):
            yield (
                f"The reference solution's {name}, {text.excerpt(content.strip())}, appears in {place}, "
                "so copying it would pass. Remove it from there."
            )
