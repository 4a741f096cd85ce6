"""The store writes long texts and archives without copying them, and the stored bytes are the usual ones."""

import hashlib
import tracemalloc

import pytest

from skilltrial.engine.store import checksums
from skilltrial.engine.store.records import StoredTranscript
from skilltrial.tree import Tree, digest_of
from skilltrial_core.records import codec
from skilltrial_core.records.bundle import Step, StepKind

# It has spaces, escapes, characters of every width, and the two halves of a surrogate pair.
AWKWARD = ' "\\\n\x00é€😀\ud83d\ude00 '


def transcript(*texts):
    return StoredTranscript(steps=tuple(Step(StepKind.ASSISTANT, text) for text in texts))


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "record",
    [
        transcript(AWKWARD),
        transcript(AWKWARD * 70_000, "short", "7" * 65_537, " " * 131_072),
        {"z": "last " * 20_000, "a": ["first " * 20_000]},  # The checksum sorts the keys.
    ],
    ids=["short", "long", "unsorted"],
)
def test_a_record_has_the_bytes_and_the_checksum_of_converting_it_whole(tmp_path, record):
    path, data = tmp_path / "record.json", codec.to_data(record)
    checksums.save(path, record)
    expected = codec.dumps(data | {"checksum": digest_of(tmp_path.name, path.name, data)}).encode()
    assert hashlib.sha256(path.read_bytes()).digest() == hashlib.sha256(expected).digest()


def test_a_long_text_is_stored_without_a_whole_copy(tmp_path):
    text = "😀" + "a" * 3_000_000
    assert peak_bytes(checksums.save, tmp_path / "record.json", transcript(text)) < len(text)


def test_an_archive_is_stored_without_a_whole_copy(tmp_path):
    tree, path = Tree.of({"large": bytes(3_000_000)}), tmp_path / "files.tar"
    assert peak_bytes(checksums.save_tree, path, tree) < tree.size / 2
    assert checksums.save_tree(path, tree) == hashlib.sha256(tree.to_tar()).hexdigest()
    assert checksums.load_tree(path) == tree
