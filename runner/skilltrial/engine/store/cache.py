"""Decides whether a stored run may be reused for a trial, and saves new runs and grades for later reuse."""

from attrs import evolve, field, frozen

from skilltrial import sandboxes
from skilltrial.engine import redaction
from skilltrial.engine.configured_agent import AgentLookup
from skilltrial.engine.plan import TrialSpec
from skilltrial.engine.store import keys
from skilltrial.engine.store.records import StoredRun, WorkspaceSnapshot
from skilltrial.engine.store.trial_store import Store
from skilltrial.masking import SecretMask
from skilltrial.masking.records import mask_record
from skilltrial.models.providers.access import ModelAccess
from skilltrial.settings import Settings
from skilltrial_core.records.bundle import Grade, Run, Step, Trial


@frozen
class TrialCache:
    """Loads and saves the results of trials. It computes the keys that `Store` needs from a `TrialSpec`."""

    store: Store
    settings: Settings
    agent_for: AgentLookup
    user_model: ModelAccess | None  # the model of the simulated user
    _saved_runs: dict[str, str] = field(factory=dict, init=False, eq=False)  # this command's run ids, by key

    def run_key(self, spec: TrialSpec) -> str:
        """Return the key under which this trial's run is stored."""
        return keys.run_key(spec, self.settings, self.agent_for, self.user_model)

    def find_run(self, spec: TrialSpec) -> StoredRun | None:
        """Return the stored run that may be used instead of running the agent, or None.

        A sandbox without a container never reuses the runs of an earlier command. Any file on the machine
        could have changed the result, and no key covers those files. A run that this command has saved is
        always reused, because `improve` asks for the same trial in several rounds.
        """
        key = self.run_key(spec)
        if run_id := self._saved_runs.get(key):
            return self.store.load_run(run_id)
        if self.settings.fresh or not sandboxes.traits(self.settings.sandbox).trials_reusable:
            return None
        return self.store.find_run(key)

    def graded_trial(self, spec: TrialSpec, stored: StoredRun) -> Trial | None:
        """Return a stored run as a finished trial, or None if the current checks have not been run on it."""
        grade, earlier_grades = self.store.grades(stored.run, keys.grade_key(spec))
        if not spec.has_checks:
            grade = Grade()
        return None if grade is None else reused_trial(spec, stored.run, grade, earlier_grades)

    def earlier_grades(self, spec: TrialSpec, run: Run) -> tuple[Grade, ...]:
        """Return the grades that other versions of the checks gave this run, oldest first."""
        _, earlier_grades = self.store.grades(run, keys.grade_key(spec))
        return earlier_grades

    def restorable_workspace(self, spec: TrialSpec, stored: StoredRun) -> WorkspaceSnapshot | None:
        """Return what the agent left, or None unless a new sandbox can be put into exactly that state."""
        if stored.external is None:
            return None
        if stored.build != spec.image.build_id:
            return None  # Only the changes are stored, so they are valid only on the same build of the image.
        if not self.store.has_transcript(stored.run):
            return None
        if stored.skill != spec.arm.skill_digest:
            return None  # `regrade` mounts the stored skill, which differs if its secrets were masked.
        workspace = self.store.workspace(stored)
        return workspace if workspace and workspace.external else None

    def save_run(
        self,
        spec: TrialSpec,
        run: Run,
        full_transcript: tuple[Step, ...],
        workspace: WorkspaceSnapshot,
        mask: SecretMask,
    ) -> None:
        """Store a run with its transcript, workspace and skill, and mask the secrets in all of them."""
        run = mask_record(run, mask)
        masked_transcript = mask_record(full_transcript, mask)
        masked_workspace = WorkspaceSnapshot(
            delta=redaction.mask_file_changes(workspace.delta, mask),
            answer=mask.text(workspace.answer),
            external=redaction.mask_file_changes(workspace.external, mask) if workspace.external else None,
        )
        if masked_transcript != full_transcript or masked_workspace != workspace:
            # A check must never see a masked value. A run without `external` is never graded again.
            masked_workspace = evolve(masked_workspace, external=None)
        if skill := spec.arm.skill:
            self.store.add_skill(skill.tree, redaction.mask_for_tasks(self.settings, [], [skill]))
        self.store.add_transcript(run, masked_transcript)
        key = self.run_key(spec)
        self.store.add_run(
            key,
            run,
            masked_workspace,
            task=spec.case.run_digest(spec.task),
            skill=spec.arm.skill_digest,
            image=spec.image,
        )
        self._saved_runs[key] = run.id

    def save_grade(self, spec: TrialSpec, run: Run, grade: Grade) -> None:
        """Store a grade, unless it is empty or a check had an error. The next run retries such a check."""
        results = [result for result in (grade.verifier, grade.hard_assertion) if result]
        if results and all(result.passed is not None for result in results):
            self.store.add_grade(run, keys.grade_key(spec), grade)


def reused_trial(spec: TrialSpec, run: Run, grade: Grade, earlier_grades: tuple[Grade, ...]) -> Trial:
    """Return the trial for a run that came from the store."""
    if run.evidence:
        # An earlier release did not record whether the skill was mounted.
        run = evolve(run, evidence=evolve(run.evidence, mounted=spec.arm.skill is not None))
    return Trial(spec.arm.name, spec.number, run, grade, reused=True, earlier_grades=earlier_grades)
