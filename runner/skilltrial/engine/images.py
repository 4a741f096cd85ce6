"""Prepares the image in which a case's trials run."""

from collections.abc import Sequence

from skilltrial.case import Task
from skilltrial.engine import consent
from skilltrial.engine.trial.workspace_setup import set_up_once
from skilltrial.errors import SandboxError, SandboxUnavailable, UserError
from skilltrial.sandboxes.protocol import Image, Sandbox, SandboxProvider, SandboxSpec
from skilltrial.settings import Settings
from skilltrial.tree import digest_of

_SETUP_TIMEOUT = 1800.0  # The same time as a Dockerfile gets.


def ensure_case_image(
    provider: SandboxProvider, settings: Settings, task: Task, without: Sequence[str] = ()
) -> Image:
    """Find or build the task's image, without the skills that `without` names. Raise `UserError` on failure.

    If the workspace is a checkout, the set-up script runs now, and the image keeps what it leaves.
    """
    environment = task.environment
    image = provider.ensure_image(environment, without=without)
    if not (environment.checkout and task.setup):
        return image

    def set_up(sandbox: Sandbox) -> bool:
        return set_up_once(sandbox, task, _SETUP_TIMEOUT, consent.network_opener(settings, sandbox, task))

    key = digest_of(environment.digest, task.case_fixture.digest, task.setup.digest)
    spec = SandboxSpec(image, environment, lifetime=3 * _SETUP_TIMEOUT)
    try:
        return provider.ensure_set_up(spec, key, set_up)
    except SandboxUnavailable:
        raise
    except SandboxError as error:
        raise UserError(f"The workspace could not be prepared: {error}") from None
