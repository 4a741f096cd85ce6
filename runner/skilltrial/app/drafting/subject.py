"""Write one subject's cases: draft them, check them, repair the faulty ones once, choose and save."""

from collections import Counter
from collections.abc import Iterator, Sequence

from attrs import evolve, frozen

from skilltrial import sandboxes
from skilltrial.app.drafting import own_code
from skilltrial.app.request import CommandRequest
from skilltrial.app.vetting import KeptCase, Vetter
from skilltrial.authoring import start
from skilltrial.authoring.cases import trigger_set, unread_evals
from skilltrial.authoring.cases.assignment import Assignment, Drafter, Drafts, FaultyDraft
from skilltrial.authoring.cases.with_text import TextDrafter
from skilltrial.authoring.cases.with_tools import ToolDrafter
from skilltrial.authoring.report import DroppedDraft, SavedCase, SkillReport
from skilltrial.authoring.saving import CaseFolder
from skilltrial.case import Environment
from skilltrial.engine import instruction_checks
from skilltrial.engine.author.runner import Author
from skilltrial.engine.context import RunContext
from skilltrial.engine.plan import ArmPlan
from skilltrial.errors import RunStopped, UserError
from skilltrial.sources import cases
from skilltrial.sources.cases import drafts, triggers
from skilltrial.sources.cases.drafts import CaseDraft
from skilltrial.sources.formats.case_md import sections
from skilltrial.sources.formats.protocol import TriggerQuery
from skilltrial.sources.formats.table import OWN_FILE
from skilltrial.sources.formats.workspace.shared_environment import DOCKERFILE, SETUP
from skilltrial.sources.parsing import names, text
from skilltrial.sources.subjects import Subject, skills_among
from skilltrial.tree import Tree
from skilltrial_core.records.bundle import NONE
from skilltrial_core.records.provenance import CaseSource
from skilltrial_core.text import name_cases, plural

PILOT_ARM = ArmPlan(NONE, None)

# Each valid draft costs a pilot, so their number is limited. The limit for one source is twice the number
# that the author was asked for, and at least this many.
_MIN_PILOTED_PER_SOURCE = 15
# A case folder with one of these names would be taken for a file that all the cases share.
_RESERVED_NAMES = frozenset(map(names.fold_case, (DOCKERFILE, SETUP, OWN_FILE, trigger_set.FILE)))

_CHANGED_PROMPT = "Its prompt is not word for word a prompt of the original evals. Copy that prompt whole."
_NOT_CONVERTED = "The author did not convert this eval of {file}."
_RESERVED_NAME = "Its folder has the name of a file that the cases share. Rename it."
_TOO_MANY = "It passed every check, but the author wrote many more drafts than it was asked for."


@frozen
class ReadyToSave:
    """The cases and trigger queries that are ready to be saved, and the report without them."""

    cases: tuple[KeptCase, ...]
    triggers: tuple[TriggerQuery, ...]
    report: SkillReport


