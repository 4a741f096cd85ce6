"""Define a case in two halves: the `Task`, which the agent may see, and the `Grading`, which it may not.

Every case format is imported into these types. Their digests are keys in the store, so a field that was added
later goes into a digest only when it is set. That keeps the keys of older cases the same.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from attrs import evolve, frozen

from skilltrial.tree import Entry, Tree, digest_of
from skilltrial_core.records.subjects import SubjectKind

if TYPE_CHECKING:
    from skilltrial.mcp_servers import AnyMcpServer
    from skilltrial_core.records.bundle import CheckResult, Run
    from skilltrial_core.records.provenance import Provenance

ANY_HOST = "*"  # In a list of hosts, this allows every public host.
SKILL_FILE = "SKILL.md"  # The main file of a skill.
# The Unix time of a checkout's commit. Its files are up to a second older, which tells them from any other.
CHECKOUT_TIME = 1_700_000_002


@frozen
class SubjectFiles:
    """One version of a subject, or of a companion skill, as it is installed for an agent.

    It never holds the subject's evals. The paths of a skill are relative to its folder. The paths of an
    instruction file, its other names and its imports are relative to the workspace.
    """

    # The name under which it is installed. It is safe as a folder name and as a slash command.
    name: str
    tree: Tree
    main_file: str  # The path in `tree` of the file that holds the instructions.
    kind: SubjectKind = SubjectKind.SKILL

    @property
    def workspace_files(self) -> Tree:
        """Return the files that are installed in the workspace. A skill has none, because it is mounted."""
        return self.tree if self.kind is SubjectKind.INSTRUCTION_FILE else Tree()

    @property
    def main_entry(self) -> Entry | None:
        """Return the file that holds the instructions, or None if the tree does not have it."""
        return self.tree.get(self.main_file)

    @property
    def supporting_files(self) -> Tree:
        """Return every file except the main file."""
        return self.tree.where(lambda entry: entry.path != self.main_file)

    def with_supporting_files(self, files: Tree) -> SubjectFiles:
        """Return a copy that has the same main file, and these files in place of the others."""
        return evolve(self, tree=files | self.tree.where(lambda entry: entry.path == self.main_file))


@frozen
class Plugin:
    """The plugin or repository around a subject. Every arm gets it, with or without the subject."""

    name: str | None = None  # The first part of `plugin:skill`, or None for a plain repository.
    files: Tree = Tree()  # The files that the subject refers to, relative to the plugin's root.
    # The subject's install name and its folder in the plugin. None means that there is no plugin at all.
    subject_folder: tuple[str, str] | None = None
    sibling_folders: tuple[tuple[str, str], ...] = ()  # The same for every other skill, installed or not.
    # The files that configure the plugin's hooks. Only an arm that has the subject runs them.
    hooks: Tree = Tree()


@frozen
class ProjectFiles:
    """The files of the project that a subject depends on. Every arm gets them in its workspace."""

    files: Tree = Tree()
    # The folders of the workspace in which the subject expects its own supporting files. Only an arm that has
    # the subject gets them.
    subject_folders: tuple[str, ...] = ()


@frozen
class HealthCheck:
    """A command that exits with status 0 once a container's services are ready."""

    argv: tuple[str, ...]
    timeout: float  # The seconds that one attempt may take.
    total_timeout: float  # The seconds after which no new attempt starts.


@frozen
class Startup:
    """A request to start the image as Docker would: run its ENTRYPOINT, and wait for its HEALTHCHECK."""

    health_check: HealthCheck | None = None  # One more check to wait for, after the image's own.
    folders: tuple[str, ...] = ()  # Empty folders to create, because the format's own runner provides them.


class Checkout(Protocol):
    """The files of one commit of the user's repository that every arm gets. They are not held in memory."""

    commit: str
    paths: Sequence[str]
    left_out: Sequence[str]  # The files and folders that no arm may get, even from an image.
    size: int  # In bytes.

    @property
    def digest(self) -> str:
        """Return a hash of the files."""

    @property
    def secret_files(self) -> Tree:
        """Return the files that are named like secrets."""

    @property
    def documents(self) -> Tree:
        """Return the Markdown and text documents, as far as they fit in a limit."""

    def sizes(self, paths: Sequence[str]) -> list[int]:
        """Return the size of each of these files in bytes. A file in Git LFS counts with its content."""

    def read(self, paths: Collection[str]) -> Tree:
        """Return those of these files that the checkout has."""

    def named_in(self, text: str, folder: str = ".") -> Tree:
        """Return the files whose paths, from the root or from `folder`, are words of the text."""

    def folder(self) -> Path:
        """Return a folder with the files and a `.git` that has one commit. The first call may take long."""


