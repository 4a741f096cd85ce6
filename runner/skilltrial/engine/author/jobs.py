"""The work that is given to an author, and what comes back from it."""

from collections.abc import Mapping

from attrs import field, frozen

from skilltrial.case import Environment
from skilltrial.tree import Tree, digest_of
from skilltrial_core.records.bundle import Ending, Usage

DEFAULT_TIMEOUT = 1800.0  # seconds


@frozen(kw_only=True)
class AuthorJob:
    """One run of the author in a sandbox. It needs an author that uses tools."""

    name: str  # It names the job in progress messages, as in "review: draft 2". It is not part of the key.
    instructions: str  # The agent's prompt. A command reads it on stdin.
    workspace: Tree = Tree()  # The files in the workspace at the start.
    # Folders that are mounted read-only, by the name of the variable that holds each one's path.
    folders: Mapping[str, Tree] = field(factory=dict, hash=False)
    variables: Mapping[str, str] = field(factory=dict, hash=False)
    # The image. The author never gets root or the network, whatever this asks for.
    environment: Environment = Environment()
    hidden_skills: tuple[str, ...] = ()  # The names of skills whose copies are removed from the image.
    timeout: float = DEFAULT_TIMEOUT  # --author-timeout overrides it.
    attempt: str = ""  # Jobs that differ only in this label are run and stored separately.

    @property
    def digest(self) -> str:
        """Return a hash of what the author is given, except the image and the timeout."""
        folders = {variable: tree.digest for variable, tree in self.folders.items()}
        return digest_of(
            self.instructions,
            [self.workspace.digest, folders, dict(self.variables), self.environment.digest],
            self.attempt,
        )


@frozen(kw_only=True)
class TextJob:
    """One call of the author's model, whose reply is the result. It is for an author without tools."""

    name: str  # It names the job in progress messages. It is not part of the key.
    prompt: str
    system: str = ""
    # The text that the reply starts with. A local model continues it, and any other model is asked to.
    opening: str = ""
    max_tokens: int = 1000  # A hosted model gets more, because it may think before it answers.
    temperature: float = 0.7
    may_be_cut: bool = False  # The start of the reply is enough, so reaching `max_tokens` gives no warning.
    attempt: str = ""  # Jobs that differ only in this label are run and stored separately.

    @property
    def digest(self) -> str:
        """Return a hash of the request."""
        return digest_of(
            self.system, self.prompt, self.opening, self.max_tokens, self.temperature, self.attempt
        )


Job = AuthorJob | TextJob


@frozen
class RejectedPath:
    """A file or folder that the author wrote and that was not accepted."""

    path: str  # Relative to the workspace. Characters that cannot be printed are escaped.
    reason: str  # A clause, such as "it is a symbolic link".

    def __str__(self) -> str:
        return f"{self.path} was not accepted, because {self.reason}"


@frozen(kw_only=True)
class AuthorResult:
    """What one job produced. Its secrets are masked."""

    ending: Ending
    reply: str = ""  # The author's last message. For a `TextJob`, it includes the opening.
    # The whole workspace after the job, without the rejected changes. After an error, it is as it started.
    files: Tree = Tree()
    rejected: tuple[RejectedPath, ...] = ()
    error: str | None = None
    usage: Usage = Usage()
    reused: bool = False  # It came from the store, so this command did not pay for it.

    @property
    def problem(self) -> str | None:
        """Return why the author did not finish, as a clause for a message, or None if it finished."""
        if self.ending is Ending.FINISHED:
            return None
        return f"the author failed: {self.error}" if self.error else f"the author ran {self.ending.value}"

    def rejected_in(self, folder: str) -> tuple[RejectedPath, ...]:
        """Return the rejected paths that are this folder or are inside it."""
        return tuple(each for each in self.rejected if f"{each.path}/".startswith(f"{folder}/"))


@frozen(kw_only=True)
class AuthorEstimate:
    """How many jobs must run, and what they are likely to cost. The costs are None if no price is known."""

    jobs_to_run: int
    jobs_reused: int
    cost_usd_low: float | None
    cost_usd_high: float | None
