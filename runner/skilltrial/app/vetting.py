"""Decide which drafted cases `init` keeps: check each one, run a pilot without the skill, and choose."""

from collections.abc import Iterator, Sequence
from functools import partial

from attrs import evolve, frozen

from skilltrial.app import pilot
from skilltrial.authoring.cases.assignment import FaultyDraft
from skilltrial.authoring.saving import unused_name
from skilltrial.case import Case
from skilltrial.checks import static
from skilltrial.checks.drafts import fairness, in_sandbox, repeats, safety
from skilltrial.engine import instruction_checks, preflight
from skilltrial.engine.context import RunContext
from skilltrial.engine.plan import ArmPlan
from skilltrial.engine.scheduling import pool
from skilltrial.errors import RunStopped, SandboxUnavailable, UserError
from skilltrial.sources import cases
from skilltrial.sources.cases import drafts
from skilltrial.sources.cases.drafts import CaseDraft
from skilltrial.sources.formats.case_md.importer import PARTS
from skilltrial.sources.parsing import names
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject
from skilltrial.sources.subjects.coverage import SectionIndex
from skilltrial.text import one_line
from skilltrial.tree import Tree
from skilltrial_core.analysis import case_choice
from skilltrial_core.analysis.case_choice import Candidate, PilotResult
from skilltrial_core.records.bundle import NONE
from skilltrial_core.records.provenance import CaseSource, KeptAs, Provenance, is_guard
from skilltrial_core.text import capitalize, plural


@frozen
class ValidDraft:
    """A draft that passed every check. Its name is unique among the subject's cases."""

    draft: CaseDraft
    case: Case


@frozen
class KeptCase:
    """A case to save. Its `files` have its provenance in the front matter of `case.md`."""

    name: str
    files: Tree
    case: Case
    provenance: Provenance
    pilot: PilotResult | None  # None if the case had no pilot


@frozen
class ChosenCases:
    """The result of the pilot: the kept and dropped drafts, and the sections that no case exercises."""

    kept: tuple[KeptCase, ...]
    dropped: tuple[FaultyDraft, ...]
    unexercised: tuple[str, ...]
    stopped: str | None = None  # Why the pilot stopped early. Only converted cases are then kept.
    pilot_error: str | None = None  # set if every trial of the pilot ended in an error


