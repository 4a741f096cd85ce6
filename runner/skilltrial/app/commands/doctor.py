"""`doctor`: check that this machine is ready for a run, and say how to fix what is not."""

import os
from collections.abc import Callable, Iterator
from functools import partial

from attrs import frozen

from skilltrial import agents
from skilltrial.agents.selection import ModelSelection, select_models
from skilltrial.app.request import CommandRequest
from skilltrial.errors import RunStopped, UserError
from skilltrial.gateway import Gateway, RetryPolicy, Upstream
from skilltrial.judge.api_judge import ApiJudge
from skilltrial.judge.protocol import JudgeRequest
from skilltrial.models import ModelClient, ModelError, providers
from skilltrial.models.providers.access import ModelAccess
from skilltrial.sandboxes.images.status import docker_status
from skilltrial.sources import cases, subjects
from skilltrial.sources.subjects.subject import count_by_kind
from skilltrial_core.records.bundle import Ending, Run

_SHORT_RETRIES = RetryPolicy(attempts=2, quota_wait=0, max_wait=20, read_timeout=60)


@frozen
class DoctorCheck:
    """The result of one check. `detail` says what was found, or what is wrong and how to fix it."""

    name: str
    ok: bool
    detail: str


def run_checks(request: CommandRequest) -> Iterator[DoctorCheck]:
    """Check git, Docker, the image, the API key and each model, and yield the results in that order."""
    settings = request.settings
    yield _run_check("git", partial(_check_git, request))
    yield from _check_docker(settings.image)
    try:
        selection = select_models(settings, os.environ, needs_judge=True)
    except UserError as error:
        yield DoctorCheck("key", ok=False, detail=str(error))
        return
    yield DoctorCheck("key", ok=True, detail=_describe_key(selection))
    for access in dict.fromkeys(selection.accesses):
        yield _run_check("model", partial(_check_model, access, selection))


def _run_check(name: str, check: Callable[[], str]) -> DoctorCheck:
    """Run a check that returns a description if all is well, and otherwise raises `UserError`."""
    try:
        return DoctorCheck(name, ok=True, detail=check())
    except UserError as error:
        return DoctorCheck(name, ok=False, detail=str(error))


def _check_git(request: CommandRequest) -> str:
    """Say how many skills the repository has, and where their previous versions come from."""
    repo = request.repo
    skills, base = subjects.discover(repo), repo.base(request.settings.base)
    previous = f"`previous` comes from {base.ref}." if base else "There is no default branch, so pass --base."
    with_cases = sum(1 for skill in skills if cases.count(repo, skill))
    return f"Found {count_by_kind(skill.kind for skill in skills)}, {with_cases} with cases. {previous}"


def _check_docker(image: str | None) -> Iterator[DoctorCheck]:
    """Check that Docker answers, and then that the image is ready or can be prepared."""
    try:
        status = docker_status(image)
    except UserError as error:
        yield DoctorCheck("docker", ok=False, detail=str(error))
        return
    yield DoctorCheck("docker", ok=True, detail=status.engine)
    state = "is ready." if status.present else "will be prepared on first use."
    yield DoctorCheck("images", not status.problem, status.problem or f"{status.image} {state}")


def _check_model(access: ModelAccess, selection: ModelSelection) -> str:
    """Call a hosted model in each way that a run would. Raise `UserError` if a call fails."""
    if access.local_model:
        access.local_model.require_libraries(f"set {providers.default_key_variable()}")
        return f"{access.model} runs on this machine, and is downloaded on first use."
    if access.subscription:
        return (
            f"{access.model} was not called, because only Claude Code may use a subscription token. "
            "The first trial will test it."
        )
    assert access.upstream
    if access.require_libraries:
        access.require_libraries()
    calls = {}
    if access == selection.agent:
        # A command agent can run without a model, so its model need not support tools.
        uses_tools = agents.agent_class(selection.agent_name).traits.needs_model
        calls["agent"] = _call_with_a_tool if uses_tools else _call_with_text
    if access == selection.judge:
        calls["judge"] = _call_as_judge
    with Gateway(retry_policy=_SHORT_RETRIES) as gateway:
        for role, call in calls.items():
            try:
                call(gateway, access.upstream, access.model)
            except (ModelError, RunStopped) as error:
                raise UserError(
                    gateway.stop_reason or f"{access.model} fails as the {role}: {error}"
                ) from None
    return f"{access.model} works as the {' and as the '.join(calls)}."


def _call_with_a_tool(gateway: Gateway, upstream: Upstream, model: str) -> None:
    with gateway.session(upstream, model) as session:
        ModelClient(session).check_tool_use()


def _call_with_text(gateway: Gateway, upstream: Upstream, model: str) -> None:
    with gateway.session(upstream, model) as session:
        ModelClient(session).send({"max_tokens": 1, "messages": [{"role": "user", "content": "Hi"}]})


def _call_as_judge(gateway: Gateway, upstream: Upstream, model: str) -> None:
    """Make the run's own judge compare two equal answers, which needs only one call."""
    run = Run("doctor", "", Ending.FINISHED, "Hello.")
    question = JudgeRequest(
        prompt="Greet the user.",
        rubric=("Is a greeting.",),
        expected=None,
        subject=run,
        baseline=run,
        hidden=(),
    )
    if error := ApiJudge(gateway, upstream, model).compare(question).error:
        raise ModelError(error)


def _describe_key(selection: ModelSelection) -> str:
    """Say whether a credential is in use and which agent will run, with any warnings about the models."""
    has_key = any(
        access.upstream and (access.upstream.secrets or access.require_libraries)
        for access in selection.accesses
    )
    if has_key:
        state = "A key is set."
    else:
        state = f"No key is in use. To use Claude, set {providers.default_key_variable()}."
    warnings = dict.fromkeys(access.warning for access in selection.accesses if access.warning)
    return " ".join([state, f"The agent is {selection.agent_name}.", *warnings])
