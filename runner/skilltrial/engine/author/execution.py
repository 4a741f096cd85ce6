"""Runs one job of an author: in a sandbox with the engine's runners, or as one call of its model."""

import secrets
import time
from collections.abc import Callable

from attrs import evolve, frozen

from skilltrial import limits
from skilltrial.case import Environment, Task
from skilltrial.engine import redaction
from skilltrial.engine.author.jobs import AuthorJob, TextJob
from skilltrial.engine.author.screening import screen
from skilltrial.engine.author.storage import FinishedJob
from skilltrial.engine.configured_agent import ConfiguredAgent
from skilltrial.engine.context import RunContext
from skilltrial.engine.store import utc_timestamp
from skilltrial.engine.trial.agent_session import error_run
from skilltrial.engine.trial.lifecycle import AgentRunner
from skilltrial.engine.trial.sandbox_setup import SandboxSetup
from skilltrial.errors import RunStopped
from skilltrial.masking import SecretMask
from skilltrial.masking.records import mask_record
from skilltrial.models import ModelClient, ModelError, ModelReply
from skilltrial.sandboxes.protocol import Image, Sandbox
from skilltrial_core.records.bundle import Ending, Run

MAX_TURNS = 200  # model calls in one job
_MIN_HOSTED_TOKENS = 8000  # leaves room for a model that thinks before it answers


def author_environment(job: AuthorJob) -> Environment:
    """Return the job's environment without root, the network or services, and with the job's variables."""
    variables = dict(job.environment.variables) | dict(job.variables)
    return evolve(job.environment, root=False, hosts=(), startup=None, variables=tuple(variables.items()))


@frozen
class JobExecutor:
    """Runs single jobs of an author. It is thread-safe."""

    context: RunContext
    agent: ConfiguredAgent

    def timeout(self, job: AuthorJob) -> float:
        """Return the job's time limit in seconds."""
        return self.context.settings.author_timeout or job.timeout

    def run_in_sandbox(self, job: AuthorJob, image: Image, until: Callable[[], bool]) -> FinishedJob:
        """Run the author in a new sandbox, and check the files that it wrote.

        The author is stopped as soon as `until` returns True.
        """
        context = self.context
        task = Task(
            (job.instructions,),
            fixture=job.workspace,
            environment=author_environment(job),
            timeout=self.timeout(job),
            max_turns=MAX_TURNS,
        )
        setup = SandboxSetup(task, image, {"author": job.name}, agent=self.agent, folders=job.folders)
        settings = evolve(context.settings, timeout=None)  # --timeout is the limit of a trial.
        agent_runner = AgentRunner(evolve(context.agent_runner.sessions, settings=settings))
        mask = redaction.mask_for_tasks(settings, [task], []) | SecretMask.of_files(job.folders.values())

        def work(sandbox: Sandbox) -> FinishedJob:
            run, result = agent_runner.run(sandbox, setup, 1, until=until)
            run = mask_record(run, mask)
            if run.ending is Ending.ERROR:
                return FinishedJob(run, run.answer)
            changes = screen(sandbox.changes(), job.workspace, mask)
            return FinishedJob(run, mask.text(result.answer), changes, mask_record(result.transcript, mask))

        sandboxes = evolve(context.sandboxes, settings=settings)
        return sandboxes.run(setup, work, lambda error: FinishedJob(mask_record(error_run(error), mask)))

    def ask(self, job: TextJob) -> FinishedJob:
        """Call the author's model once. Raises `RunStopped` if the gateway makes no more calls."""
        context, access = self.context, self.agent.access
        assert access
        mask = redaction.mask_for_agent_env(context.settings)
        started = time.monotonic()
        text, error = "", None
        with context.gateway.session(context.local_servers.upstream(access), access.model) as session:
            try:
                reply = (_continue_opening if access.local else _ask_hosted_model)(ModelClient(session), job)
                text = mask.text(job.opening + reply.text if access.local else reply.text)
                ending = Ending.OUT_OF_TOKENS if reply.hit_limit else Ending.FINISHED
            except ModelError as failure:
                if context.stopped:
                    raise RunStopped(context.stopped) from None
                ending, error = Ending.ERROR, mask.text(str(failure))
        run = Run(
            id=secrets.token_hex(16),
            finished_at=utc_timestamp(),
            ending=ending,
            answer=limits.truncate(text, limits.ANSWER_BYTES),
            error=error,
            usage=session.usage,
            seconds=round(time.monotonic() - started, 3),
        )
        return FinishedJob(run, text)


def _continue_opening(client: ModelClient, job: TextJob) -> ModelReply:
    """Ask a local model for the part of its reply that follows the job's opening."""
    if job.opening:
        return client.complete(job.system, job.prompt, job.opening, job.max_tokens, job.temperature)
    return client.send(_request(job, job.prompt, job.max_tokens))


def _ask_hosted_model(client: ModelClient, job: TextJob) -> ModelReply:
    """Ask a hosted model for its whole reply.

    Newer models refuse a prefilled reply, so the prompt asks the model to start with the job's opening.
    """
    prompt = (
        f"{job.prompt}\n\nStart your reply with exactly this text:\n{job.opening}"
        if job.opening
        else job.prompt
    )
    return client.send(_request(job, prompt, max(job.max_tokens, _MIN_HOSTED_TOKENS)), stream=True)


def _request(job: TextJob, prompt: str, max_tokens: int) -> dict[str, object]:
    """Return the body of a request with one message."""
    messages = [{"role": "user", "content": prompt}]
    request = {"max_tokens": max_tokens, "temperature": job.temperature, "messages": messages}
    return request | {"system": job.system} if job.system else request
