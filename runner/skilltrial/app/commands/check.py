"""`check`: find problems in skills and cases that would waste a run, without calling a model."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from attrs import frozen

from skilltrial.app.request import CommandRequest
from skilltrial.case import Case
from skilltrial.checks import static
from skilltrial.checks.finding import CheckFinding, Level
from skilltrial.errors import SandboxError, UserError
from skilltrial.sources import subjects
from skilltrial.sources.requirements.scan import Requirements
from skilltrial.sources.subjects import Subject
from skilltrial.text import one_line
from skilltrial_core.records.subjects import SubjectKind
from skilltrial_core.text import plural

_NOT_TRIED = "note: no image was built and no verifier was tried"


@frozen(kw_only=True)
class CheckReport:
    """What `check` found. `check --json` prints this."""

    format: int = 1
    skills: int
    cases: int  # the cases that can be run
    refused: int  # the cases that cannot be run as written
    errors: int
    warnings: int
    containers: bool  # whether any image or verifier was tried
    findings: tuple[CheckFinding, ...]  # the warnings first, then the errors
    kinds: tuple[SubjectKind, ...] = ()  # the kind of each subject that `skills` counts; not in the JSON


def check(request: CommandRequest, names: Sequence[str], *, containers: bool) -> CheckReport:
    """Check the named skills, or all of them. With `containers`, also try their images and verifiers."""
    all_skills = subjects.discover(request.repo)
    chosen = request.select_skills(all_skills, names)
    result = static.check_skills(request.repo, all_skills, chosen)
    requirements = {}
    if containers:
        with_cases = {skill.path: skill for skill, _ in result.cases}
        requirements = {
            path: static.requirements_of(request.repo, skill) for path, skill in with_cases.items()
        }
    to_try = [
        (skill, case)
        for skill, case in result.cases
        if _needs_a_sandbox(case) or requirements.get(skill.path)
    ]
    container_findings = None
    if to_try and containers:
        container_findings = _check_in_containers(request, to_try, requirements)
    elif to_try:
        request.reporter.say(f"{_NOT_TRIED}, because --no-containers was given.")

    findings = [*result.findings, *(container_findings or ())]
    findings.sort(key=lambda finding: (finding.level is Level.ERROR, finding.skill or ""))
    errors = sum(finding.level is Level.ERROR for finding in findings)
    checked = chosen or static.expected_to_run(request.repo, all_skills)
    return CheckReport(
        skills=len(checked),
        cases=len(result.cases),
        refused=result.refused,
        errors=errors,
        warnings=len(findings) - errors,
        containers=container_findings is not None,
        findings=tuple(findings),
        kinds=tuple(subject.kind for subject in checked),
    )


def _needs_a_sandbox(case: Case) -> bool:
    """Return whether the case has an image or a script, which can only be tested by running it."""
    task, grading = case.task, case.grading
    has_own_environment = task.environment.image or task.environment.build or task.setup
    return bool(has_own_environment or grading.verifier or grading.hard_assertion)


def _check_in_containers(
    request: CommandRequest, cases: list[tuple[Subject, Case]], requirements: Mapping[str, Requirements]
) -> list[CheckFinding] | None:
    """Return what the container checks find. If no sandbox is available, say so and return None."""
    from skilltrial.app.running import open_run_context  # The engine is slow to import.
    from skilltrial.checks import verifiers

    with ExitStack() as stack:
        try:
            context = stack.enter_context(open_run_context(request))
        except (UserError, SandboxError) as error:
            request.reporter.say(f"{_NOT_TRIED}: {one_line(str(error))}")
            return None
        request.reporter.say(f"Trying the images and verifiers of {plural(len(cases), 'case')}.")
        return verifiers.check_cases(context, cases, requirements)
