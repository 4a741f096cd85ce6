"""Puts an instruction file into the workspace while the agent runs, and records whether it reached the model.

The file is there only between the set-up and the agent's end. No set-up script, check or judge can therefore
see its text. Only the lines that the agent added to it stay, as they would on the arm without the file.
"""

import posixpath
import re
import time
from collections.abc import Callable, Sequence
from functools import partial

from attrs import evolve

from skilltrial import limits
from skilltrial.agents.instruction_detection import InstructionDetector
from skilltrial.agents.instruction_loading import resolve
from skilltrial.agents.protocol import AgentResult
from skilltrial.case import Task
from skilltrial.errors import SandboxError
from skilltrial.sandboxes.protocol import Command, Sandbox
from skilltrial.sources import relpaths
from skilltrial.sources.git import linediff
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
    return partial(_uninstall, sandbox, files, sorted(new_folders), replaced, task)


def _uninstall(sandbox: Sandbox, files: Tree, new_folders: Sequence[str], replaced: Tree, task: Task) -> None:
    """Remove the files except for the agent's own lines, and then the new folders that are empty.

    The files that they replaced are put back.
    """
    remaining = _written_by_agent(sandbox, files, task) | replaced
    sandbox.remove([f"{sandbox.workspace}/{path}" for path in files.by_path])
    if remaining:
        sandbox.put(remaining, sandbox.workspace)
    if new_folders:
        _run_script(sandbox, _REMOVE_IF_EMPTY, sorted(new_folders, reverse=True))


def _written_by_agent(sandbox: Sandbox, files: Tree, task: Task) -> Tree:
    """Return each of the files that the agent wrote to, with only the agent's lines in it."""
    prompt = "\n".join(task.turns).lower()
    named = {path for path in files.by_path if posixpath.basename(path).lower() in prompt}
    written = {}
    for path in files.by_path:
        installed = resolve(files, path)
        current = sandbox.read(f"{sandbox.workspace}/{path}", 2 * limits.DOCUMENT_BYTES)
        if installed and current:
            written[path] = added_text(installed.data, current, with_rewritten=path in named)
    # Lines that were written to a linked file show under all its names. The prompt says which one is meant.
    under_named = {written.get(path) for path in named}
    return Tree.of(
        {
            path: text
            for path, text in written.items()
            if text.strip() and (path in named or text not in under_named)
        }
    )


def added_text(before: bytes, after: bytes, *, with_rewritten: bool) -> bytes:
    """Return the lines that were added to a file, and with `with_rewritten` also those that were changed.

    A changed line holds most of the old line's text, for example after a search and replace in all files.
    """
    if after.startswith(before):
        return after[len(before) :]
    lines = after.splitlines()
    edits = linediff.edits(before.splitlines(), lines)
    kept = (edit for edit in edits if with_rewritten or edit.old_start == edit.old_end)
    return b"".join(line + b"\n" for edit in kept for line in lines[edit.new_start : edit.new_end])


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
        evidence = detector.evidence(result.first_prompt_tokens) if installed else detector.leak_evidence()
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
