"""The life of one trial, from top to bottom.

    1. Start a sandbox, with the skill mounted.                    SandboxRunner.run
    2. Set up the workspace, and wait for a free job slot.
    3. Run the agent, with any instruction file in the workspace.  AgentRunner.run
    4. Kill every process of the agent, and remove that file.
    5. Collect what the agent left, and store the run.             TrialRunner
    6. Only now, copy in the hard assertion and the verifier, and run them.
    7. Remove the sandbox.

The order is the product's main promise: the agent can never read or change what grades it. Work that needs
only some of the steps uses the first runners alone: `check` and `shell` run no agent. A trial that stops once
the skill has loaded stores only its run in step 5, and skips step 6.
"""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from attrs import evolve, frozen

from skilltrial.agents.protocol import AgentResult
from skilltrial.case import Task
from skilltrial.engine import consent, redaction
from skilltrial.engine.configured_agent import ConfiguredAgent
from skilltrial.engine.grading import grader
from skilltrial.engine.grading.skill_text import remove_skill_text
from skilltrial.engine.plan import TrialSpec
from skilltrial.engine.store import WorkspaceSnapshot
from skilltrial.engine.store.cache import TrialCache, reused_trial
from skilltrial.engine.trial.agent_session import AgentSessionFactory, error_run, with_skill_evidence
from skilltrial.engine.trial.changes import describe_changes
from skilltrial.engine.trial.commits import read_commits
from skilltrial.engine.trial.sandbox_setup import SandboxSetup
from skilltrial.engine.trial.unforced import SkillChoiceWatcher
from skilltrial.engine.trial.workspace_setup import set_up_workspace
from skilltrial.errors import SandboxError, SandboxLost, SandboxUnavailable
from skilltrial.masking import SecretMask
from skilltrial.masking.records import mask_record
from skilltrial.sandboxes.protocol import FileChanges, Sandbox, SandboxProvider
from skilltrial.settings import Settings
from skilltrial.tree import Tree
from skilltrial_core.records.bundle import ChangeKind, Ending, Grade, Invocation, Run, Trial

T = TypeVar("T")

_MAX_STARTS = 3  # of one piece of work whose sandbox is lost, for example to an eviction
# A sandbox ends by itself after so many of the agent's timeouts, plus so many seconds. That leaves time for
# waiting for a job slot, for retries of model calls and for a slow verifier.
_LIFETIME_TIMEOUTS = 6
_LIFETIME_EXTRA_SECONDS = 3600

# After these errors the sandbox no longer exists. They are raised to `SandboxRunner`, while any other
# `SandboxError` is recorded in the trial, so that the tokens already paid for are still counted.
_SANDBOX_GONE = (SandboxLost, SandboxUnavailable)

log = logging.getLogger(__name__)


@frozen
class SandboxRunner:
    """Runs a piece of work in a new sandbox: steps 1, 2 and 7."""

    provider: SandboxProvider
    settings: Settings
    job_slots: threading.Semaphore  # limits how many pieces of work run at once, as set by --jobs

    def run(
        self, setup: SandboxSetup, work: Callable[[Sandbox], T], on_error: Callable[[SandboxError], T]
    ) -> T:
        """Return the result of `work` in a new sandbox, or that of `on_error` if the sandbox fails.

        If the platform takes the sandbox away, the work starts again in a new one. `SandboxUnavailable` is
        raised, because no other work can run either.
        """
        timeout = self.settings.seconds_for(setup.task.timeout)
        spec = setup.sandbox_spec(lifetime=_LIFETIME_TIMEOUTS * timeout + _LIFETIME_EXTRA_SECONDS)
        starts = 0
        while True:
            starts += 1
            log.debug("start %d of %s", starts, setup.labels)
            try:
                # Step 1: start the sandbox. Step 7: leaving the block removes it.
                with self.provider.open(spec) as sandbox:
                    # Step 2: set up the workspace. This needs no job slot, so it overlaps with other trials.
                    network = consent.network_opener(self.settings, sandbox, setup.task)
                    set_up_workspace(sandbox, setup.task, image=setup.image, network=network)
                    with self.job_slots:
                        return work(sandbox)
            except SandboxUnavailable:
                raise
            except SandboxError as error:
                log.debug("the sandbox of %s failed: %s", setup.labels, error)
                if starts == _MAX_STARTS or not isinstance(error, SandboxLost):
                    return on_error(error)


