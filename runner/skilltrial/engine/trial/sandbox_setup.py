"""Describes what a new sandbox contains, and works out where its skills are mounted.

Skills that belong to a plugin are mounted together in one folder with the plugin's own layout, so that the
relative paths between them keep working.
"""

from collections.abc import Mapping, Sequence
from typing import Self

from attrs import evolve, field, frozen

from skilltrial.agents import loading_edits
from skilltrial.case import Plugin, SubjectFiles, Task, UserSpec
from skilltrial.engine.configured_agent import ConfiguredAgent
from skilltrial.engine.plan import TrialSpec
from skilltrial.sandboxes.protocol import Image, Sandbox, SandboxSpec
from skilltrial.sources.relpaths import join, parent
from skilltrial.tree import Entry, Tree
from skilltrial_core.records.bundle import Invocation

PLUGIN_FOLDER = "_plugin"  # the plugin is mounted under this name, next to the skills that are mounted alone
PLUGIN_ROOT_VARIABLE = "CLAUDE_PLUGIN_ROOT"


@frozen
class SandboxSetup:
    """The task, image and skills of a new sandbox, and the agent that will work in it."""

    task: Task
    image: Image
    labels: Mapping[str, str]  # from `sandbox_labels`
    skill: SubjectFiles | None = None  # the subject, which may also be an instruction file
    agent: ConfiguredAgent | None = None  # without an agent, the skills are mounted unchanged
    force: bool = True  # True invokes the skill; False lets the agent decide whether to load it
    user: UserSpec | None = None  # the simulated user, which runs outside the sandbox
    hidden_from_user: SubjectFiles | None = None  # the skill whose name and text the user must not see
    # More folders to mount read-only, by the variable that gives the agent each one's path. They are not
    # installed as skills, so the agent does not load them.
    folders: Mapping[str, Tree] = field(factory=dict, hash=False)
    instruction_folder: str = "."  # as in `AgentInput`
    other_instructions: SubjectFiles | None = None  # an instruction file that is not under test

    @classmethod
    def for_trial(cls, spec: TrialSpec, agent: ConfiguredAgent | None) -> Self:
        """Return the setup of a trial's sandbox."""
        skill, user = spec.arm.skill, spec.case.user
        hidden = None
        if user:
            # An arm without the skill hides only its name. Another arm's text is not part of this run's key,
            # so it must have no effect on the run.
            hidden = skill or evolve(spec.experiment.skill_versions[0], tree=Tree())
        force = spec.invocation is Invocation.FORCED
        return cls(
            spec.task,
            spec.image,
            trial_labels(spec),
            skill,
            agent,
            force,
            user=user,
            hidden_from_user=hidden,
            instruction_folder=spec.experiment.instruction_folder,
            other_instructions=spec.arm.instructions,
        )

    @property
    def instructions(self) -> SubjectFiles | None:
        """Return the instruction file that is in the workspace while the agent runs, if there is one."""
        return self.skill if self.skill and not self.skill.kind.is_invoked else self.other_instructions

    @property
    def installed_skill(self) -> SubjectFiles | None:
        """Return the skill's files in the form that the agent needs, or None if there is no skill."""
        if self.skill is None or not self.skill.kind.is_invoked:
            return None
        installed = self._install(self.skill, force=self.force)
        return installed if self.force else loading_edits.keep_loading_faults(installed, self.skill)

    def sandbox_spec(self, lifetime: float) -> SandboxSpec:
        """Return the request for the sandbox provider. The sandbox ends after `lifetime` seconds."""
        skills = [self._install(companion, force=False) for companion in self.task.companions]
        if skill := self.installed_skill:
            skills.append(skill)
        plugin, runtime, manifest = self.task.plugin, None, Tree()
        if self.agent:
            runtime = self.agent.agent.runtime
            manifest = self.agent.agent.manifest(plugin, _paths_in_plugin(plugin, skills))
        mounts, skill_paths = _arrange_mounts(plugin, skills, manifest)
        # With `.keep`, an empty folder exists in every kind of sandbox.
        mounts += tuple(
            SubjectFiles(_folder_name(variable), tree or Tree([Entry(".keep")]), main_file="")
            for variable, tree in self.folders.items()
        )
        return SandboxSpec(
            self.image, self.task.environment, mounts, runtime, lifetime, self.labels, skill_paths
        )

    def folder_variables(self, sandbox: Sandbox) -> dict[str, str]:
        """Return the path of each of `folders` in the sandbox, by the name of its variable."""
        return {variable: sandbox.skill_dir(_folder_name(variable)) for variable in self.folders}

    def _install(self, skill: SubjectFiles, *, force: bool) -> SubjectFiles:
        """Return the skill's files in the form that the agent needs. Without an agent they are unchanged."""
        return self.agent.install(skill, force=force) if self.agent else skill


def sandbox_labels(skill: str, case: str, arm: str, trial: int) -> Mapping[str, str]:
    """Return the labels by which a person can recognise a container, for example in `docker ps`."""
    return {"skill": skill, "case": case, "arm": arm, "trial": str(trial)}


def trial_labels(spec: TrialSpec) -> Mapping[str, str]:
    """Return the labels of a trial's sandbox."""
    return sandbox_labels(spec.experiment.skill, spec.case.name, spec.arm.name, spec.number)


def _folder_name(variable: str) -> str:
    """Return the name under which the folder of this variable is mounted."""
    return f"_{variable.lower()}"


def _original_paths(plugin: Plugin) -> dict[str, str]:
    """Return the folder that each skill has in the plugin's source, by skill name."""
    paths = dict(plugin.sibling_folders)
    if plugin.subject_folder:
        name, path = plugin.subject_folder
        paths[name] = path
    return paths


def _paths_in_plugin(plugin: Plugin, skills: Sequence[SubjectFiles]) -> dict[str, str]:
    """Return the folder within the mounted plugin for each of these skills that belongs to it.

    A folder is renamed to its skill's name, because a loaded skill is recognised by that name.
    """
    original = _original_paths(plugin)
    names = [skill.name for skill in skills if skill.name in original]
    return {name: join(parent(original[name]), name) for name in names}


def _arrange_mounts(
    plugin: Plugin, skills: Sequence[SubjectFiles], manifest: Tree
) -> tuple[tuple[SubjectFiles, ...], dict[str, str]]:
    """Return the folders to mount, and by skill name the path of each skill that is inside the plugin."""
    if not plugin.subject_folder:
        return tuple(skills), {}
    mounted_paths, original_paths = _paths_in_plugin(plugin, skills), _original_paths(plugin)
    # With `.keep`, the plugin's folder exists even on an arm where it has no other file.
    tree = plugin.files | manifest | Tree([Entry(".keep")])
    for skill in skills:
        if skill.name in mounted_paths:
            tree |= skill.tree.under(mounted_paths[skill.name])
    for name, mounted_path in mounted_paths.items():
        # A link keeps the original path of a renamed folder working, unless other files are at that path.
        original_path = original_paths[name]
        is_taken = any(entry.path.startswith(f"{original_path}/") for entry in tree.entries)
        if mounted_path != original_path and not is_taken:
            tree |= Tree([Entry(original_path, link=name)])
    standalone = [skill for skill in skills if skill.name not in mounted_paths]
    skill_paths = {name: f"{PLUGIN_FOLDER}/{path}" for name, path in mounted_paths.items()}
    return (*standalone, SubjectFiles(PLUGIN_FOLDER, tree, main_file="")), skill_paths
