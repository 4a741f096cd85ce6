import pytest

from skilltrial.case import Grading, Script
from skilltrial.engine import leftovers
from skilltrial.sandboxes.protocol import Delta
from skilltrial.tree import Entry, Tree

LEFT = ("/tmp/out.txt", "/home/agent/.local")


@pytest.mark.parametrize(
    ("assertion", "written", "needed"),
    [
        ("cat /tmp/out.txt", [], True),
        ("cat /tmp/out*", [], True),
        ("cd /tmp", [], True),
        ('cat "/tmp/$name"', [], True),
        ("/home/agent/.local/bin/tool", [], True),
        ("./tool", [Entry("tool", link="/home/agent/.local/bin/tool")], True),
        ("./tool", [Entry("tool", b"cat /tmp/out.txt")], True),
        ("/usr/bin/make > /tmp/log 2> /dev/null", [Entry("notes", b"see /tmp")], False),
    ],
)
def test_a_replay_is_refused_only_if_something_leads_to_what_it_lacks(assertion, written, needed):
    assert leftovers.needed(LEFT, Grading(hard_assertion=assertion), Delta(Tree(written))) is needed


def test_a_folder_that_is_emptied_for_the_verifier_does_not_count():
    files = Tree.of({"test.sh": "echo 1 > /logs/verifier/reward.txt; cat /tests/data"})
    grading = Grading(verifier=Script(files, "test.sh", place="/tests", rewards="/logs/verifier"))
    assert not leftovers.needed(("/logs/verifier", "/tests/data"), grading, Delta())