@frozen
class AgentRunner:
    """Runs an agent in a sandbox that is already set up, and then kills its processes: steps 3 and 4."""

    sessions: AgentSessionFactory

    def run(
        self,
        sandbox: Sandbox,
        setup: SandboxSetup,
        number: int,
        *,
        observe: Callable[[str], None] | None = None,
        until: Callable[[], bool] = lambda: False,
    ) -> tuple[Run, AgentResult]:
        """Return the record of the run, and the agent's result with its full answer and transcript.

        `number` is the trial's number. `observe` is called with the text of each model request. The agent is
        stopped as soon as `until` returns True. If the run's ending is ERROR, processes of the agent may
        still be alive, so the sandbox must not be graded.
        """
        with self.sessions.open(sandbox, setup, number, observe=observe, until=until) as session:
            try:
                # Step 3: run the agent.
                remove_instructions = install_instructions(sandbox, setup)
                with session.clock:
                    result = session.agent.run(sandbox, session.agent_input, session.gateway_session)
                # Step 4: kill every process that the agent started.
                sandbox.stop_agent()
                remove_instructions()
                result = session.mcp_servers.add_unreported_calls(result)
            except _SANDBOX_GONE:
                raise
            except SandboxError as error:
                result = AgentResult(Ending.ERROR, error=str(error))
            outage = session.find_outage(result)
        return session.finish(result, outage)


