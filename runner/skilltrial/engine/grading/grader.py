"""Runs a case's checks in the sandbox where the agent worked. Call `sandbox.stop_agent()` first."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial

from attrs import evolve

from skilltrial import limits, transcripts
from skilltrial.case import Case, Grading, Script
from skilltrial.engine import consent
from skilltrial.engine.consent import NetworkOpener
from skilltrial.engine.grading import missing_tools
from skilltrial.engine.grading.hard_assertion import strict_script
from skilltrial.engine.grading.sandbox_workspace import SandboxWorkspace
from skilltrial.engine.grading.scripts import ScriptRole, exceeded_limit, run_script
from skilltrial.engine.store import WorkspaceSnapshot
from skilltrial.sandboxes.protocol import CommandResult, FileChanges, Sandbox
from skilltrial.settings import DEFAULT_TIMEOUT, Settings
from skilltrial.tree import Entry, Tree
from skilltrial_core.records.bundle import CheckResult, Grade, Run, Step

_ASSERTION_FILE = ".hard-assertion.sh"


def grade_case(
    settings: Settings, sandbox: Sandbox, case: Case, run: Run, workspace: WorkspaceSnapshot
) -> Grade:
    """Run a case's checks with its timeout and its verifier's network access, and return their results."""
    # A short --timeout limits the agent, but the checks still get the time that the case asks for.
    timeout = max(settings.seconds_for(case.task.timeout), case.task.timeout or 0)
    return grade(
        sandbox,
        case.grading,
        run,
        workspace.answer,
        timeout=timeout,
        network=consent.network_opener(settings, sandbox, consent.verifier_task(case)),
        reset_workspace=partial(_reset_workspace, sandbox, case.task.fixture, workspace.delta),
    )


def error_grade(case: Case, cause: str) -> Grade:
    """Return a grade that records each of the case's checks as an error with this cause."""
    error = CheckResult(passed=None, output=cause)
    verifier = error if case.grading.has_verifier else None
    hard_assertion = error if case.grading.hard_assertion is not None else None
    return Grade(verifier, hard_assertion)


def grade(
    sandbox: Sandbox,
    grading: Grading,
    run: Run,
    answer: str,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    network: NetworkOpener | None = None,
    reset_workspace: Callable[[], None] | None = None,
) -> Grade:
    """Run the graders of an imported case, then the hard assertion, and then the verifier.

    `reset_workspace` is called after the hard assertion to undo what that wrote, so that the verifier also
    sees the workspace as the agent left it. The graders and the verifier give one combined result.
    """
    workspace = SandboxWorkspace(sandbox, run.transcript, timeout, network)
    run_with_full_answer = evolve(run, answer=answer)
    verifier_results = [grader.check(run_with_full_answer, workspace) for grader in grading.graders]

    check = partial(run_check, sandbox, answer=answer, steps=run.transcript, timeout=timeout, network=network)
    assertion_result = None
    if grading.hard_assertion is not None:
        files = grading.files | Tree.of({_ASSERTION_FILE: strict_script(grading.hard_assertion)})
        assertion_result = check(Script(files, _ASSERTION_FILE))
        if grading.verifier and reset_workspace:
            reset_workspace()
    if grading.verifier:
        verifier_results.append(check(grading.verifier))
    return Grade(_combine(verifier_results), assertion_result)


def run_check(
    sandbox: Sandbox,
    script: Script,
    answer: str,
    steps: Sequence[Step] = (),
    *,
    timeout: float = DEFAULT_TIMEOUT,
    network: NetworkOpener | None = None,
) -> CheckResult:
    """Run a verifier or a hard assertion, with the agent's answer in $ANSWER and its steps in $TRANSCRIPT.

    The check passes if it exits with 0, or, if it writes a reward, if that is at least 1. `passed` is None if
    the check could not decide, for example because it timed out or a tool is missing from the image.
    """
    inputs_folder = sandbox.make_empty_folder()
    inputs = {"answer": answer.encode(errors="replace")}
    placeholder = None
    if transcripts.is_complete(steps):
        inputs["transcript.jsonl"] = transcripts.to_json_lines(steps)
    else:
        # A check must not decide on part of a transcript. It gets an empty file, and reading it is an error.
        placeholder = sandbox.write_watched_file(b"\n")
    sandbox.put(Tree.of(inputs), inputs_folder)
    reward_folder = sandbox.make_empty_folder(script.reward_folder) if script.reward_folder else None

    variables = {
        **(network() if network else {}),
        "ANSWER": f"{inputs_folder}/answer",
        "TRANSCRIPT": placeholder or f"{inputs_folder}/transcript.jsonl",
    }
    buffer = limits.TruncatingBuffer(limits.CHECK_OUTPUT_BYTES)
    timeout = script.timeout or timeout
    result, script_folder = run_script(
        sandbox, script, ScriptRole.GRADER, timeout, variables, stdout=buffer.write, stderr=buffer.write
    )
    output = buffer.text()

    def with_note(passed: bool | None, note: str) -> CheckResult:
        return CheckResult(passed, f"{output}\n[{note}]".lstrip())

    if placeholder and sandbox.was_read(placeholder):
        return with_note(None, "the check reads $TRANSCRIPT, but the transcript was too long to keep in full")
    if problem := exceeded_limit(result, timeout):
        return with_note(None, f"the check {problem}")
    try:
        reward = _read_reward(sandbox, reward_folder) if reward_folder else None
    except ValueError as error:
        return with_note(None, str(error))
    passed = result.status == 0 if reward is None else reward >= 1
    if tool := missing_tools.missing_for_check(script, script_folder, output, steps, passed=passed):
        return with_note(None, f"the check {missing_tools.describe(tool)}")
    return CheckResult(passed, output) if reward is None else with_note(passed, f"reward {reward:g}")


