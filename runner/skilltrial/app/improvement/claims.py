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
    """One final test: the held-out `cases` that it used, and the ids of the `runs` of its first pairs."""

    cases: tuple[str, ...]
    runs: tuple[str, ...]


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
        """Store a split. A case that it lacks keeps its side, in case it comes back."""
        with self._locked() as stored:
            training = {*stored.training, *split.training} - {*split.held_out}
            held_out = {*stored.held_out, *split.held_out} - {*split.training}
            updated = evolve(stored, training=tuple(sorted(training)), held_out=tuple(sorted(held_out)))
            checksums.save(self._path, updated)

    def count_claims(self, cases: Collection[str], own_runs: Collection[str] = ()) -> int:
        """Count the final tests that used any of these cases, except the test that `own_runs` belong to."""
        claims = self._load().claims
        return sum(bool({*claim.cases} & {*cases}) and {*claim.runs}.isdisjoint(own_runs) for claim in claims)

    def add_claim(self, cases: Collection[str], runs: Collection[str]) -> None:
        """Record a final test. It is not new if it resumes an earlier test, whose runs it shares."""
        with self._locked() as stored:
            if runs and all({*claim.runs}.isdisjoint(runs) for claim in stored.claims):
                claim = StoredClaim(cases=tuple(sorted(cases)), runs=tuple(sorted(runs)))
                checksums.save(self._path, evolve(stored, claims=(*stored.claims, claim)))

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
                f"{self._path}: this record of the held-out cases is damaged. Delete it to start again."
            )
        return stored