@frozen
class TrialRunner:
    """Runs a whole trial. It adds steps 5 and 6 to those of the other two runners."""

    sandboxes: SandboxRunner
    agent_runner: AgentRunner
    cache: TrialCache
    settings: Settings

    def run(self, spec: TrialSpec, agent: ConfiguredAgent) -> Trial:
        """Run the agent in a new sandbox, grade its work, and return the trial with its secrets masked."""
        setup = SandboxSetup.for_trial(spec, agent)
        mask = redaction.mask_for_cases(self.settings, spec.experiment, spec.case)
        # Steps 1 and 2 run before `work`, and step 7 after it.
        work = partial(self._run_in_sandbox, spec, agent, setup, mask)
        trial = self.sandboxes.run(setup, work, on_error=partial(_error_trial, spec))
        return mask_record(trial, mask)

    def _run_in_sandbox(
        self, spec: TrialSpec, agent: ConfiguredAgent, setup: SandboxSetup, mask: SecretMask, sandbox: Sandbox
    ) -> Trial:
        """Do steps 3 to 6 in a sandbox that is set up."""
        # Steps 3 and 4: run the agent, and kill its processes.
        run, result = self._run_agent(spec, agent, setup, sandbox)
        if run.ending is Ending.ERROR:
            return Trial(spec.arm.name, spec.number, run)
        if spec.invocation is Invocation.UNTIL_LOADED:
            no_files = WorkspaceSnapshot(FileChanges(), result.answer)
            self.cache.save_run(spec, run, result.transcript, no_files, mask)
            return Trial(spec.arm.name, spec.number, run)

        # Step 5: collect what the agent left, and store the run.
        try:
            run, workspace = collect_workspace(sandbox, setup.task, run, result.answer)
        except _SANDBOX_GONE:
            raise
        except SandboxError as error:
            return Trial(spec.arm.name, spec.number, evolve(run, ending=Ending.ERROR, error=str(error)))
        if instructions := setup.instructions:
            # A file that was replaced and put back may look changed, although its content is the same.
            own_changes = tuple(
                change
                for change in run.changes
                if change.kind is ChangeKind.ADDED or not instructions.tree.get(change.path)
            )
            run = evolve(run, changes=own_changes)
        self.cache.save_run(spec, run, result.transcript, workspace, mask)

        # Step 6: nothing of the grading has entered the sandbox before this line.
        grade = self._grade(sandbox, spec, evolve(run, transcript=result.transcript), workspace)
        return Trial(spec.arm.name, spec.number, run, grade)

    def _run_agent(
        self, spec: TrialSpec, agent: ConfiguredAgent, setup: SandboxSetup, sandbox: Sandbox
    ) -> tuple[Run, AgentResult]:
        """Do steps 3 and 4, and record in the run whether the skill reached the model."""
        run_agent = partial(self.agent_runner.run, sandbox, setup, spec.number)
        # An arm without the subject is watched too, to prove that the subject's text did not reach its model.
        watched = setup.skill or spec.experiment.skill_versions[0]
        if not watched.kind.is_invoked:
            from skilltrial.agents.instruction_detection import InstructionDetector
            from skilltrial.engine.trial import instruction_files

            reader = InstructionDetector(watched, setup.task, agent.agent.traits.instructions)
            run, result = run_agent(observe=reader.observe_request)
            installed = setup.skill is not None
            return instruction_files.with_evidence(run, result, reader, installed=installed), result
        if setup.skill is None or spec.invocation is Invocation.FORCED:
            detector = agent.agent.skill_detector(watched, setup.task)
            run, result = run_agent(observe=detector.observe_request)
            return with_skill_evidence(run, result, detector, mounted=setup.skill is not None), result

        watcher = SkillChoiceWatcher(agent.agent, setup.skill, setup.task)
        if spec.invocation is Invocation.UNTIL_LOADED:
            run, result = run_agent(observe=watcher.observe_request, until=watcher.skill_loaded)
            return watcher.record_until_loaded(run), result
        run, result = run_agent(observe=watcher.observe_request)
        return watcher.record_whole_task(run), result

    def _grade(self, sandbox: Sandbox, spec: TrialSpec, run: Run, workspace: WorkspaceSnapshot) -> Grade:
        """Run the case's checks and store the grade. `run` must have its full transcript.

        The checks see the unmasked workspace. Secrets are masked only in their output.
        """
        mask = redaction.mask_for_cases(self.settings, spec.experiment, spec.case)
        skills = [spec.arm.skill] if spec.arm.skill else []
        run = evolve(run, transcript=remove_skill_text(run.transcript, spec.task, skills))
        case = evolve(spec.case, task=spec.task)  # The arm may have its own version of the project's files.
        try:
            grade = mask_record(grader.grade_case(self.settings, sandbox, case, run, workspace), mask)
        except _SANDBOX_GONE:
            raise
        except SandboxError as error:
            return grader.error_grade(spec.case, mask.text(str(error)))
        self.cache.save_grade(spec, run, grade)
        return grade

    def grade_again(
        self, spec: TrialSpec, agent: ConfiguredAgent | None, run: Run, workspace: WorkspaceSnapshot
    ) -> Trial:
        """Grade a stored run in a new sandbox. Restoring its workspace takes the place of steps 3 to 5.

        The agent does not run. If one is given, the skills are mounted as they were for that agent.
        """

        def restore_and_grade(sandbox: Sandbox) -> Trial:
            workspace.restore(sandbox)
            with_full_transcript = evolve(run, transcript=self.cache.store.transcript(run))
            grade = self._grade(sandbox, spec, with_full_transcript, workspace)
            return reused_trial(spec, run, grade, self.cache.earlier_grades(spec, run))

        setup = SandboxSetup.for_trial(spec, agent)
        return self.sandboxes.run(setup, restore_and_grade, on_error=partial(_error_trial, spec))


def install_instructions(sandbox: Sandbox, setup: SandboxSetup) -> Callable[[], None]:
    """Put the setup's instruction file into the workspace, and return a function that removes it again."""
    if setup.instructions is None and setup.instruction_folder == ".":
        return lambda: None
    from skilltrial.engine.trial import instruction_files

    files = setup.instructions.tree if setup.instructions else Tree()
    return instruction_files.install(sandbox, files, setup.instruction_folder, setup.task)


def collect_workspace(sandbox: Sandbox, task: Task, run: Run, answer: str) -> tuple[Run, WorkspaceSnapshot]:
    """Read what a finished agent left. Return the run with its diffs and commits, and the changed files."""
    changes = sandbox.changes()
    external_changes = None if changes.inexact else sandbox.external_changes()
    commits = read_commits(sandbox, changes, run)
    diffs = describe_changes(changes.initial_files(task.fixture), changes, "\n".join(task.turns))
    return evolve(run, commits=commits, changes=diffs), WorkspaceSnapshot(changes, answer, external_changes)


def _error_trial(spec: TrialSpec, error: SandboxError) -> Trial:
    """Return the record of a trial whose sandbox failed."""
    return Trial(spec.arm.name, spec.number, error_run(error))
