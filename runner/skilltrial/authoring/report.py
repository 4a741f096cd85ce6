"""What `init --json` prints: the cases that were written, or with --dry-run the estimate."""

from collections.abc import Sequence

from attrs import frozen

from skilltrial_core.records.provenance import KeptAs
from skilltrial_core.records.subjects import SubjectKind

TEMPLATE, SESSION = "template", "session"  # the sources of the cases that no author wrote


@frozen(kw_only=True)
class SavedCase:
    """A case that `init` kept."""

    name: str
    source: str  # description, body, converted, template or session
    path: str  # its folder, from the repository's root
    graded_by: tuple[str, ...] = ("rubric",)  # verifier, rubric or both
    kept_as: KeptAs | None = None  # null if no pilot showed how hard it is
    overdoing: bool = False
    pilot_passed: int | None = None  # how many trials passed without the skill, or null with no pilot
    pilot_failed: int | None = None


@frozen(kw_only=True)
class DroppedDraft:
    """A draft that `init` did not keep."""

    name: str
    reason: str
    source: str


@frozen(kw_only=True)
class CostEstimate:
    """The most runs of an agent that some work takes, and its cost, which is null if a price is unknown."""

    runs: int
    cost_usd_low: float | None = None
    cost_usd_high: float | None = None


@frozen(kw_only=True)
class SkillReport:
    """What `init` wrote for one skill or instruction file."""

    skill: str
    path: str
    kind: SubjectKind = SubjectKind.SKILL
    kept: tuple[SavedCase, ...] = ()
    dropped: tuple[DroppedDraft, ...] = ()
    triggers: int = 0  # how many trigger queries were added
    triggers_file: str | None = None
    dockerfile: str | None = None  # its path, or null if no Dockerfile was written
    repaired: int = 0  # how many faulty drafts passed the checks after they went back to the author
    unexercised_sections: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # the parts of a session that were left out or changed
    next_run: CostEstimate | None = None  # what `skilltrial run` will take, with all the skill's cases
    incomplete: str | None = None  # why the work for this skill failed or stopped short


@frozen(kw_only=True)
class InitReport:
    """What `init --json` prints. Its `skill`, `path` and `dockerfile` are null unless it has one skill."""

    format: int = 1
    skill: str | None = None
    path: str | None = None
    skills: tuple[SkillReport, ...] = ()
    cases: tuple[str, ...] = ()  # the folders of all the kept cases
    dockerfile: str | None = None
    left_out: tuple[str, ...] = ()
    model: str | None = None  # the author's model, or "command", or null if there was no author
    cost_usd: float | None = None  # what the author and the pilots cost in this command
    workflow: str | None = None  # the workflow file, if --ci wrote one
    interrupted: bool = False

    @classmethod
    def of(cls, skills: Sequence[SkillReport]) -> "InitReport":
        """Return the report of these skills, with the keys that summarise them."""
        only = skills[0] if len(skills) == 1 else None
        return cls(
            skill=only.skill if only else None,
            path=only.path if only else None,
            skills=tuple(skills),
            cases=tuple(case.path for skill in skills for case in skill.kept),
            dockerfile=only.dockerfile if only else None,
            left_out=tuple(line for skill in skills for line in skill.left_out),
        )


@frozen(kw_only=True)
class SkillEstimate:
    """What `init` would do for one skill or instruction file."""

    skill: str
    path: str
    cases: int  # how many would be kept at most, besides converted evals
    drafts: int = 0
    evals_to_convert: tuple[str, ...] = ()
    author: CostEstimate = CostEstimate(runs=0, cost_usd_low=0, cost_usd_high=0)
    pilot: CostEstimate = CostEstimate(runs=0, cost_usd_low=0, cost_usd_high=0)
    problem: str | None = None  # why no case can be written for it


@frozen(kw_only=True)
class InitEstimate:
    """What `init --dry-run --json` prints. With no author, each skill would get the starter case."""

    format: int = 1
    author: str | None = None
    skills: tuple[SkillEstimate, ...] = ()
