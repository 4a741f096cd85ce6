"""Which of an author's files are accepted."""

import pytest

from skilltrial.engine.author import screening
from skilltrial.masking import SecretMask
from skilltrial.sandboxes.protocol import FileChanges
from skilltrial.tree import Entry, Tree

SECRET = "made-up-secret-123"
MASK = SecretMask.of([("TOKEN", SECRET)])
GOOD = Entry("good/verifier/prüfen.sh", b"true", executable=True)


def screen(*entries, workspace=(), **changes):
    return screening.screen(FileChanges(Tree([GOOD, *entries]), **changes), Tree(workspace), MASK)


@pytest.mark.parametrize(
    ("entry", "shown", "reason"),
    [
        (Entry("a/link", link="../good"), "a/link", "symbolic link"),
        (Entry("a/fixture/.git/hooks/pre-commit"), "a/fixture/.git", "setup.sh"),
        (Entry(".GIT/config"), ".GIT", ".git folder"),
        (Entry("a/.git./config"), "a/.git.", ".git folder"),
        (Entry("a/.g\u200cit/config"), "a/.g\\u200cit/config", "not portable"),
        (Entry("../a"), "../a", "not portable"),
        (Entry("/a"), "/a", "not portable"),
        (Entry("a\\b"), "a\\b", "not portable"),
        (Entry("a\n\x1b[2J"), "a\\n\\x1b[2J", "not portable"),
        (Entry("caf\udce9"), "caf\\udce9", "not portable"),
        (Entry("a" * 256), "a" * 200, "too long"),
        (Entry("a/big", b"x" * (screening.MAX_FILE_BYTES + 1)), "a/big", "5 MB"),
        (Entry("a/fixture/.env"), "a/fixture/.env", "file of secrets"),
        (Entry("a/case.md", f"Use {SECRET}.".encode()), "a/case.md", "a secret"),
        (Entry(f"a/{SECRET}"), "a/[masked TOKEN]", "a secret"),
    ],
    ids=lambda value: "" if isinstance(value, Entry) else ascii(value[:20]),
)
def test_an_unsafe_file_is_rejected_and_the_others_are_kept(entry, shown, reason):
    screened = screen(entry)
    [rejected] = screened.rejected
    assert screened.written == Tree([GOOD])
    assert rejected.path == shown
    assert reason in rejected.reason


def test_the_files_that_tools_leave_are_dropped_without_a_report():
    screened = screen(Entry(".git/HEAD"), Entry("a/__pycache__/a.pyc"), omitted=(".git/big.pack",))
    assert (screened.written, screened.rejected) == (Tree([GOOD]), ())


def test_a_new_name_that_differs_only_in_case_is_rejected_but_a_rename_is_not():
    old = [Entry("SKILL.md"), Entry("docs/a.md"), Entry("old.md")]
    screened = screen(
        Entry("skill.md"), Entry("Docs/b.md"), Entry("OLD.md"), workspace=old, deleted=("old.md",)
    )
    assert [each.path for each in screened.rejected] == ["Docs/b.md", "skill.md"]
    assert list(screened.apply(Tree(old)).by_path) == ["OLD.md", "SKILL.md", "docs/a.md", GOOD.path]


def test_a_folder_with_too_many_files_is_rejected_whole():
    screened = screen(*(Entry(f"big/{number}") for number in range(screening.MAX_FILES)))
    assert (screened.written, [each.path for each in screened.rejected]) == (Tree([GOOD]), ["big"])


def test_a_rejected_change_leaves_the_old_file_and_a_folder_replaces_an_old_link():
    old = [Entry("SKILL.md", b"old"), Entry("docs", link="good")]
    screened = screen(Entry("SKILL.md", link="good"), Entry("docs/a.md"), workspace=old)
    assert screened.apply(Tree(old)) == Tree([old[0], Entry("docs/a.md"), GOOD])