@frozen
class Environment:
    """The container in which the agent works. With neither `image` nor `build`, it uses the run's image."""

    image: str | None = None
    build: Tree | None = None  # A build context, with a `Dockerfile` at its top.
    workspace: str | None = "/workspace"  # None means the image's own working directory.
    variables: tuple[tuple[str, str], ...] = ()
    root: bool = False  # Run as root. This needs --allow-root.
    hosts: tuple[str, ...] = ()  # Each is `host`, `host:port` or `*.domain`. ANY_HOST needs --allow-network.
    cpus: float | None = None
    memory_mb: int | None = None
    build_timeout: float | None = None
    build_offline: bool = False  # If the image has to be built, its steps get no network.
    startup: Startup | None = None  # With None, the image's ENTRYPOINT is not run.
    # The case's `repository` key: a ref, or True for the base commit. Loading the case sets `checkout`.
    repository: bool | str = False
    checkout: Checkout | None = None  # What the workspace holds before the fixture is copied in.

    @property
    def digest(self) -> str:
        """Return a hash of the settings that can change what happens in a trial."""
        contents = [self.image, self.build.digest if self.build else None, self.workspace, self.variables]
        runtime: list[object] = [self.root, self.hosts, self.cpus, self.memory_mb]
        if self.startup and self.startup.health_check:
            runtime.append(self.startup.health_check.argv)
        if self.repository:
            runtime.append({"repository": self.checkout.digest if self.checkout else self.repository})
        return digest_of(contents, runtime)


@frozen
class Script:
    """A folder of files and the one to run. It is a verifier, a reference solution or a set-up script."""

    tree: Tree
    entry: str  # The path in `tree` of the file to run.
    install_path: str | None = None  # Where the format requires the folder to be, such as /tests.
    # If set, the reward.json or reward.txt in this folder decides the result, and the exit status does not.
    reward_folder: str | None = None
    timeout: float | None = None
    variables: tuple[tuple[str, str], ...] = ()
    hosts: tuple[str, ...] | None = None  # The hosts that a verifier may reach, if not the agent's.

    @property
    def digest(self) -> str:
        """Return a hash of the script's files and settings."""
        parts: list[object] = [self.tree.digest, self.entry, self.install_path, self.reward_folder]
        parts += [self.timeout, self.variables]
        if self.hosts is not None:
            parts.append(self.hosts)
        return digest_of(*parts)


@frozen
class AgentOptions:
    """How a case configures its agent. Only an agent whose traits say that it supports options applies them.

    Such an agent also keeps the events of its own output stream in the transcript, for graders to read.
    """

    tools: tuple[str, ...]  # The only built-in tools that the agent gets, by their names in Claude Code.
    system_prompt: str = ""  # This is appended to the agent's own system prompt.
    history: str = ""  # A recorded session to resume, as JSON Lines.
    required_by: str | None = None  # The part of the case that cannot work on an agent without options.

    @property
    def digest(self) -> str:
        """Return a hash of the options that change what the agent does."""
        return digest_of(self.tools, self.system_prompt, self.history)


@frozen
class Task:
    """The half of a case that the agent may see."""

    turns: tuple[str, ...]  # The user's messages. Most cases have one.
    fixture: Tree = Tree()  # The files in the workspace at the start.
    environment: Environment = Environment()
    companions: tuple[SubjectFiles, ...] = ()  # Other skills, which are installed on every arm.
    timeout: float | None = None
    max_turns: int | None = None  # The limit on the agent's own loop of model calls.
    setup: Script | None = None  # This runs in the workspace before the agent starts.
    plugin: Plugin = Plugin()
    servers: tuple[AnyMcpServer, ...] = ()  # The MCP servers, which are the same on every arm.
    options: AgentOptions | None = None
    arguments: str | None = None  # What the user types after the name of a forced skill.
    # Only `with_project_files` sets the next two. The files are in `fixture` too, and so in the digest.
    project: ProjectFiles = ProjectFiles()
    own_fixture: Tree | None = None

    @property
    def case_fixture(self) -> Tree:
        """Return the fixture as the case defines it, without the project's files."""
        return self.fixture if self.own_fixture is None else self.own_fixture

    def with_project_files(self, project: ProjectFiles, subject: SubjectFiles | None = None) -> Task:
        """Return the task with these project files in its fixture, in place of any that it had before."""
        added = project.files
        if subject:
            for folder in project.subject_folders:
                added |= subject.supporting_files.under(folder)
        if not added:
            return evolve(self, fixture=self.case_fixture, own_fixture=None, project=project)
        return evolve(self, fixture=added | self.case_fixture, own_fixture=self.case_fixture, project=project)

    @property
    def prompt(self) -> str:
        """Return all the user's turns as one text, for a person or a judge to read."""
        if len(self.turns) == 1:
            return self.turns[0]
        return "\n\n".join(f"[turn {number}]\n{turn}" for number, turn in enumerate(self.turns, 1))

    @property
    def digest(self) -> str:
        """Return a hash of everything that the agent gets, except the subject."""
        setup = self.setup.digest if self.setup else None
        companions = [(skill.name, skill.tree.digest) for skill in self.companions]
        inputs: list[object] = [self.turns, self.fixture.digest, setup, companions]
        plugin = self.plugin
        if plugin.subject_folder:
            companion_folders = [dict(plugin.sibling_folders).get(skill.name) for skill in self.companions]
            inputs.append([plugin.name, plugin.files.digest, plugin.subject_folder, companion_folders])
        if plugin.hooks:
            inputs.append({"hooks": plugin.hooks.digest})
        if self.arguments is not None:
            inputs.append({"arguments": self.arguments})
        if self.servers:
            inputs.append([server.digest for server in self.servers])
        if self.options:
            inputs.append(self.options.digest)
        return digest_of(inputs, self.environment.digest, self.timeout, self.max_turns)


