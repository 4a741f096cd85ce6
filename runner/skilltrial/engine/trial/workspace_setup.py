"""Prepares a new sandbox's workspace before the agent starts."""

import time
from collections.abc import Mapping, Sequence

from attrs import evolve

from skilltrial import limits
from skilltrial.case import CHECKOUT_TIME, Script, Task
from skilltrial.engine.consent import NetworkOpener
from skilltrial.engine.grading import missing_tools
from skilltrial.engine.grading.scripts import ScriptRole, run_script
from skilltrial.engine.trial import entrypoint
from skilltrial.errors import SandboxError
from skilltrial.sandboxes.protocol import Command, Image, Sandbox
from skilltrial.settings import DEFAULT_TIMEOUT
from skilltrial.tree import Entry, Tree

# With a fixed date, a stored trial gets the same commit when it is graded again.
_AMEND_COMMIT = f"""
[ -d .git ] || exit
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_LITERAL_PATHSPECS=1
export GIT_COMMITTER_NAME=Developer GIT_COMMITTER_EMAIL=developer@sandbox.invalid
export GIT_COMMITTER_DATE="{CHECKOUT_TIME} +0000"
own_git() {{
    git -c safe.directory="*" -c core.hooksPath=/dev/null -c core.logAllRefUpdates=false "$@"
}}
own_git update-index --add --replace -- "$@" &&
own_git commit --quiet --amend --no-edit --no-gpg-sign --allow-empty --only -- "$@" &&
rm -f .git/COMMIT_EDITMSG
"""


def set_up_workspace(
    sandbox: Sandbox,
    task: Task,
    *,
    image: Image | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    network: NetworkOpener | None = None,
) -> None:
    """Copy in the fixture, start the image's services if the case asks for that, and run the setup script.

    Raises `SandboxError` if a service or the script fails.
    """
    startup = task.environment.startup
    if task.environment.repository and not task.environment.checkout:
        raise SandboxError("the case has the key `repository`, but it was loaded without a repository")
    if image and image.is_set_up:
        # The image has the case's own fixture, and the script may have changed those files.
        own_paths = task.case_fixture.by_path
        task = evolve(task, setup=None, fixture=task.fixture.where(lambda entry: entry.path not in own_paths))
    if task.fixture:
        sandbox.put(task.fixture, sandbox.workspace)
    if task.environment.checkout and task.project.files:
        _add_to_commit(sandbox, list(task.project.files.by_path), timeout)
    if startup:
        sandbox.put(Tree(Entry(f"{folder.strip('/')}/") for folder in startup.folders), "/")
    sandbox.take_snapshot()

    has_services = bool(
        image and startup and (image.entrypoint or image.health_check or startup.health_check)
    )
    if not (has_services or task.setup):
        return
    variables = network() if network else {}
    if image and has_services:
        entrypoint.start_services(sandbox, task.environment, image, variables)
    script_folders = [_run_setup_script(sandbox, task.setup, timeout, variables)] if task.setup else []
    sandbox.end_setup()
    # The agent must not read the script: it may show how the task was made, and so give away the answer.
    sandbox.remove(script_folders)


def set_up_once(sandbox: Sandbox, task: Task, timeout: float, network: NetworkOpener) -> bool:
    """Copy in the case's own fixture and run its set-up script. Return whether an image can keep the result.

    An image cannot keep a process that the script leaves running.
    """
    assert task.setup
    sandbox.put(task.case_fixture, sandbox.workspace)
    sandbox.take_snapshot()
    script_folder = _run_setup_script(sandbox, task.setup, timeout, network())
    has_services = sandbox.end_setup()
    sandbox.remove([script_folder])
    return not has_services


def _add_to_commit(sandbox: Sandbox, paths: Sequence[str], timeout: float) -> None:
    """Make these files part of the checkout's commit.

    Each arm has its own version of the project's files. As uncommitted changes, they would show the edit
    under test in `git diff` on one arm and not on another. A failure is ignored, because the image may have
    no git, and a set-up may have removed the repository or left a merge unfinished.
    """
    deadline = time.monotonic() + timeout
    argv = ["sh", "-c", _AMEND_COMMIT, "sh", *paths]
    sandbox.run(Command(argv, lambda: deadline - time.monotonic(), trusted=True))


def _run_setup_script(sandbox: Sandbox, script: Script, timeout: float, variables: Mapping[str, str]) -> str:
    """Run the setup script, and return the folder that it was copied to."""
    output = limits.TruncatingBuffer(limits.KB)
    timeout = script.timeout or timeout
    result, folder = run_script(
        sandbox, script, ScriptRole.SETUP, timeout, variables, stdout=output.write, stderr=output.write
    )
    if result.status or result.timed_out:
        failure = f"took more than {timeout:g} s" if result.timed_out else f"exited with {result.status}"
        printed = output.text().strip() or "it printed nothing"
        raise SandboxError(f"the case's set-up script {failure}: {printed}")
    if program := missing_tools.missing_for_setup(script, folder, output.text()):
        raise SandboxError(f"the case's set-up script {missing_tools.describe(program)}")
    return folder
