"""Draft cases with an author that runs in a sandbox and writes case folders."""

from collections.abc import Iterator, Sequence

from attrs import evolve

from skilltrial.authoring.cases import instructions, trigger_set
from skilltrial.authoring.cases.assignment import SOURCES, Assignment, Drafter, Drafts, FaultyDraft
from skilltrial.case import SubjectFiles
from skilltrial.engine.author.jobs import AuthorJob, AuthorResult
from skilltrial.engine.author.runner import Author
from skilltrial.errors import UserError
from skilltrial.sources.cases.drafts import CaseDraft
from skilltrial.sources.formats.workspace.shared_environment import DOCKERFILE, SETUP
from skilltrial.sources.parsing import frontmatter, text
from skilltrial.text import one_line
from skilltrial.tree import Tree
from skilltrial_core.records.provenance import CaseSource
from skilltrial_core.text import join_names

_SHARED_FILES = (DOCKERFILE, SETUP)


class ToolDrafter(Drafter):
    """Runs one job for each source, and a second one for each source that has faulty drafts."""

    def __init__(self, author: Author, assignment: Assignment) -> None:
        super().__init__(author, assignment)
        # Converted cases come first, so that they are kept and a drafted case that repeats one is dropped.
        self._sources = [*([CaseSource.CONVERTED] if assignment.wants_conversion else []), *SOURCES]
        self._first_drafts: list[CaseDraft] = []
        # By source: a trigger set that could not be parsed, and the reason.
        self._faulty_triggers: dict[CaseSource, tuple[Tree, str]] = {}

    def job_counts(self) -> tuple[int, int]:
        """Return the number of jobs if no draft is faulty, and if every source has a faulty one."""
        return len(self._sources), 2 * len(self._sources)

    def draft(self) -> Drafts:
        """Run the author once for each source, and return the case folders that it left."""
        jobs = [self._job(each, instructions.for_drafts(self.assignment, each)) for each in self._sources]
        to_check, faulty = [], []
        for source, result in zip(self._sources, self._run(jobs), strict=True):
            if result.error:
                self.failures.append(f"The author failed on {_describe(source)}: {one_line(result.error)}")
                continue
            self._read_triggers(source, result)
            self._warn_of_unused_work(source, result)
            for draft in self._drafts_in(source, result):
                if any(
                    (other.name, other.files) == (draft.name, draft.files) for other in self._first_drafts
                ):
                    continue  # Another source left the same folder.
                self._first_drafts.append(draft)
                if reason := _rejection(result, draft.name):
                    faulty.append(FaultyDraft(draft, reason))
                else:
                    to_check.append(draft)
        return Drafts(tuple(to_check), tuple(faulty))

    def repair(self, faulty: Sequence[FaultyDraft]) -> Drafts:
        """Give each source's author its faulty folders and the reasons, and return what it changed."""
        by_source = {
            source: {each.draft.name: each for each in faulty if each.draft.source is source}
            for source in self._sources
        }
        sources = [source for source in self._sources if by_source[source] or source in self._faulty_triggers]
        results = self._run(
            [self._repair_job(source, list(by_source[source].values())) for source in sources]
        )
        to_check, still_faulty = [], []
        for source, result in zip(sources, results, strict=True):
            if self._faulty_triggers.pop(source, None):
                self._read_triggers(source, result)
            returned = by_source[source]
            for draft in self._changed_drafts(source, result, returned):
                returned.pop(draft.name, None)
                if reason := _rejection(result, draft.name):
                    still_faulty.append(FaultyDraft(draft, reason))
                else:
                    to_check.append(draft)
            still_faulty += returned.values()
        self.warnings += [
            f"The trigger set is left out. {reason}" for _, reason in self._faulty_triggers.values()
        ]
        return Drafts(tuple(to_check), tuple(still_faulty))

    def _job(self, source: CaseSource, prompt: str) -> AuthorJob:
        """Return a job of one source, with an empty workspace."""
        assignment = self.assignment
        shown = (
            assignment.files.tree
            if source is not CaseSource.DESCRIPTION
            else front_matter_of(assignment.files)
        )
        folders = {"SKILL_DIR": shown}
        if source is CaseSource.CONVERTED:
            folders["EVALS"] = assignment.evals.files
        if assignment.repository:
            folders["REPOSITORY"] = assignment.repository
        return AuthorJob(
            name=f"{_describe(source)} of {assignment.subject.name}",
            instructions=prompt,
            folders=folders,
            variables={"SOURCE": source.value},
            environment=assignment.environment,
            hidden_skills=(assignment.subject.install_name,),
            attempt=assignment.attempt,
        )

    def _repair_job(self, source: CaseSource, faulty: Sequence[FaultyDraft]) -> AuthorJob:
        """Return the job whose workspace holds one source's faulty drafts."""
        reasons = {each.draft.name: each.reason for each in faulty}
        workspace = Tree(
            entry for each in faulty for entry in each.draft.files.under(each.draft.name).entries
        )
        if source in self._faulty_triggers:
            file, reasons[trigger_set.FILE] = self._faulty_triggers[source]
            workspace |= file
        job = self._job(source, instructions.for_repairs(self.assignment, source, reasons))
        return evolve(job, name=f"corrections to {job.name}", workspace=workspace)

    def _drafts_in(self, source: CaseSource, result: AuthorResult) -> Iterator[CaseDraft]:
        """Yield a draft for each folder that the author left, even if none of its files was accepted.

        A Dockerfile or `setup.sh` beside the folders is copied into each one that has none. Saving it beside
        them would change the user's own cases.
        """
        shared = result.files.where(lambda entry: entry.path in _SHARED_FILES)
        for name in sorted({path.partition("/")[0] for path in _written_paths(result) if "/" in path}):
            if not name.startswith((".", "_")):  # A run does not read such a folder as a case either.
                entries = result.files.where(lambda entry: entry.path.startswith(f"{name}/")).entries  # noqa: B023
                files = Tree(evolve(entry, path=entry.path.partition("/")[2]) for entry in entries)
                yield CaseDraft(name, shared | files, source, self.author.name)

    def _changed_drafts(
        self, source: CaseSource, result: AuthorResult, returned: dict[str, FaultyDraft]
    ) -> list[CaseDraft]:
        """Return the drafts that a repair changed or added. A valid draft that it wrote again is ignored."""
        first_names = {draft.name for draft in self._first_drafts}

        def is_changed_or_new(draft: CaseDraft) -> bool:
            if draft.name in returned:
                return draft != returned[draft.name].draft
            return draft.name not in first_names

        return list(filter(is_changed_or_new, self._drafts_in(source, result)))

    def _read_triggers(self, source: CaseSource, result: AuthorResult) -> None:
        """Add the queries of the author's trigger set, or keep the file for a repair if it is faulty."""
        entry = result.files.get(trigger_set.FILE)
        if entry and self.assignment.wants_triggers:
            try:
                self.triggers += trigger_set.parse(entry.data)
            except UserError as error:
                self._faulty_triggers[source] = Tree([entry]), str(error)

    def _warn_of_unused_work(self, source: CaseSource, result: AuthorResult) -> None:
        """Warn if the author left no case, or left files outside the case folders."""
        loose = [path for path in _written_paths(result) if "/" not in path and not path.startswith(".")]
        if not any(self._drafts_in(source, result)):
            reply = f" It said {text.excerpt(result.reply, 200)}." if result.reply.strip() else ""
            self.warnings.append(f"The author left no folder for {_describe(source)}.{reply}")
        if unused := [path for path in loose if path not in (trigger_set.FILE, *_SHARED_FILES)]:
            self.warnings.append(f"These files are in no case, and are not saved: {join_names(unused, 5)}.")


def front_matter_of(files: SubjectFiles) -> Tree:
    """Return a subject's main file cut to its front matter, and none of its other files."""
    source = text.decode(files.main_entry.data, files.main_file, lenient=True) if files.main_entry else ""
    head = frontmatter.split(source).head
    return Tree.of({files.main_file: "" if head is None else f"---\n{head}---\n"})


def _written_paths(result: AuthorResult) -> list[str]:
    """Return the paths that the author left in its workspace, including those that were rejected."""
    return [*result.files.by_path, *(each.path for each in result.rejected)]


def _describe(source: CaseSource) -> str:
    """Return what a source's job writes, for a message."""
    return "the converted evals" if source is CaseSource.CONVERTED else f"cases from the {source.value}"


def _rejection(result: AuthorResult, name: str) -> str:
    """Return why files of a case folder were not accepted, or an empty text if all were."""
    return " ".join(f"The path {each}." for each in result.rejected_in(name)[:5])