@frozen
class ScriptOutput:
    """The exit status and output of a grader's script."""

    status: int = 0
    stdout: str = ""
    stderr: str = ""
    problem: str | None = (
        None  # Why the result says nothing about the agent's work, such as a missing program.
    )


class GraderWorkspace(Protocol):
    """The workspace that the agent left, as a grader sees it. Paths are relative to it."""

    def __call__(self, path: str) -> bytes | None:
        """Return a file's content, or None if there is no such file to read."""

    def paths(self) -> Mapping[str, str] | None:
        """Map every path to `file`, `folder` or `link`. Return None if they cannot be listed."""

    def run(self, script: Script, data: Tree) -> ScriptOutput:
        """Run a script in the workspace. The files in `data` are put beside the script."""


class Grader(Protocol):
    """A check that an eval describes and that counts as a verifier, such as a pattern for the answer."""

    @property
    def digest(self) -> str:
        """Return a hash of everything that can change this grader's result."""

    def check(self, run: Run, read: GraderWorkspace) -> CheckResult:
        """Grade one run. `read` gives access to the workspace that the agent left."""


@frozen
class Grading:
    """The half of a case that only graders and the judge may see."""

    rubric: tuple[str, ...] = ()
    expected: str | None = None  # A description of a good result, for the judge.
    verifier: Script | None = None
    graders: tuple[Grader, ...] = ()
    hard_assertion: str | None = None  # Shell source.
    assertion_files: Tree = Tree()  # The hard assertion's files, if the case has no verifier script.
    solution: Script | None = None  # A reference solution, which `check` runs.

    @property
    def has_verifier(self) -> bool:
        """Return whether a script or any grader decides if a trial succeeded."""
        return self.verifier is not None or bool(self.graders)

    @property
    def files(self) -> Tree:
        """Return the files that the verifier and the hard assertion find in the folder $VERIFIER."""
        return self.verifier.tree if self.verifier else self.assertion_files

    @property
    def checks_digest(self) -> str:
        """Return a hash of the verifier, the graders and the hard assertion. It leaves out the rubric."""
        verifier = self.verifier.digest if self.verifier else None
        graders = [grader.digest for grader in self.graders]
        return digest_of(verifier, graders, [self.hard_assertion, self.assertion_files.digest])


@frozen
class UserSpec:
    """The description of a simulated user. The agent learns only the parts of it that it asks about."""

    brief: str  # The user's goal, and the facts that the user knows.
    turns: int = 8  # The maximum number of replies in one trial.


@frozen
class Case:
    """One task for an agent, and how its result is graded."""

    name: str  # It is safe as a file name, and unique within its subject or suite.
    origin: str  # The file that the case was read from, for messages.
    task: Task
    grading: Grading
    notes: tuple[str, ...] = ()  # Warnings about how the case was read.
    # "root" or "network", if the format's own runner gives them by default. The user must still allow them.
    assumed_permissions: tuple[str, ...] = ()
    # What the case relies on and will not get, each as a noun phrase. A run lists these when it starts.
    not_provided: tuple[str, ...] = ()
    user: UserSpec | None = None
    provenance: Provenance | None = None

    @property
    def needs_judge(self) -> bool:
        """Return whether the case needs the judge's model, for a rubric or to play the simulated user."""
        return bool(self.grading.rubric or self.user)

    def run_digest(self, task: Task) -> str:
        """Return a hash of what shapes the agent's run: the simulated user, and the task of one arm."""
        return digest_of(task.digest, self.user.brief, self.user.turns) if self.user else task.digest

    @property
    def digest(self) -> str:
        """Return a hash of the case's task and grading."""
        return digest_of(
            self.run_digest(self.task), self.grading.checks_digest, self.grading.rubric, self.grading.expected
        )
