"""Run the checks that need a container.

They build each case's image, run its set-up, and test that its verifier fails when nothing was done and
passes on the reference solution.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NoReturn, TypeVar

from attrs import evolve, frozen

from skilltrial.case import Case, Grading, Script
from skilltrial.checks import leaks, tools
from skilltrial.checks.finding import CheckFinding, Problem, error, warning
from skilltrial.checks.static import EMPTY_RUN
from skilltrial.engine.consent import network_opener, with_permissions
from skilltrial.engine.context import RunContext
from skilltrial.engine.grading import grader
from skilltrial.engine.images import ensure_case_image
from skilltrial.engine.scheduling import pool
from skilltrial.engine.store import WorkspaceSnapshot
from skilltrial.engine.trial import changes
from skilltrial.engine.trial.sandbox_setup import SandboxSetup, sandbox_labels
from skilltrial.errors import SandboxError, SandboxUnavailable, UserError
from skilltrial.sandboxes.protocol import Image, Sandbox
from skilltrial.sources.parsing import text
from skilltrial.sources.requirements.scan import Requirements
from skilltrial.sources.subjects import Subject
from skilltrial_core.records.bundle import CheckResult

T = TypeVar("T")


def check_cases(
    context: RunContext, cases: Sequence[tuple[Subject, Case]], requirements: Mapping[str, Requirements]
) -> list[CheckFinding]:
    """Check the cases in parallel. `requirements` maps each skill's path to the tools that it uses."""

    def check_case(skill: Subject, case: Case) -> list[CheckFinding]:
        problems = _case_problems(context, skill, case, requirements[skill.path])
        return [problem.found_in(skill.path, case.name) for problem in problems]

    by_case, stop_reason = pool.run_all(context, (partial(check_case, skill, case) for skill, case in cases))
    if stop_reason == pool.INTERRUPTED:
        raise KeyboardInterrupt
    if stop_reason:
        raise SandboxUnavailable(stop_reason)
    return [finding for findings in by_case for finding in findings or ()]


def _case_problems(
    context: RunContext, skill: Subject, case: Case, requirements: Requirements
) -> Iterator[Problem]:
    """Yield the problems of one case. Without the permissions that it asks for, only its image is built."""
    is_permitted = True
    try:
        case = with_permissions(case, context.settings)
    except UserError as refusal:
        yield warning(f"{refusal} (Its verifier was not tried.)")
        is_permitted = False
    try:
        # Without permission for what the case asks for, its image is built but its set-up must not run.
        task = case.task if is_permitted else evolve(case.task, setup=None)
        image = ensure_case_image(context.sandbox_provider, context.settings, task, [skill.install_name])
        if not is_permitted:
            return
        trials = TrialsWithoutAgent(context, skill.name, case, image)
        # Starting a sandbox also tests the set-up script, which would otherwise not run without a verifier.
        has_untested_setup = case.task.setup and not case.grading.verifier
        if requirements or tools.grading_requirements(case) or has_untested_setup:
            yield from trials.in_sandbox(
                "tools", lambda sandbox: list(tools.problems(sandbox, skill, case, requirements))
            )
        if case.grading.verifier:
            yield from check_untouched_workspace(trials, case)
        problems, solved = check_reference_solution(trials, case)
        yield from problems
        yield from leaks.reference_answer_leaks(case, solved.answer if solved else "")
    except SandboxUnavailable:
        raise
    except (UserError, SandboxError) as problem:
        yield error(f"{case.origin}: {problem}")


@frozen
class TrialsWithoutAgent:
    """Runs trials of one case in which nothing is done, or the reference solution replaces the agent."""

    context: RunContext
    skill_name: str
    case: Case
    image: Image

    def grade(
        self, grading: Grading, solution: Script | None = None
    ) -> tuple[CheckResult, WorkspaceSnapshot]:
        """Run the solution, if any, and then the one check in `grading`. Return its result and its input.

        Raise `UserError` if the solution fails.
        """
        case = evolve(self.case, grading=grading)

        def run_and_grade(sandbox: Sandbox) -> tuple[CheckResult, WorkspaceSnapshot]:
            answer = self._run_solution(sandbox, solution) if solution else ""
            sandbox.stop_agent()
            workspace = WorkspaceSnapshot(sandbox.changes(), answer)
            run = evolve(
                EMPTY_RUN,
                changes=changes.describe_changes(
                    workspace.delta.initial_files(case.task.fixture), workspace.delta
                ),
            )
            grade = grader.grade_case(self.context.settings, sandbox, case, run, workspace)
            return grade.hard_assertion or grade.verifier or CheckResult(None), workspace

        return self.in_sandbox("solved" if solution else "untouched", run_and_grade)

    def in_sandbox(self, purpose: str, work: Callable[[Sandbox], T]) -> T:
        """Call `work` in a new sandbox of the case. `purpose` replaces the arm in the sandbox's labels."""

        def reraise(problem: SandboxError) -> NoReturn:
            raise problem

        labels = sandbox_labels(self.skill_name, self.case.name, purpose, 1)
        return self.context.sandboxes.run(SandboxSetup(self.case.task, self.image, labels), work, reraise)

    def _run_solution(self, sandbox: Sandbox, solution: Script) -> str:
        """Run the reference solution and return its answer."""
        settings, task = self.context.settings, self.case.task
        timeout = settings.seconds_for(task.timeout)
        finished, answer = grader.run_solution(
            sandbox, solution, timeout=timeout, network=network_opener(settings, sandbox, task)
        )
        if finished.timed_out:
            raise UserError(f"the reference solution timed out after {timeout:g} s. Fix {solution.entry}.")
        if finished.status:
            raise UserError(
                f"the reference solution exited with status {finished.status}. Fix {solution.entry}."
            )
        return answer


def _output_excerpt(result: CheckResult) -> str:
    """Return the last lines that a check printed, in parentheses, to add to a message."""
    last_lines = " / ".join(result.output.strip().split("\n")[-3:])
    return f" ({text.excerpt(last_lines[-200:], 200)})" if last_lines else ""


def check_untouched_workspace(trials: TrialsWithoutAgent, case: Case) -> Iterator[Problem]:
    """Yield an error unless the verifier fails on a workspace in which nothing was done."""
    result, _ = trials.grade(evolve(case.grading, hard_assertion=None))
    if result.passed:
        yield error(
            f"{case.origin}: the verifier passes when nothing was done. "
            "Make it pass only if the task was done."
        )
    elif result.passed is None:
        yield error(
            f"{case.origin}: the verifier gives no verdict when nothing was done{_output_excerpt(result)}. "
            "Make it report a failure."
        )


def check_reference_solution(
    trials: TrialsWithoutAgent, case: Case
) -> tuple[list[Problem], WorkspaceSnapshot | None]:
    """Return an error for each check that fails on the reference solution, and what the solution left.

    The verifier and the hard assertion each get a sandbox, because either may write in the workspace.
    """
    solution = case.grading.solution
    if solution is None:
        return [], None
    checks = {}
    if case.grading.verifier:
        checks["the verifier"] = evolve(case.grading, hard_assertion=None)
    if case.grading.hard_assertion is not None:
        checks["the hard assertion"] = Grading(
            hard_assertion=case.grading.hard_assertion, assertion_files=case.grading.files
        )
    problems, solved = [], None
    for name, grading in checks.items():
        result, solved = trials.grade(grading, solution)
        if not result.passed:
            problems.append(
                error(
                    f"{case.origin}: {name} fails on the reference solution{_output_excerpt(result)}. "
                    f"Fix {name} or the solution."
                )
            )
    return problems, solved
