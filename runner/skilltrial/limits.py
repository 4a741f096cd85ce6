"""The size limits, and helpers that truncate text to fit them."""

KB = 1024
MB = 1024 * KB

# Input that is larger than its limit is refused.
SKILL_BYTES = 100 * MB
SKILL_FILES = 10_000
FIXTURE_BYTES = 100 * MB
FIXTURE_FILES = 20_000
REPOSITORY_BYTES = 6000 * MB  # A commit that is a case's workspace.
REPOSITORY_FILES = 600_000
DOCUMENT_BYTES = 5 * MB  # One document, such as a SKILL.md, a case.md or an evals.json.
NESTING = 50  # The depth of a YAML or JSON document.

# Output that is larger than its limit is truncated, with a marker in place of the missing part.
ANSWER_BYTES = 64 * KB  # An answer in a bundle, or as the judge reads it.
VERIFIER_ANSWER_BYTES = 6 * MB  # An answer in the file $ANSWER.
STEP_BYTES = 8 * KB  # One step of a transcript in a bundle.
TRANSCRIPT_BYTES = 128 * KB  # A transcript in a bundle.
WHOLE_TRANSCRIPT_BYTES = 32 * MB  # A transcript for graders and the judge.
RESULT_BYTES = 64 * KB  # One tool call's result, in a transcript for graders and the judge.
CHECK_OUTPUT_BYTES = 16 * KB  # What a verifier or a hard assertion prints.
CHANGES_BYTES = 64 * KB  # All the diffs of one trial.
SKILL_DIFF_BYTES = 256 * KB  # The diff between two versions of a skill.
SNAPSHOT_BYTES = 32 * MB  # The changed files that are stored for regrading.
LINE_BYTES = 16 * MB  # One line of an agent's output.
REQUEST_BYTES = 32 * MB  # The request of one model call.

_PIECE_CHARS = 64 * KB  # `truncate` encodes this much at a time, to avoid a second copy of a long text.


def truncation_marker(dropped: int) -> str:
    """Return the line that stands in for the bytes that were cut from a text."""
    return f"\n[... {dropped:,} bytes cut ...]\n"


class TruncatingBuffer:
    """Collects a stream of any length, and keeps only its start and its end: `limit` bytes in all."""

    def __init__(self, limit: int) -> None:
        self._half_limit = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._total_size = 0

    def write(self, chunk: bytes) -> None:
        """Add the next bytes of the stream."""
        self._total_size += len(chunk)
        view = memoryview(chunk)
        free_in_head = self._half_limit - len(self._head)
        tail_start = max(free_in_head, len(chunk) - self._half_limit)
        self._head += view[:free_in_head]
        self._tail += view[tail_start:]
        del self._tail[: max(0, len(self._tail) - self._half_limit)]

    def value(self) -> bytes:
        """Return the bytes that were kept, with a marker where any were dropped."""
        dropped = self._total_size - len(self._head) - len(self._tail)
        marker = truncation_marker(dropped).encode() if dropped else b""
        return b"".join([self._head, marker, self._tail])

    def text(self) -> str:
        """Return `value` as text. Bytes that are not UTF-8 are replaced."""
        return self.value().decode(errors="replace")


def truncate(text: str, limit: int) -> str:
    """Return the text as valid UTF-8 of at most about `limit` bytes, by cutting out its middle."""
    buffer = TruncatingBuffer(limit)
    for start in range(0, len(text), _PIECE_CHARS):
        buffer.write(text[start : start + _PIECE_CHARS].encode(errors="replace"))
    return buffer.text()