class Vetter:
    """Checks the drafts of one subject, remembers the valid ones, and then chooses among them.

    The context must have been opened with the default agent and model, which run the pilot. `shared_files`
    are files that will be saved beside the case folders, such as a Dockerfile.
    """

    def __init__(
        self,
        context: RunContext,
        repo: Repository,
        subject: Subject,
        all_subjects: Sequence[Subject],
        shared_files: Tree | None = None,
    ) -> None:
        self._context = context
        self._repo = repo
        self._subject = subject
        self._load = partial(drafts.load, repo, subject, all_subjects, shared_files=shared_files or Tree())
        self._installed = subject.load_files(repo)
        self._agent_name = context.agent_for(ArmPlan(NONE, None)).agent.name
        if not self._installed.kind.is_invoked:
            instruction_checks.require_agent_reads(self._installed, self._agent_name)
        self._sections = SectionIndex(self._installed)
        self.existing = cases.read(repo, subject, all_subjects).cases
        self.valid: list[ValidDraft] = []

    def check(self, new_drafts: Sequence[CaseDraft]) -> list[FaultyDraft]:
        """Add the valid drafts to `valid`, and return the faulty ones. No model is called."""
        faulty = []
        readable = []
        for draft in new_drafts:
            try:
                case = self._load(draft)
                reasons = list(self._static_faults(draft, case))
            except UserError as error:
                reasons = [str(error)]
            if reasons:
                faulty.append(self._drop(draft, reasons))
            else:
                readable.append(ValidDraft(draft, case))
        # The new drafts are compared with each other last. Otherwise a valid draft could be dropped because
        # it repeats a faulty one.
        for each, reasons in zip(readable, self._try_in_sandboxes(readable), strict=True):
            if reasons := reasons or list(self._repeats(each.case)):
                faulty.append(self._drop(each.draft, reasons))
            else:
                self.valid.append(self._with_free_name(each))
        return faulty

    def select(self, wanted: int) -> ChosenCases:
        """Run the pilot, and choose at most `wanted` of the valid cases. Converted cases are all kept too."""
        drafted = [each for each in self.valid if each.draft.source is not CaseSource.CONVERTED]
        to_pilot = [each.case for each in drafted]
        results, stopped = pilot.run(self._context, self._subject, self._installed, to_pilot)
        candidates = [
            Candidate(
                case.name, each.draft.source, results.get(case.name, PilotResult()), _is_overdoing(case)
            )
            for each, case in zip(drafted, to_pilot, strict=True)
            if not stopped
        ]
        guards = sum(is_guard(case.provenance) for case in self.existing)
        choice = case_choice.choose(
            candidates, wanted, existing_cases=len(self.existing), existing_guards=guards
        )
        kept, dropped = [], []
        for each in self.valid:
            name = each.case.name
            if name in choice.dropped:
                dropped.append(self._drop(each.draft, [choice.dropped[name]]))
            elif name in choice.kept or each.draft.source is CaseSource.CONVERTED:
                kept.append(self._keep(each, choice.kept.get(name), results.get(name)))
        unexercised = self._sections.unexercised([*self.existing, *(each.case for each in kept)])
        errors = [result.error for result in results.values()]
        pilot_error = errors[0] if errors and all(errors) else None
        return ChosenCases(tuple(kept), tuple(dropped), unexercised, stopped, pilot_error)

    def _static_faults(self, draft: CaseDraft, case: Case) -> Iterator[str]:
        """Yield the faults that can be found without running anything."""
        subject = self._subject
        yield from safety.faults(case, draft.files)
        yield from (problem.message for problem in static.faults_of_draft(subject, case))
        if stray := _stray_files(draft.files):
            yield f"The agent does not get {', '.join(stray)}. Move each into fixture/, or remove it."
        if case.grading.verifier and not case.grading.solution:
            yield "It has no reference solution to test its verifier on. Add verifier/solve.sh."
        refusal = preflight.agent_refusal(case, self._agent_name)
        if not (refusal or self._installed.kind.is_invoked):
            refusal = instruction_checks.case_refusal(self._installed, case, self._agent_name)
        if refusal:
            yield refusal.reason
        yield from fairness.faults(case, draft.files, subject, self._installed)
        if draft.source is not CaseSource.CONVERTED:  # A converted prompt is the user's, word for word.
            yield from fairness.prompt_faults(case, subject, self._installed)
        yield from self._repeats(case)

    def _repeats(self, case: Case) -> Iterator[str]:
        """Yield a reason if the case repeats an existing case or a valid draft."""
        if original := repeats.find_original(case, [*self.existing, *(each.case for each in self.valid)]):
            yield f"It repeats the case {original.name}. Write a different task."

    def _try_in_sandboxes(self, readable: Sequence[ValidDraft]) -> list[list[str]]:
        """Try the cases in parallel, and return the faults of each."""
        if not readable:
            return []
        context = self._context
        context.reporter.say(f"Trying the images and verifiers of {plural(len(readable), 'draft')}.")
        found, stopped = pool.run_all(context, (partial(self._try, each) for each in readable))
        if stopped == pool.INTERRUPTED:
            raise KeyboardInterrupt
        if None in found:
            raise RunStopped(stopped) if context.stopped else SandboxUnavailable(stopped)
        return [reasons or [] for reasons in found]

    def _try(self, each: ValidDraft) -> list[str]:
        """Return the faults that one case shows in a sandbox."""
        may_quote_answer = _is_overdoing(each.case) or each.draft.source is CaseSource.CONVERTED
        case = each.case
        if safety.own_dockerfile(case, each.draft.files) and not self._context.settings.allow_network:
            environment = evolve(case.task.environment, build_offline=True)
            case = evolve(case, task=evolve(case.task, environment=environment))
        return in_sandbox.faults(self._context, self._subject, case, may_quote_answer=may_quote_answer)

    def _with_free_name(self, each: ValidDraft) -> ValidDraft:
        """Return the case under a name that no case, valid draft or file in the folder of cases has."""
        taken = [case.name for case in self.existing] + [other.case.name for other in self.valid]
        taken += self._repo.disk.names(cases.default_folder(self._subject))
        folded = set(map(names.fold_case, taken))
        name = unused_name(each.case.name, lambda option: names.fold_case(option) in folded)
        if name == each.draft.name:
            return each
        draft = evolve(each.draft, name=name)
        return ValidDraft(draft, self._load(draft))

    def _keep(self, each: ValidDraft, kept_as: KeptAs | None, result: PilotResult | None) -> KeptCase:
        """Return the case to keep, with its provenance. The author sets only `overdoing` and `sections`."""
        provenance = Provenance(
            source=each.draft.source,
            written_by=each.draft.written_by,
            kept_as=kept_as,
            overdoing=_is_overdoing(each.case),
            sections=self._sections.exercised_by(each.case),
        )
        files = drafts.with_provenance(each.draft.files, provenance)
        return KeptCase(each.case.name, files, evolve(each.case, provenance=provenance), provenance, result)

    def _drop(self, draft: CaseDraft, reasons: Sequence[str]) -> FaultyDraft:
        """Return a dropped draft. Its reasons become sentences, with paths relative to its folder."""
        folder = f"{cases.default_folder(self._subject)}/{draft.name}"
        sentences = []
        for reason in reasons:
            line = one_line(reason).removeprefix(f"{folder}: ").removeprefix(f"{folder}/case.md: ")
            line = line.replace(f"{folder}/", "")
            first_word = line.partition(" ")[0]
            line = capitalize(line) if first_word.isalpha() else line
            sentences.append(line if line.endswith((".", "?")) else f"{line}.")
        return FaultyDraft(draft, " ".join(dict.fromkeys(sentences)))


def _is_overdoing(case: Case) -> bool:
    """Return whether the case is marked as testing that the agent does not apply the skill too eagerly."""
    return bool(case.provenance and case.provenance.overdoing)


def _stray_files(files: Tree) -> list[str]:
    """Return the names in a case's folder that the case does not use, apart from notes."""
    present = sorted({entry.path.partition("/")[0] for entry in files.entries})
    if "dockerfile" in map(str.lower, present):
        return []
    known = tuple(map(str.lower, PARTS))
    return [
        name
        for name in present
        if name.lower() not in known and not name.lower().startswith(("readme", "notes"))
    ]
