"""Check in a sandbox that the image has the programs and modules which a skill and its graders use."""

import time
from collections.abc import Iterator

from attrs import evolve

from skilltrial import limits
from skilltrial.case import Case
from skilltrial.checks.finding import Problem, warning
from skilltrial.sandboxes.protocol import Command, Sandbox
from skilltrial.sources.requirements.packages import MODULES, PROGRAMS
from skilltrial.sources.requirements.scan import Requirements, find_requirements, without_version
from skilltrial.sources.subjects import Subject
from skilltrial.tree import Tree
from skilltrial_core.text import join_names

_TIMEOUT_SECONDS = 120
_MAX_NAMES_SHOWN = 12

# Each script prints those of its arguments that are missing from the image.
_MISSING_PROGRAMS = 'for name; do command -v "$name" >/dev/null || echo "$name"; done'
_MISSING_PYTHON_MODULES = """python3 -c '
import importlib.util, sys
print(*(name for name in sys.argv[1:] if not importlib.util.find_spec(name)))' "$@" || echo "$@"
"""
_MISSING_NODE_MODULES = """for name; do
    for folder in node_modules /node_modules $(IFS=:; echo $NODE_PATH); do
        [ -d "$folder/$name" ] && continue 2
    done
    echo "$name"
done"""


def grading_requirements(case: Case) -> Requirements:
    """Return the well-known programs and modules that the case's verifier and hard assertion use.

    Other names are left out, because the agent may be meant to create them. Nothing is returned if the
    scripts install packages themselves.
    """
    grading = case.grading
    solution_path = grading.solution.entry if grading.solution else None
    scripts = grading.files.where(lambda entry: entry.path != solution_path)
    used = find_requirements(scripts | Tree.of({"hard-assertion.sh": grading.hard_assertion or ""}))
    if used.packages:
        return Requirements()
    programs = {name: file for name, file in used.programs.items() if name in PROGRAMS}
    modules = {name: file for name, file in used.modules.items() if name in MODULES}
    return Requirements(programs, modules)


def problems(sandbox: Sandbox, skill: Subject, case: Case, requirements: Requirements) -> Iterator[Problem]:
    """Yield a warning if the image is missing something that the skill or the case's grading uses."""
    project_tools = {name: requirements.programs[name] for name in sorted(requirements.project_tools)}
    own_programs = {name: file for name, file in requirements.programs.items() if name not in project_tools}
    if missing := _find_missing(sandbox, Requirements(project_tools)):
        yield warning(
            f"{skill.path}: the skill runs build tools that the image does not have: {missing}. "
            "If a case has a project that needs one, add it to a Dockerfile."
        )
    if missing := _find_missing(sandbox, evolve(requirements, programs=own_programs)):
        if case.task.environment.build or case.task.environment.image:
            advice = "Add them to the image's Dockerfile."
        else:
            advice = f"Run `skilltrial init {skill.name} --dockerfile` to write a Dockerfile that adds them."
        problem = f"the {skill.kind.noun} uses tools that the image does not have: {missing}"
        yield warning(f"{skill.path}: {problem}. {advice}")
    if missing := _find_missing(sandbox, grading_requirements(case)):
        yield warning(
            f"{case.origin}: its checks use tools that the image does not have: {missing}. "
            "Add them to a Dockerfile."
        )


def _find_missing(sandbox: Sandbox, requirements: Requirements) -> str:
    """Return the missing names as text, each with the file that uses it. The text is empty if none is."""
    npm_packages = {
        without_version(package.name): file
        for package, file in requirements.packages.items()
        if package.manager == "npm"
    }
    missing: dict[str, str] = {}
    for script, used_by in (
        (_MISSING_PROGRAMS, requirements.programs),
        (_MISSING_PYTHON_MODULES, requirements.modules),
        (_MISSING_NODE_MODULES, npm_packages | requirements.node_modules),
    ):
        if used_by:
            printed = _run_script(sandbox, script, sorted(used_by))
            missing |= {name: used_by[name] for name in printed if name in used_by}
    if not missing:
        return ""
    return join_names((f"{name} ({file})" for name, file in missing.items()), _MAX_NAMES_SHOWN)


def _run_script(sandbox: Sandbox, script: str, arguments: list[str]) -> list[str]:
    """Run a shell script in the sandbox, and return the words that it printed."""
    output = limits.TruncatingBuffer(limits.MB)
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    # Prefer bash, because agents use it and it has more built-in commands than sh.
    in_bash = 'exec "$(command -v bash || echo /bin/sh)" -c "$@"'
    argv = ["/bin/sh", "-c", in_bash, "sh", script, "sh", *arguments]
    sandbox.run(Command(argv, lambda: deadline - time.monotonic(), stdout=output.write))
    return output.text().split()
