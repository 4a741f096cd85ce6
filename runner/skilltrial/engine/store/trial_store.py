"""Reads and writes the folder in which runs, grades and judgements are stored.

    keys/KEY                         the id of the latest run that was made for these inputs
    keys/KEY.lost                    what a run for these inputs had cost when the budget stopped it
    runs/ID/run.json                 the run, with a shortened transcript
    runs/ID/workspace.tar            the files that the agent wrote, and its full answer
    runs/ID/setup.tar                the files that the case's setup script wrote
    runs/ID/originals.tar            what the files that the agent changed in a checkout held before
    runs/ID/external.tar             the files that either of them wrote outside the workspace
    runs/ID/transcript.json          the full transcript
    runs/ID/author.json              only for a job of an author: the paths that were not accepted
    runs/ID/grade.DIGEST.json        one for each version of the checks, the image and the grader
    runs/ID/ruling.ID.DIGEST.json    one judgement for each baseline run and version of the rubric and judge
    skills/DIGEST.tar                each skill that a run was made with, without its secrets
    judges/DIGEST.json               a judge's score on the test pairs
    views/DIGEST.json                the text and pictures of a document, by the document's content

Each file is written atomically, so two processes can share a store. A file that cannot be read, or whose
checksum is wrong, counts as missing.
"""

import re
import shutil
import time
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeVar

from attrs import evolve, frozen

from skilltrial.engine.store import checksums
from skilltrial.engine.store.records import (
    StoredDelta,
    StoredGrade,
    StoredJudgement,
    StoredLostCost,
    StoredRun,
    StoredScore,
    StoredTranscript,
    StoredView,
    WorkspaceSnapshot,
    utc_timestamp,
)
from skilltrial.files import prepare_output_folder, write_atomically
from skilltrial.judge.known_pairs import ScreeningScore
from skilltrial.judge.protocol import JudgeResult
from skilltrial.masking import SecretMask
from skilltrial.sandboxes.protocol import FileChanges, Image
from skilltrial.tree import Tree
from skilltrial_core.records.bundle import FileView, Grade, Run, Step

Versioned = TypeVar("Versioned", StoredGrade, StoredJudgement)

_RUN_ID = re.compile(r"[0-9a-f]{32}")
_DIGEST = re.compile(r"[0-9a-f]{64}")
# Every name that any release has written in a run's folder.
_RUN_FILE_NAME = re.compile(
    r"(run|transcript|author|(grade|ruling)\.[0-9a-f.]+)\.json"
    r"|(workspace|setup|external|originals)\.tar|parents|\.[0-9a-f]+\.tmp"
)
_SUFFIXES = {"runs": [""], "keys": ["", ".lost"], "skills": [".tar"], "views": [".json"], "judges": [".json"]}

# Two archives hold one additional entry. It is named "..", which no real file can be.
_ANSWER_ENTRY = ".."  # in workspace.tar: the agent's answer
_MASKED_ENTRY = ".."  # in the archive of a masked skill: the skill's digests before and after masking

_SECONDS_PER_DAY = 86400
# A skill that was stored less than this many seconds ago may belong to a run that is still in progress.
_IN_PROGRESS_SECONDS = 3600


@frozen
class StoreEntry:
    """The folder, size and age of one stored run, for `skilltrial clean`."""

    folder: Path
    size: int  # in bytes
    age: timedelta