class SubjectDrafting:
    """Writes one subject's cases. Creating it only reads files. Call `prepare`, `run` and then `save`."""

    def __init__(
        self,
        request: CommandRequest,
        context: RunContext,
        author: Author,
        subject: Subject,
        all_subjects: Sequence[Subject],
        wanted: int,
    ) -> None:
        repo, settings = request.repo, request.settings
        self._request = request
        self._context = context
        self._author = author
        self._subject = subject
        self._all_subjects = all_subjects
        self._folder = CaseFolder(repo, subject)
        existing = cases.read(repo, subject, all_subjects)
        agent, files = context.agent_for(PILOT_ARM), subject.load_files(repo)
        if files.workspace_files:
            instruction_checks.require_agent_reads(files, agent.agent.name)
        self._starters = start.unedited_starters(repo, subject)
        self._known_queries = [trigger.query for trigger in triggers.load(repo, subject)]
        # A Dockerfile would replace the image of --image, and a sandbox without containers would refuse it.
        may_build = sandboxes.traits(settings.sandbox).isolated and not settings.image
        dockerfile = start.missing_dockerfile(repo, subject) if may_build else None
        self._shared_files = Tree.of({DOCKERFILE: dockerfile} if dockerfile else {})
        self.assignment = Assignment(
            subject=subject,
            files=files,
            wanted=wanted,
            existing_prompts=tuple(case.task.turns[0] for case in existing.cases),
            prompts_from_description=tuple(
                case.task.turns[0]
                for case in existing.cases
                if case.provenance and case.provenance.source is CaseSource.DESCRIPTION
            ),
            other_skills=tuple(trigger_set.similar_skills(subject, skills_among(all_subjects))),
            evals=unread_evals.collect(repo, subject, existing.refused, request.reporter.warn),
            agent_has_tools=not (agent.access and agent.access.text_only),
            has_judge=context.judge_access is not None,
        )

    def new_drafter(self) -> Drafter:
        """Return the drafter that suits the author."""
        return (ToolDrafter if self._author.uses_tools else TextDrafter)(self._author, self.assignment)

    def prepare(self, attempt: str, *, on_repository: bool | None) -> None:
        """Do everything that can fail before the author is paid. Raise `UserError` if something does."""
        self._folder.require_writable()
        self.assignment = evolve(
            self.assignment,
            attempt=attempt,
            environment=self._build_environment(),
            repository=self._repository_files(on_repository),
        )

    def run(self) -> ReadyToSave:
        """Ask the author for cases, and check and choose them. Raise `RunStopped` if the work is stopped."""
        reporter, drafter = self._request.reporter, self.new_drafter()
        vetter = Vetter(
            self._context, self._request.repo, self._subject, self._all_subjects, self._shared_files
        )
        if notice := drafter.notice():
            reporter.warn(notice)
        faulty = self._check(vetter, drafter.draft())
        valid_at_first = len(vetter.valid)
        if faulty:
            reporter.say(f"Returning {plural(len(faulty), 'faulty draft')} to the author, with the reasons.")
        faulty = self._check(vetter, drafter.repair(faulty))
        repaired = len(vetter.valid) - valid_at_first
        faulty += self._drop_surplus(vetter)
        selection = vetter.select(self.assignment.wanted)
        if selection.stopped:
            raise RunStopped(selection.stopped)
        # If every trial had an error, the agent is the likely cause. Stopping lets the next command try the
        # same drafts again.
        if selection.pilot_error:
            raise RunStopped(f"no trial of the pilot could be run: {selection.pilot_error}")
        for warning in [*drafter.warnings, *self._warnings(drafter, selection.kept)]:
            reporter.warn(f"{self._subject.name}: {warning}")
        faulty += selection.dropped
        has_cases = bool(selection.kept) or len(self.assignment.existing_prompts) > len(self._starters)
        report = SkillReport(
            skill=self._subject.name,
            path=self._subject.path,
            kind=self._subject.kind,
            dropped=(*map(_dropped, faulty), *self._not_converted(selection.kept, faulty)),
            repaired=repaired,
            unexercised_sections=selection.unexercised,
            incomplete=next(iter(drafter.failures), None if has_cases else "No draft could be kept."),
        )
        return ReadyToSave(selection.kept, tuple(drafter.triggers), report)

    def save(self, ready: ReadyToSave) -> SkillReport:
        """Save the kept cases, the Dockerfile that they were tried with, and the new trigger queries."""
        folder = self._folder
        shared = self._shared_files.get(DOCKERFILE) if ready.cases else None
        dockerfile = folder.add_file(DOCKERFILE, shared.data) if shared else None
        kept = tuple(_saved(each, folder.add_case(each.name, each.files)) for each in ready.cases)
        prompts = [*self.assignment.existing_prompts, *(each.case.task.turns[0] for each in ready.cases)]
        queries = trigger_set.select_new(ready.triggers, [*self._known_queries, *prompts])
        file = folder.add_file(trigger_set.FILE, trigger_set.to_json(queries)) if queries else None
        return evolve(
            ready.report, kept=kept, triggers=len(queries), triggers_file=file, dockerfile=dockerfile
        )

    def _warnings(self, drafter: Drafter, kept: Sequence[KeptCase]) -> Iterator[str]:
        """Yield warnings for a missing trigger set, cases that lack a judge, and unedited starter cases."""
        if self.assignment.wants_triggers and not drafter.triggers:
            yield "The author wrote no usable trigger set."
        judged = [each.name for each in kept if each.case.needs_judge]
        if judged and not self.assignment.has_judge:
            yield (
                f"There is no capable judge for {name_cases(judged)}, so `run` would be inconclusive. "
                "Give `run` a hosted judge, or --judge-model SmolLM3-3B."
            )
        for folder in self._starters if kept else ():
            yield f"{folder} still has the placeholder prompt. Delete it, or `run` will count it as a case."

    def _build_environment(self) -> Environment:
        """Build the image that a new case gets, in which the author works too, and return its environment."""
        subject = self._subject
        example = CaseDraft("starter", start.starter(subject), CaseSource.BODY, self._author.name)
        case = drafts.load(self._request.repo, subject, self._all_subjects, example, self._shared_files)
        try:
            self._context.sandbox_provider.ensure_image(case.task.environment, without=[subject.install_name])
        except UserError as error:
            if not self._shared_files:
                raise
            raise UserError(
                f"{subject.path}: the Dockerfile for its packages does not build: {str(error).rstrip('.')}. "
                f"Write it with `skilltrial init {subject.name} --dockerfile`, correct it, and try again."
            ) from None
        return case.task.environment

    def _repository_files(self, asked: bool | None) -> Tree:
        """Return the repository's files if the author is to write cases on them, or else an empty tree.

        `asked` is True for --repository, False for --no-repository, and None if neither was given.
        """
        is_wanted = own_code.belongs_to_the_project(self._subject) if asked is None else asked
        if not is_wanted or not (asked or self.assignment.agent_has_tools):
            return Tree()
        try:
            return own_code.files_for_author(self._request.repo, self._subject)
        except UserError as error:
            if asked:
                raise
            self._request.reporter.warn(f"No case can use the repository as its workspace: {error}")
            return Tree()

    def _check(self, vetter: Vetter, batch: Drafts) -> list[FaultyDraft]:
        """Check one round of drafts. The vetter keeps the valid ones, and the others are returned."""
        faulty, to_vet = list(batch.faulty), []
        for draft in batch.to_check:
            turns = _turns_of(draft) if draft.source is CaseSource.CONVERTED else ()
            if names.fold_case(draft.name) in _RESERVED_NAMES:
                faulty.append(FaultyDraft(draft, _RESERVED_NAME))
            elif not all(map(self.assignment.evals.has_prompt, turns)):
                faulty.append(FaultyDraft(draft, _CHANGED_PROMPT))
            else:
                to_vet.append(own_code.with_pinned_commit(draft, self._request.repo))
        return faulty + vetter.check(to_vet)

    def _drop_surplus(self, vetter: Vetter) -> list[FaultyDraft]:
        """Remove the valid drafts that are over the limit for the pilot, and return them."""
        limit = max(2 * self.assignment.drafts_per_source, _MIN_PILOTED_PER_SOURCE)
        counts: Counter[CaseSource] = Counter()
        surplus = []
        for each in list(vetter.valid):
            counts[each.draft.source] += 1
            if counts[each.draft.source] > limit and each.draft.source is not CaseSource.CONVERTED:
                vetter.valid.remove(each)
                surplus.append(FaultyDraft(each.draft, _TOO_MANY))
        return surplus

    def _not_converted(self, kept: Sequence[KeptCase], faulty: Sequence[FaultyDraft]) -> list[DroppedDraft]:
        """Return an entry of the report for each recognised eval that the author did not convert."""
        converted = [each.draft for each in faulty if each.draft.source is CaseSource.CONVERTED]
        prompts = [
            *self.assignment.existing_prompts,
            *(turn for each in converted for turn in _turns_of(each)),
        ]
        prompts += [turn for each in kept for turn in each.case.task.turns]
        return [
            DroppedDraft(
                name=found.name or text.excerpt(found.prompt, 30),
                reason=_NOT_CONVERTED.format(file=found.file),
                source=CaseSource.CONVERTED.value,
            )
            for found in self.assignment.evals.without_case(prompts)
            if found.name not in {draft.name for draft in converted}
        ]


def _turns_of(draft: CaseDraft) -> tuple[str, ...]:
    """Return what the user says in a draft, or nothing if it cannot be read. The checks report why."""
    main = drafts.case_file(draft.files)
    try:
        return sections.parse(text.decode(main.data, main.path), main.path).turns if main else ()
    except UserError:
        return ()


def _dropped(faulty: FaultyDraft) -> DroppedDraft:
    """Return the report's entry for a draft that is not kept."""
    return DroppedDraft(name=faulty.draft.name, reason=faulty.reason, source=faulty.draft.source.value)


def _saved(kept: KeptCase, path: str) -> SavedCase:
    """Return the report's entry for a case that was saved in the folder `path`."""
    grading, provenance = kept.case.grading, kept.provenance
    graders = {"verifier": grading.has_verifier, "rubric": bool(grading.rubric)}
    return SavedCase(
        name=path.rpartition("/")[2],
        source=str(provenance.source),
        path=path,
        graded_by=tuple(name for name, is_used in graders.items() if is_used),
        kept_as=provenance.kept_as,
        overdoing=provenance.overdoing,
        pilot_passed=kept.pilot.passed if kept.pilot else None,
        pilot_failed=kept.pilot.failed if kept.pilot else None,
    )