def run_solution(
    sandbox: Sandbox,
    script: Script,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    network: NetworkOpener | None = None,
) -> tuple[CommandResult, str]:
    """Run a reference solution in place of the agent. Return its result, and its stdout as the answer."""
    answer = limits.TruncatingBuffer(limits.VERIFIER_ANSWER_BYTES)
    variables = network() if network else {}
    timeout = script.timeout or timeout
    result, _ = run_script(
        sandbox, script, ScriptRole.SOLUTION, timeout, variables, stdout=answer.write, stderr=None
    )
    return result, answer.text()


def _read_reward(sandbox: Sandbox, folder: str) -> float:
    """Return the reward that a verifier wrote to reward.json or reward.txt, or raise `ValueError`.

    If a JSON object has several values, the one named "reward" counts, and without that the lowest.
    """
    for name in ("reward.json", "reward.txt"):
        content = sandbox.read(f"{folder}/{name}", limits.CHECK_OUTPUT_BYTES)
        if content is None:
            continue
        try:
            parsed = json.loads(content) if name.endswith(".json") else content.decode("utf-8-sig")
            values = parsed if isinstance(parsed, dict) else {"reward": parsed}
            counted = [values["reward"]] if "reward" in values else values.values()
            rewards = [float(value) for value in counted]
        except (ValueError, TypeError, RecursionError, OverflowError):
            rewards = []
        if not rewards or not all(map(math.isfinite, rewards)):
            raise ValueError(f"{name} holds no finite reward")
        return min(rewards)
    raise ValueError("the verifier wrote neither reward.json nor reward.txt")


def _combine(results: Sequence[CheckResult]) -> CheckResult | None:
    """Return one result for several checks: failed if any failed, else an error if any had one."""
    if not results:
        return None
    if len(results) == 1:
        return results[0]
    outcomes = {result.passed for result in results}
    output = "\n".join(result.output for result in results if result.output)
    output = limits.truncate(output, limits.CHECK_OUTPUT_BYTES)
    if False in outcomes:
        return CheckResult(passed=False, output=output)
    return CheckResult(None if None in outcomes else True, output)


def _reset_workspace(sandbox: Sandbox, fixture: Tree, by_agent: FileChanges) -> None:
    """Undo a check's changes to the workspace. `by_agent` holds the changes that the agent had made."""
    current = sandbox.changes()
    if current == by_agent:
        return

    def remove(paths: set[str]) -> None:
        sandbox.remove([f"{sandbox.workspace}/{path}" for path in paths])

    # Remove the files and folders that the check created.
    created = set(current.added) - set(by_agent.added)
    created |= set(current.folders_made) - set(by_agent.folders_made)
    remove(created)

    # Put back the original of everything that differs now, and then apply the agent's changes again.
    differing = {*current.deleted, *(entry.path for entry in current.written.entries)} - set(by_agent.omitted)
    originals = current.initial_files(fixture).where(lambda entry: entry.path in differing)
    removed_folders = set(current.folders_removed) - set(by_agent.folders_removed)
    sandbox.put(originals | Tree(Entry(f"{path}/") for path in removed_folders), sandbox.workspace)
    sandbox.restore(by_agent)

    # A new folder is reported only while it is empty, so nested ones are removed one level at a time.
    while any("/" in path for path in created):
        empty_folders = set(sandbox.changes().folders_made) - set(by_agent.folders_made)
        if empty_folders == created:
            break
        created = empty_folders
        remove(created)
    # Removing a folder has changed the modification time of its parent.
    sandbox.restore(FileChanges(times=by_agent.times))