class Store:
    """The folder of stored results. A run that is older than `max_age_days` is no longer found by its key."""

    def __init__(self, root: Path, max_age_days: float) -> None:
        self.root = root
        self._max_age_seconds = max_age_days * _SECONDS_PER_DAY
        self._verified_skills: set[str] = set()  # the digests of skills that are known to be stored intact

    def create(self) -> None:
        """Create the store's folders, so that an unwritable store fails before a trial is paid for."""
        for name in ("keys", "runs", "skills"):
            prepare_output_folder(self.root / name)

    def is_expired(self, age: timedelta) -> bool:
        """Return whether a result of this age is too old to reuse."""
        return age.total_seconds() > self._max_age_seconds

    # Runs

    def find_run(self, key: str) -> StoredRun | None:
        """Return the latest run with this key, or None if there is none or it has expired."""
        try:
            run_id = (self.root / "keys" / key).read_text(errors="replace")
            stored = self.load_run(run_id)
            return stored if stored and stored.key == key and not self.is_expired(_run_age(stored)) else None
        except (OSError, ValueError):
            return None

    def load_run(self, run_id: str) -> StoredRun | None:
        """Return the run with this id, however old it is, or None if it is not stored."""
        if not _RUN_ID.fullmatch(run_id):
            return None
        return checksums.load(self._run_folder(run_id) / "run.json", StoredRun)

    def add_run(
        self, key: str, run: Run, workspace: WorkspaceSnapshot, *, task: str, skill: str | None, image: Image
    ) -> None:
        """Store a run and its workspace. `task` and `skill` are digests; `add_skill` stores the skill."""
        folder, changes = self._run_folder(run.id), workspace.delta
        answer = Tree.of({_ANSWER_ENTRY: workspace.answer.encode(errors="replace")})
        is_complete = not (changes.omitted or changes.inexact)
        stored = StoredRun(
            run=run,
            task=task,
            skill=skill,
            delta=StoredDelta.of(changes) if is_complete else None,
            key=key,
            archive=checksums.save_tree(folder / "workspace.tar", changes.written | answer),
            build=image.build_id,
        )
        if changes.setup:
            checksum = checksums.save_tree(folder / "setup.tar", changes.setup.written)
            stored = evolve(stored, setup=StoredDelta.of(changes.setup), setup_archive=checksum)
        # Only diffs need these, and neither a deleted file nor one of git's own has a diff.
        edited = {path for path in changes.written.by_path if not path.startswith(".git/")}
        if originals := changes.originals.where(lambda entry: entry.path in edited):
            stored = evolve(
                stored, originals_archive=checksums.save_tree(folder / "originals.tar", originals)
            )
        if is_complete and workspace.external:
            checksum = checksums.save_tree(folder / "external.tar", workspace.external.written)
            stored = evolve(stored, external=StoredDelta.of(workspace.external), external_archive=checksum)
        checksums.save(folder / "run.json", stored)
        write_atomically(self.root / "keys" / key, run.id)

    def lost_cost(self, key: str) -> float | None:
        """Return the dollars that a run with this key had cost when the budget stopped it, or None."""
        path = self.root / "keys" / f"{key}.lost"
        stored = checksums.load(path, StoredLostCost)
        return stored.cost_usd if stored and not self.is_expired(_file_age(path)) else None

    def add_lost_cost(self, key: str, dollars: float) -> None:
        """Record what a run with this key had cost when the budget stopped it."""
        checksums.save(self.root / "keys" / f"{key}.lost", StoredLostCost(cost_usd=dollars))

    # The files and the transcript of a run

    def run_file(self, run: Run, name: str) -> Path:
        """Return the path of a file in the run's folder. `_RUN_FILE_NAME` must match its name."""
        return self._run_folder(run.id) / name

    def workspace(self, stored: StoredRun) -> WorkspaceSnapshot | None:
        """Return what the agent left, or None if its workspace was not stored in full or is damaged."""
        if stored.delta is None:
            return None
        archive = self._load_workspace_archive(stored)
        answer = archive.get(_ANSWER_ENTRY) if archive else None
        if archive is None or answer is None:
            return None
        setup = self._load_setup_changes(stored)
        if stored.setup and setup is None:
            return None
        changes = stored.delta.with_files(archive.where(lambda entry: entry is not answer), setup)
        external = self._load_changes(stored.run, stored.external, "external.tar", stored.external_archive)
        return WorkspaceSnapshot(changes, answer.data.decode(errors="replace"), external)

    def written_files(self, run: Run) -> Tree | None:
        """Return the stored files that the agent wrote, even if some are missing, or None if unknown."""
        stored = self.load_run(run.id)
        archive = self._load_workspace_archive(stored) if stored else None
        return None if archive is None else archive.where(lambda entry: entry.path != _ANSWER_ENTRY)

    def initial_files(self, run: Run, fixture: Tree) -> Tree:
        """Return the workspace as the agent found it: the fixture, with the setup script's changes."""
        stored = self.load_run(run.id)
        setup = self._load_setup_changes(stored) if stored else None
        originals = None
        if stored and stored.originals_archive:
            archive = self._run_folder(run.id) / "originals.tar"
            originals = checksums.load_tree(archive, stored.originals_archive)
        return FileChanges(setup=setup, originals=originals or Tree()).initial_files(fixture)

    def _load_workspace_archive(self, stored: StoredRun) -> Tree | None:
        """Return the files that a run wrote and its answer, or None if they are missing or damaged."""
        return checksums.load_tree(self._run_folder(stored.run.id) / "workspace.tar", stored.archive)

    def _load_setup_changes(self, stored: StoredRun) -> FileChanges | None:
        """Return what the setup script changed, or None if that was not stored or is damaged."""
        return self._load_changes(stored.run, stored.setup, "setup.tar", stored.setup_archive)

    def _load_changes(
        self, run: Run, delta: StoredDelta | None, archive_name: str, checksum: str | None
    ) -> FileChanges | None:
        """Return a stored delta together with the files in its archive, or None if either is missing."""
        if delta is None:
            return None
        files = checksums.load_tree(self._run_folder(run.id) / archive_name, checksum)
        return None if files is None else delta.with_files(files)

    def transcript(self, run: Run) -> tuple[Step, ...]:
        """Return a run's full transcript if it is stored, and otherwise the run's shortened one."""
        stored = checksums.load(self._transcript_path(run), StoredTranscript)
        return stored.steps if stored else run.transcript

    def has_transcript(self, run: Run) -> bool:
        """Return whether the run's full transcript is stored."""
        return checksums.load(self._transcript_path(run), StoredTranscript) is not None

    def add_transcript(self, run: Run, steps: tuple[Step, ...]) -> None:
        """Store a run's full transcript."""
        checksums.save(self._transcript_path(run), StoredTranscript(steps=steps))

    # Grades and judgements

    def grades(self, run: Run, key: str) -> tuple[Grade | None, tuple[Grade, ...]]:
        """Return the run's grade with this key, if it has one, and its other grades, oldest first."""
        current, others = self._load_versions(run, "grade", key, StoredGrade)
        return (current.grade if current else None), tuple(other.grade for other in others)

    def first_grade(self, run: Run, keys: Collection[str]) -> Grade | None:
        """Return the run's oldest grade, which was given in its own sandbox, if it has one of these keys."""
        for key in keys:
            current, others = self._load_versions(run, "grade", key, StoredGrade)
            if current and all(current.at <= other.at for other in others):
                return current.grade
        return None

    def add_grade(self, run: Run, key: str, grade: Grade) -> None:
        """Store a grade of a run. `key` identifies the version of the checks."""
        path = self._run_folder(run.id) / f"grade.{key}.json"
        checksums.save(path, StoredGrade(at=utc_timestamp(), grade=grade))

    def judgements(
        self, subject: Run, baseline: Run, key: str
    ) -> tuple[JudgeResult | None, tuple[JudgeResult, ...]]:
        """Return the pair's judgement with this key, if it has one, and its others, oldest first."""
        current, others = self._load_versions(subject, f"ruling.{baseline.id}", key, StoredJudgement)
        return (current.ruling if current else None), tuple(other.ruling for other in others)

    def add_judgement(self, subject: Run, baseline: Run, key: str, result: JudgeResult) -> None:
        """Store a judgement of a pair. `key` identifies the version of the rubric and the judge."""
        path = self._run_folder(subject.id) / f"ruling.{baseline.id}.{key}.json"
        checksums.save(path, StoredJudgement(at=utc_timestamp(), ruling=result))

    def _load_versions(
        self, run: Run, prefix: str, key: str, record_type: type[Versioned]
    ) -> tuple[Versioned | None, list[Versioned]]:
        """Return the record in the run's file PREFIX.KEY.json, and those with other keys, oldest first."""
        paths = self._run_folder(run.id).glob(f"{prefix}.*.json")
        records = {path.name: checksums.load(path, record_type) for path in paths}
        current = records.pop(f"{prefix}.{key}.json", None)
        others = [record for record in records.values() if record]
        return current, sorted(others, key=lambda record: record.at)

    # Skills, views and judges' scores, which runs share

    def add_skill(self, skill: Tree, mask: SecretMask) -> None:
        """Store a skill under its digest, with its secrets masked and without its secret files."""
        if skill.digest in self._verified_skills:
            return
        masked = mask.tree(skill)
        if self.skill(skill.digest) != masked:
            archive = masked
            if masked != skill:
                archive |= Tree.of({_MASKED_ENTRY: f"{skill.digest} {masked.digest}"})
            checksums.save_tree(self._skill_path(skill.digest), archive)
        self._verified_skills.add(skill.digest)

    def skill(self, digest: str) -> Tree | None:
        """Return the stored skill with this digest, or None if it is missing or damaged.

        If the skill had secrets, they are masked, so the returned files have another digest.
        """
        archive = checksums.load_tree(self._skill_path(digest)) if _DIGEST.fullmatch(digest) else None
        if not archive:
            return None
        digests = archive.get(_MASKED_ENTRY)
        if digests is None:
            return archive if archive.digest == digest else None
        masked = archive.where(lambda entry: entry is not digests)
        return masked if digests.data == f"{digest} {masked.digest}".encode() else None

    def view(self, key: str) -> FileView | None:
        """Return the stored view of a document, or None."""
        stored = checksums.load(self.root / "views" / f"{key}.json", StoredView)
        return stored.view if stored else None

    def add_view(self, key: str, view: FileView) -> None:
        """Store the view of a document."""
        checksums.save(self.root / "views" / f"{key}.json", StoredView(view=view))

    def judge_score(self, key: str) -> ScreeningScore | None:
        """Return a judge's score on the test pairs, or None if it is not stored or has expired.

        Scores expire because a hosted model can change while its name stays the same.
        """
        path = self.root / "judges" / f"{key}.json"
        stored = checksums.load(path, StoredScore)
        return stored.score if stored and not self.is_expired(_file_age(path)) else None

    def add_judge_score(self, key: str, score: ScreeningScore) -> None:
        """Store a judge's score on the test pairs."""
        checksums.save(self.root / "judges" / f"{key}.json", StoredScore(score=score))

    # Cleaning

    def entries(self) -> Iterator[StoreEntry]:
        """Yield an entry for each stored run, including damaged and unfinished ones."""
        for folder in self._own_paths("runs", _RUN_ID):
            stored = self.load_run(folder.name)
            try:
                files = list(folder.iterdir())
                if stored is None and not all(_RUN_FILE_NAME.fullmatch(file.name) for file in files):
                    continue  # This folder belongs to another program, although it is named like a run.
                age = _run_age(stored) if stored else _file_age(folder)
                yield StoreEntry(folder, sum(file.stat().st_size for file in files), age)
            except (OSError, ValueError):
                continue

    def remove(self, entries: list[StoreEntry]) -> None:
        """Delete these runs, the keys and skills that no other run needs, and expired views and scores."""
        for entry in entries:
            shutil.rmtree(entry.folder, ignore_errors=True)
        remaining_runs = [self.load_run(folder.name) for folder in self._own_paths("runs", _RUN_ID)]
        for path in self._own_paths("keys", _DIGEST):
            run_id = path.read_text(errors="replace")[:32]
            if not self._run_folder(run_id).is_dir():
                path.unlink(missing_ok=True)
        # Views and scores are cheap to compute again, so it is not checked whether a run still uses them.
        for path in self._own_paths("views", _DIGEST) + self._own_paths("judges", _DIGEST):
            if not remaining_runs or self.is_expired(_file_age(path)):
                path.unlink(missing_ok=True)
        needed_skills = {stored.skill for stored in remaining_runs if stored}
        for path in self._own_paths("skills", _DIGEST):
            if path.stem in needed_skills:
                continue
            if not remaining_runs or _file_age(path).total_seconds() > _IN_PROGRESS_SECONDS:
                path.unlink(missing_ok=True)

    def _own_paths(self, folder: str, stem: re.Pattern[str]) -> list[Path]:
        """Return the paths in a folder that are named as the store names them. Others may be the user's."""
        paths = (self.root / folder).glob("*")
        return [path for path in paths if stem.fullmatch(path.stem) and path.suffix in _SUFFIXES[folder]]

    def _run_folder(self, run_id: str) -> Path:
        return self.root / "runs" / run_id

    def _transcript_path(self, run: Run) -> Path:
        return self._run_folder(run.id) / "transcript.json"

    def _skill_path(self, digest: str) -> Path:
        return self.root / "skills" / f"{digest}.tar"


def _run_age(stored: StoredRun) -> timedelta:
    """Return how long ago a run finished."""
    return datetime.now(UTC) - stored.finished


def _file_age(path: Path) -> timedelta:
    """Return how long ago a file or folder was last modified."""
    return timedelta(seconds=time.time() - path.stat().st_mtime)
