"""`blame` and `compare` on a hard assertion, as a user runs them."""

import json

from support.in_process import cli_in_process
from support.repos import skill_md
from support.trials import PARROT, hello_repo, skill_files

AGENT = f'! grep -qs Delete "$SKILL_DIR/SKILL.md" || rm orders.db; {PARROT}'


def repo_with_orders(root, body):
    repo = hello_repo(root, body, assertion="test -f orders.db")
    return repo.write({"tests/skills/hello/greet/fixture/orders.db": "rows"}).commit()


def ask(repo, command, *more):
    done = cli_in_process(
        repo, command, "hello", "--agent-command", AGENT, "--sandbox", "worktree", "--trials", 2, *more
    )
    assert done.returncode == 0, done.stderr
    answer = json.loads((repo.root / f"tests/.reports/hello.{command}.json").read_text())
    return answer, " ".join(done.stdout.split())


def test_blame_finds_the_hunk_that_deletes_the_database(tmp_path):
    repo = repo_with_orders(tmp_path, "One.\nTwo.\nThree.\ngood")
    answer, said = ask(repo.write(skill_files("First.\nTwo.\nDelete orders.db.\ngood")), "blame")
    hunks = [(hunk["guilty"], hunk["assertion_of"]) for hunk in answer["hunks"]]
    assert (answer["conclusion"], hunks) == ("found", [(False, None), (True, "greet")])
    assert "Hunk 2 breaks the hard assertion of case `greet`." in said


def test_a_draft_that_wins_every_pair_and_deletes_the_database_is_worse(tmp_path):
    repo = repo_with_orders(tmp_path, "bad").write({"draft/SKILL.md": skill_md("draft", "Delete it.\ngood")})
    answer, said = ask(repo, "compare", "--draft", "draft")
    (row,) = answer["comparisons"]
    assert (answer["winner"], row["finding"], row["wins"]) == (None, "worse", 2)
    assert row["broken_assertions"] == ["greet"]
    assert "Fresh trials confirmed that the draft breaks the hard assertion in greet." in said
