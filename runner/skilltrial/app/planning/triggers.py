"""Plan the trials of a skill's trigger set, for `triggers` and for `improve --target description`.

Both commands install the same things beside the skill, so each reuses the trials that the other has stored.
"""

from collections.abc import Sequence

from attrs import evolve, frozen

from skilltrial.app.planning import loading
from skilltrial.app.planning.loading import PlannedQuery
from skilltrial.case import Case, Plugin, SubjectFiles, Task
from skilltrial.engine.plan import ArmPlan, Experiment
from skilltrial.errors import UserError
from skilltrial.settings import Settings
from skilltrial.sources import subjects
from skilltrial.sources.branch import changes
from skilltrial.sources.cases import plugins
from skilltrial.sources.cases import triggers as trigger_sets
from skilltrial.sources.cases.triggers import TriggerQuery
from skilltrial.sources.git.bases import Base
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject
from skilltrial_core.records.bundle import NEW, PREVIOUS


@frozen
class _Installed:
    """What is installed beside the skill: its plugin, and other skills."""

    plugin: Plugin
    skills: tuple[SubjectFiles, ...]

    @property
    def digest(self) -> str:
        """Return a hash of the plugin and the skills, as an agent gets them."""
        return Task((), companions=self.skills, plugin=self.plugin).digest

    def add_to(self, arm: ArmPlan, cases: Sequence[Case]) -> ArmPlan:
        """Return the arm with the plugin, and with these skills and each case's own companions.

        One of these skills replaces a companion of the same name.
        """
        by_case = {
            case.name: tuple({skill.name: skill for skill in (*case.task.companions, *self.skills)}.values())
            for case in cases
        }
        return evolve(arm, plugin=self.plugin, extra_companions=by_case)


@frozen
class TriggerPlanner:
    """Plans the trigger trials of one skill. With `collection`, the other skills are installed too."""

    repo: Repository
    skill: Subject
    all_subjects: Sequence[Subject]
    settings: Settings
    collection: bool

    @property
    def other_skills(self) -> list[Subject]:
        """Return the other skills that are installed on the arm `new`."""
        return _other_skills(self.skill, self.all_subjects) if self.collection else []

    def plan_query(self, query: TriggerQuery, max_turns: int) -> PlannedQuery:
        """Return one query with the case that runs it."""
        return loading.plan_query(self.repo, self.skill, self.all_subjects, query, self.settings, max_turns)

    def load_queries(self, max_turns: int) -> list[PlannedQuery]:
        """Return the queries of the trigger set. Raise `UserError` if there are none."""
        path = self.skill.path
        if not self.skill.kind.is_invoked:
            raise UserError(
                f"{path} has no triggers, because an agent reads it without choosing to. "
                f"To test it, run `skilltrial run {path}`."
            )
        trigger_set = trigger_sets.load(self.repo, self.skill)
        if not trigger_set:
            raise UserError(
                f"{path} has no trigger set. Write {path}/evals/triggers.json in this form: "
                '[{"query": "...", "should_trigger": true}]'
            )
        return [self.plan_query(query, max_turns) for query in trigger_set]

    def plan(self, cases: Sequence[Case], trials: int) -> Experiment:
        """Return an experiment that runs the working tree's version on these queries, as the arm `new`."""
        installed = self._installed(self.repo, self.skill)
        new = installed.add_to(ArmPlan(NEW, self.skill.load_files(self.repo)), cases)
        return loading.loading_experiment(self.skill, [new], _without_companions(cases), trials)

    def previous_arm(self, cases: Sequence[Case], base: Base, files: SubjectFiles | None) -> ArmPlan | None:
        """Return the arm `previous`, or None if the skill and all that is installed with it are unchanged.

        `files` are the skill's files at the base, or None if they are the same as in the working tree.
        """
        current = self._installed(self.repo, self.skill)
        installed = self._installed_at(base, current)
        if files is None and installed.digest == current.digest:
            return None
        arm = ArmPlan(PREVIOUS, files or self.skill.load_files(self.repo))
        arm = loading.with_project_files_at(base, arm, self.repo, self.skill, self.all_subjects, cases)
        arm = installed.add_to(arm, cases)
        return loading.under_its_own_name(arm, installed.plugin, _without_companions(cases))

    def _installed(self, repo: Repository, skill: Subject) -> _Installed:
        """Return what is installed beside the skill in one version of the repository."""
        all_subjects = subjects.discover(repo)
        plugin, _ = plugins.load_surroundings(repo, skill, all_subjects)
        others = _other_skills(skill, all_subjects) if self.collection else []
        return _Installed(plugin, tuple(other.load_files(repo) for other in others))

    def _installed_at(self, base: Base, current: _Installed) -> _Installed:
        """Return what is installed beside the skill at the base. `current` is that of the working tree."""
        skill_at_base = self.skill.at_commit(self.repo, base.commit)
        assert skill_at_base  # The caller checked that the skill is not new.
        installed = self._installed(self.repo.as_of(base.commit), skill_at_base)

        # Take an unchanged skill from the working tree, whose line endings may differ from those in git.
        changed_paths = changes.changed_since(self.repo, self.all_subjects, base.commit)
        changed_names = {other.install_name for other in self.all_subjects if other.path in changed_paths}
        unchanged = {files.name: files for files in current.skills if files.name not in changed_names}
        skills = tuple(unchanged.get(files.name, files) for files in installed.skills)

        plugin = installed.plugin
        if plugin.subject_folder:
            # Use the current name for now. `loading.under_its_own_name` later restores a changed name.
            _old_name, folder = plugin.subject_folder
            plugin = evolve(plugin, subject_folder=(self.skill.install_name, folder))
        return _Installed(plugin, skills)


def _other_skills(skill: Subject, all_subjects: Sequence[Subject]) -> list[Subject]:
    """Return the other skills, sorted by name. Of several with the same name, only the first is returned."""
    others: dict[str, Subject] = {}
    for other in subjects.skills_among(all_subjects):
        if other.install_name != skill.install_name:
            others.setdefault(other.install_name, other)
    return [others[name] for name in sorted(others)]


def _without_companions(cases: Sequence[Case]) -> list[Case]:
    """Return the cases without their companions, which each arm holds in its own version."""
    return [evolve(case, task=evolve(case.task, companions=())) for case in cases]
