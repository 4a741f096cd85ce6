"""Puts an instruction file into the workspace while the agent runs, and records whether it reached the model.

The file is there only between the set-up and the agent's end. No set-up script, check or judge can therefore
see it, and nothing that the agent does to it counts as the agent's work.
"""

import re
import time
from collections.abc import Callable, Sequence
from functools import partial

from attrs import evolve

from skilltrial import limits
from skilltrial.agents.instruction_detection import InstructionDetector
from skilltrial.agents.protocol import AgentResult
from skilltrial.case import Task
from skilltrial.errors import SandboxError
from skilltrial.sandboxes.protocol import Command, Sandbox
from skilltrial.sources import relpaths
from skilltrial.tree import Entry, Tree
from skilltrial_core.records.bundle import Ending, Run, SkillEvidence

_GIT_IGNORE_FILE = ".config/git/ignore"  # in the agent's home; git applies it to every repository
_TIMEOUT_SECONDS = 60
_PRINT_EXISTING = (
    'for path; do if [ -e "./$path" ] || [ -L "./$path" ]; then printf "%s\\0" "$path"; fi; done'
)
_IGNORE_TRACKED = 'git -c safe.directory="*" update-index --skip-worktree -- "$@" 2>/dev/null; exit 0'
_REMOVE_IF_EMPTY = 'for path; do rmdir "./$path" 2>/dev/null; done; exit 0'


def install(sandbox: Sandbox, files: Tree, folder: str, task: Task) -> Callable[[], None]:
    """Copy the files into the workspace, and create `folder`. Return a function that undoes this.

    Raises `SandboxError` if one of the files exists already, because the arm without them would have it too.
    A file of the fixture or of the repository is only replaced while the agent runs.
    """
    paths = list(files.by_path)
    folders = {folder, *(parent for path in (*paths, folder) for parent in relpaths.ancestors(path))} - {"."}
    checkout = task.environment.checkout
    tracked = checkout.read(paths) if checkout else Tree()
    replaced = tracked | task.fixture.where(lambda entry: entry.path in files.by_path)
    existing = set(_run_script(sandbox, _PRINT_EXISTING, [*paths, *sorted(folders)]).split("\0"))
    if taken := existing.intersection(paths).difference(replaced.by_path):
        raise SandboxError(
            f"the case's image or set-up script puts {min(taken)} in the workspace, so the arm without the "
            "instruction file would have it too; remove it from there"
        )
    new_folders = folders - existing
    sandbox.put(Tree(Entry(f"{path}/") for path in new_folders) | files, sandbox.workspace)
    if paths:
        _ignore_in_git(sandbox, paths)
    if tracked:
        _run_script(sandbox, _IGNORE_TRACKED, list(tracked.by_path))
    return partial(_uninstall, sandbox, files, sorted(new_folders), replaced)


def _uninstall(sandbox: Sandbox, files: Tree, new_folders: Sequence[str], replaced: Tree) -> None:
    """Remove the files, put back those that they replaced, and remove the new folders that are empty."""
    sandbox.remove([f"{sandbox.workspace}/{path}" for path in files.by_path])
    if replaced:
        sandbox.put(replaced, sandbox.workspace)
    if new_folders:
        _run_script(sandbox, _REMOVE_IF_EMPTY, sorted(new_folders, reverse=True))


def _ignore_in_git(sandbox: Sandbox, paths: Sequence[str]) -> None:
    """Keep the files out of `git status` and of the agent's commits, so that these are alike on every arm."""
    earlier = sandbox.read(f"{sandbox.home}/{_GIT_IGNORE_FILE}", limits.MB) or b""
    patterns = "".join("\n/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in paths)
    sandbox.put(
        Tree.of({_GIT_IGNORE_FILE: earlier + patterns.encode(errors="replace") + b"\n"}), sandbox.home
    )


def _run_script(sandbox: Sandbox, script: str, arguments: Sequence[str]) -> str:
    """Run a shell script in the workspace, and return its output."""
    output = bytearray()
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    argv = ["sh", "-c", script, "sh", *arguments]
    result = sandbox.run(
        Command(argv, lambda: deadline - time.monotonic(), stdout=output.extend, trusted=True)
    )
    if result.status:
        raise SandboxError(
            f"a script that installs or removes the instruction file exited with {result.status}"
        )
    return output.decode(errors="surrogateescape")


def with_evidence(run: Run, result: AgentResult, detector: InstructionDetector, *, installed: bool) -> Run:
    """Return the run with the evidence of whether the instruction file reached the model.

    The run becomes an error if the agent should have sent the file and did not, or if the file reached an arm
    without it. A command agent that calls no model through the gateway only has to be able to read the file.
    """
    if run.ending is Ending.ERROR:
        return run
    if run.usage.requests or result.skill_readable is None:
        evidence = detector.evidence() if installed else detector.leak_evidence()
    else:
        how = "the file was readable in the workspace" if result.skill_readable else "the file was not there"
        evidence = SkillEvidence(result.skill_readable, how, mounted=installed)
    run = evolve(run, evidence=evidence)
    if evidence.reached and not installed:
        problem = "reached an arm that must run without it"
    elif installed and evidence.forced and not evidence.reached:
        problem = "never reached the model"
    else:
        return run
    return evolve(run, ending=Ending.ERROR, error=f"the instruction file {problem}: {evidence.how}")
