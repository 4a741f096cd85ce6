"""Define what an author is asked to draft for one subject, and the interface for asking it.

Each draft has a source. For `description`, the author sees only the subject's front matter. For `body`, it
sees the whole subject. A `converted` draft is made from an eval that skilltrial cannot read.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from attrs import frozen

from skilltrial.authoring.cases.unread_evals import FoundEval, UnreadEvals
from skilltrial.case import Environment, SubjectFiles
from skilltrial.engine.author.jobs import AuthorResult, Job
from skilltrial.engine.author.runner import Author
from skilltrial.errors import RunStopped
from skilltrial.sources.cases.drafts import CaseDraft
from skilltrial.sources.formats.protocol import TriggerQuery
from skilltrial.sources.subjects import Subject, pieces
from skilltrial.tree import Tree
from skilltrial_core.records.provenance import CaseSource

SOURCES = (CaseSource.DESCRIPTION, CaseSource.BODY)

# Some drafts are faulty and some always pass without the skill, so more are drafted than are kept.
_DRAFTS_PER_KEPT_CASE = 1.5


@frozen(kw_only=True)
class Assignment:
    """Everything that the author's instructions are made from."""

    subject: Subject
    files: SubjectFiles
    wanted: int  # how many cases are to be kept
    existing_prompts: tuple[str, ...] = ()
    # The existing prompts that were written without seeing the body. Only these are shown to the author of
    # the source `description`, because the others could reveal the body.
    prompts_from_description: tuple[str, ...] = ()
    other_skills: tuple[Subject, ...] = ()  # the skills that near misses come from
    evals: UnreadEvals = UnreadEvals()
    environment: Environment = Environment()  # the image that the cases share
    repository: Tree = Tree()  # what a case with `repository` gets, if such cases are offered
    agent_has_tools: bool = True  # whether the agent under test can read and write files
    has_judge: bool = True  # whether the pilot and `run` have a judge that can grade a rubric
    attempt: str = ""  # It changes after each finished `init`, so that the next one gets new drafts.

    @property
    def drafts_per_source(self) -> int:
        """Return how many drafts each of the two sources is asked for."""
        return math.ceil(self.wanted * _DRAFTS_PER_KEPT_CASE / len(SOURCES))

    @property
    def overdoing_drafts(self) -> int:
        """Return how many drafts from the body should test that the subject is not applied too eagerly."""
        return math.ceil(self.drafts_per_source / 4) if self.drafts_per_source > 1 else 0

    @property
    def wants_triggers(self) -> bool:
        """Return whether an agent decides when to load the subject, which is what a trigger set tests."""
        return self.files.kind.is_invoked

    @property
    def sections(self) -> list[str]:
        """Return the names of the sections of the subject's main file."""
        return [part.text for part in pieces.split_into_parts(self.files) if part.start is not None]

    @property
    def unconverted(self) -> list[FoundEval]:
        """Return the evals in unsupported formats whose prompt was recognised and that have no case yet."""
        return self.evals.without_case(self.existing_prompts)

    @property
    def wants_conversion(self) -> bool:
        """Return whether there are evals in unsupported formats that may have no case yet."""
        return bool(self.unconverted if self.evals.found else self.evals.paths)


@frozen
class FaultyDraft:
    """A draft that cannot be kept as it is. The reason is one line, for the user and for the author."""

    draft: CaseDraft
    reason: str


@frozen
class Drafts:
    """The drafts of one round: those to check, and those that are already known to be faulty."""

    to_check: tuple[CaseDraft, ...] = ()
    faulty: tuple[FaultyDraft, ...] = ()


class Drafter(ABC):
    """Asks an author for one subject's drafts. Call `draft` and then `repair`, once each."""

    def __init__(self, author: Author, assignment: Assignment) -> None:
        self.author = author
        self.assignment = assignment
        self.triggers: list[TriggerQuery] = []
        self.failures: list[str] = []  # a sentence for each source whose author ended in an error
        self.warnings: list[str] = []

    @abstractmethod
    def job_counts(self) -> tuple[int, int]:
        """Return the fewest and the most jobs that `draft` and `repair` run together."""

    def notice(self) -> str | None:
        """Return what the user should know before the author starts, if anything."""
        return None

    @abstractmethod
    def draft(self) -> Drafts:
        """Return the first drafts of every source, and fill `triggers`."""

    @abstractmethod
    def repair(self, faulty: Sequence[FaultyDraft]) -> Drafts:
        """Send these drafts back to the author with the reasons. One that is not changed stays faulty."""

    def _run(self, jobs: Sequence[Job]) -> list[AuthorResult]:
        """Run jobs and return their results. Raise `RunStopped` if one of them was stopped."""
        results, stopped = self.author.run(jobs)
        if None in results:
            raise RunStopped(stopped)
        return [result for result in results if result]
