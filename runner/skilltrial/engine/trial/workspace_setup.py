"""Prepares a new sandbox's workspace before the agent starts."""

from collections.abc import Mapping

from attrs import evolve

from skilltrial import limits
from skilltrial.case import Script, Task
from skilltrial.engine.consent import NetworkOpener
from skilltrial.engine.grading import missing_tools
from skilltrial.engine.grading.scripts import ScriptRole, run_script
from skilltrial.engine.trial import entrypoint
from skilltrial.errors import SandboxError
from skilltrial.sandboxes.protocol import Image, Sandbox
from skilltrial.settings import DEFAULT_TIMEOUT
from skilltrial.tree import Entry, Tree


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


def _run_setup_script(sandbox: Sandbox, script: Script, timeout: float, variables: Mapping[str, str]) -> str:
    """Run the setup script, and return the folder that it was copied to."""
    output = limits.TruncatingBuffer(limits.KB)
    timeout = script.timeout or timeout
    result, folder = run_script(
        sandbox, script, ScriptRole.SETUP, timeout, variables, stdout=output.write, stderr=output.write
    )
    if result.status or result.timed_out:
        failure = f"took more than {timeout:g} s" if result.timed_out else f"exited with {result.status}"
        raise SandboxError(f"the case's set-up script {failure}: {output.text().strip()}")
    if program := missing_tools.missing_for_setup(script, folder, output.text()):
        raise SandboxError(f"the case's set-up script {missing_tools.describe(program)}")
    return folder
