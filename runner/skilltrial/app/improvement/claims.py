"""Store which cases of a subject are held out, and which final tests have used them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from attrs import evolve, frozen
from filelock import FileLock

from skilltrial.engine.store import Store, checksums
from skilltrial.errors import UserError
from skilltrial.tree import digest_of
from skilltrial_core.analysis.questions.improvement.split import Split
from skilltrial_core.records.improvement import ImproveTarget


@frozen(kw_only=True)
class StoredClaim:
    """One final test: the held-out `cases` that it used, and the ids of the `runs` of its first pairs.

    `grading` is a digest of the checks, the rubrics and the judge that decided those cases.
    """

    cases: tuple[str, ...]
    runs: tuple[str, ...]
    grading: str

    def is_same(self, other: "StoredClaim") -> bool:
        """Return whether one test resumes or replays the other.

        Grading the same runs in another way is another test, because it is another chance of a false gain.
        """
        shares_runs = not set(self.runs).isdisjoint(other.runs)
        return shares_runs and (self.cases, self.grading) == (other.cases, other.grading)


@frozen(kw_only=True)
class StoredSplit:
    """The training cases and the held-out cases of one subject, and the final tests so far."""

    format: int = 1
    training: tuple[str, ...] = ()
    held_out: tuple[str, ...] = ()
    claims: tuple[StoredClaim, ...] = ()


class ClaimLog:
    """The stored split and claims of one subject and target. They never expire, and --fresh keeps them."""

    def __init__(self, store: Store, subject_key: str, target: ImproveTarget) -> None:
        self._path: Path = store.root / "splits" / f"{digest_of(subject_key, target.value)}.json"

    def split(self) -> Split:
        """Return the split of the earlier searches. It is empty if there were none."""
        stored = self._load()
        return Split(training=stored.training, held_out=stored.held_out)

    def save_split(self, split: Split) -> None:
        """Store a split. A case that is no longer in it keeps its stored side, for when it is added again."""
        with self._locked() as stored:
            training = {*stored.training, *split.training} - {*split.held_out}
            held_out = {*stored.held_out, *split.held_out} - {*split.training}
            updated = evolve(stored, training=tuple(sorted(training)), held_out=tuple(sorted(held_out)))
            checksums.save(self._path, updated)

    def count_claims(self, cases: Collection[str], *, except_for: StoredClaim | None = None) -> int:
        """Count the final tests that used any of these cases. `except_for` is this command's own test."""
        others = (claim for claim in self._load().claims if not (except_for and claim.is_same(except_for)))
        return sum(not set(claim.cases).isdisjoint(cases) for claim in others)

    def add_claim(self, cases: Collection[str], runs: Collection[str], grading: str) -> StoredClaim:
        """Record a final test unless it is stored already or has no runs, and return it."""
        claim = StoredClaim(cases=tuple(sorted(cases)), runs=tuple(sorted(runs)), grading=grading)
        with self._locked() as stored:
            if runs and not any(map(claim.is_same, stored.claims)):
                checksums.save(self._path, evolve(stored, claims=(*stored.claims, claim)))
        return claim

    @contextmanager
    def _locked(self) -> Iterator[StoredSplit]:
        """Keep other commands from writing the record, and yield it."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._path.with_suffix(".lock")):
            yield self._load()

    def _load(self) -> StoredSplit:
        if not self._path.exists():
            return StoredSplit()
        stored = checksums.load(self._path, StoredSplit)
        if stored is None:
            raise UserError(
                f"{self._path}: this record of the held-out cases is damaged. Delete it, and the cases are "
                "split again. The count of earlier final tests on them is lost too."
            )
        return stored
