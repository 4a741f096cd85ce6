"""Trials whose workspace is a checkout of the repository."""

import json
import os
import tarfile

import pytest

from skilltrial import paths
from skilltrial.sandboxes.images import checkouts
from support.in_process import cli_in_process
from support.model_server import ModelServer, judging
from support.repos import Repo, skill_md
from support.trials import PARROT, keyed, skill_files, trials_of

CASES = "tests/skills/hello"
SOURCE = "".join(f"line {number}\n" for number in range(50))
FILES = {"src/app.py": SOURCE, "src/same.py": "same\n", "src/gone.py": "gone\n", "src/check.py": "kept\n"}
FILES |= {"lib/deep/a.py": "a\n"}
# It edits a file of the checkout and one of the set-up, rewrites one as it was, and deletes one.
AGENT = (
    "git status --short; git log --format=%s; cat installed; "
    "sed -i 's/line 20$/fixed/' src/app.py; echo agent >> README.md; echo same > src/same.py; "
    "rm src/gone.py; cat .env; echo by-agent > src/new.py; "
    # An overlay file system cannot rename these folders by itself.
    "git mv lib core; git mv core lib; git mv lib/deep lib/moved; git mv lib core"
)
VERIFIER = (
    "grep -q fixed src/app.py && grep -qx kept src/check.py && test -f src/same.py && test -f installed"
    " && test -f core/moved/a.py && test ! -e lib"
)


def project(root, **extra):
    # The hard assertion damages the checkout, and the verifier must not see that.
    assertion = "## Hard assertion\n```sh\necho damaged > src/check.py; rm src/same.py\n```\n"
    case = {
        f"{CASES}/fix/case.md": f"---\nrepository: true\n---\n## Prompt\nFix it.\n{assertion}",
        f"{CASES}/fix/verifier/verify.sh": VERIFIER,
        f"{CASES}/fix/fixture/task.txt": "task\n",
        f"{CASES}/setup.sh": "(cat task.txt; od -N8 -x /dev/urandom) > installed; echo set-up >> README.md",
    }
    other = {"README.md": "readme\n", ".env": "API_TOKEN=tracked-secret-value-123456\n"}
    return Repo(root).write(skill_files("good") | FILES | case | other | extra).commit()


def run(repo, *options, agent=AGENT):
    done = repo.cli("run", "hello", "--agent-command", agent, "--trials", 1, "--json", *options)
    assert done.returncode == 0, done.stderr
    return trials_of(repo.report("hello.bundle.json"))


@pytest.fixture(scope="module", params=["worktree", pytest.param("docker", marks=pytest.mark.docker)])
def finished(request, tmp_path_factory):
    repo = project(tmp_path_factory.mktemp("repo"))
    return repo, run(repo, "--sandbox", request.param), request.param


def test_every_arm_gets_the_commit_with_the_fixture_laid_over_it(finished):
    repo, trials, _ = finished
    assert repo.report("hello.results.json")["cases"][0]["commit"] == repo.git("rev-parse", "main").strip()
    assert len(trials) == 2
    for trial in trials:
        assert trial["run"]["answer"].startswith(
            " M README.md\n?? installed\n?? task.txt\nInitial commit\ntask"
        )


def test_the_diffs_show_only_what_the_agent_changed(finished):
    _, trials, _ = finished
    changes = {change["path"]: change for change in trials[0]["run"]["changes"]}
    moved = ("lib/deep/a.py", "core/moved/a.py")
    assert changes.keys() == {"src/app.py", "src/gone.py", "src/new.py", "README.md", *moved}

    def edits(path):
        return [line for line in changes[path]["diff"].splitlines() if line[0] in "+-"]

    assert edits("src/app.py") == ["-line 20", "+fixed"]
    assert edits("README.md") == ["+agent"]


def test_the_verifier_does_not_see_what_the_hard_assertion_did_to_the_checkout(finished):
    _, trials, _ = finished
    assert [trial["grade"]["verifier"]["passed"] for trial in trials] == [True, True]


def test_the_store_has_no_unchanged_file_and_no_tracked_secret(finished):
    repo, trials, _ = finished
    folder = repo.root / ".git/skilltrial/store/runs" / trials[0]["run"]["id"]
    stored = set()
    for archive in ("workspace.tar", "originals.tar"):
        with tarfile.open(folder / archive) as tar:
            stored |= {name for name in tar.getnames() if not name.startswith(".")}
    assert stored == {"src/app.py", "src/new.py", "README.md", "core/moved/a.py"}
    assert "[masked .env]" in trials[0]["run"]["answer"]
    assert not any(b"tracked-secret-value" in file.read_bytes() for file in folder.iterdir())


def test_the_set_up_runs_once_in_a_container_and_in_every_worktree(finished):
    _, trials, sandbox = finished
    assert len({trial["run"]["answer"] for trial in trials}) == (1 if sandbox == "docker" else 2)


def test_an_edited_document_is_no_uncommitted_change_and_edited_code_reaches_no_arm(tmp_path):
    skill = {".claude/skills/hello/SKILL.md": skill_md("hello", "Follow docs/style.md and src/app.py.")}
    case = {
        "tests/.claude/skills/hello/fix/case.md": "---\nrepository: true\n---\n## Prompt\nFix it.\n",
        "tests/.claude/skills/hello/fix/verifier/verify.sh": "true",
    }
    repo = Repo(tmp_path).write(skill | case | {"docs/style.md": "old\n", "src/app.py": "whole\n"}).commit()
    repo.write({"docs/style.md": "new\n", "src/app.py": "needs another file of the branch\n"})
    agent = "git status --short; git reflog; git log --format=%s; cat docs/style.md src/app.py"
    answers = {
        trial["arm"]: trial["run"]["answer"] for trial in run(repo, "--sandbox", "worktree", agent=agent)
    }
    assert {arm: answer.split() for arm, answer in answers.items()} == {
        arm: ["Initial", "commit", style, "whole"]
        for arm, style in (("new", "new"), ("previous", "old"), ("none", "new"))
    }
    assert "The edit to src/app.py is not measured" in json.dumps(repo.report("hello.results.json"))


@pytest.mark.docker
def test_a_stored_trial_is_graded_again_on_the_checkout_after_the_base_has_moved(tmp_path):
    repo = project(tmp_path)
    agent = AGENT.replace("cat .env; ", "")  # A trial in which a secret was masked is not graded again.
    run(repo, agent=agent)
    repo.write(
        {f"{CASES}/fix/verifier/verify.sh": f"{VERIFIER} && test ! -e src/gone.py && echo regraded"}
    ).commit()
    for trial in run(repo, agent=agent):
        assert trial["reused"] and trial["grade"]["verifier"] == {"passed": True, "output": "regraded\n"}
    repo.write({f"{CASES}/fix/verifier/verify.sh": f"{VERIFIER} && echo again"})
    done = repo.cli("regrade", "hello")
    assert "setup.sh once" not in done.stderr
    grades = [trial["grade"]["verifier"] for trial in trials_of(repo.report("hello.bundle.json"))]
    assert grades == [{"passed": True, "output": "again\n"}] * 2
    commit = repo.git("rev-parse", "main").strip()
    refused = repo.write({"src/later.py": ""}).commit().cli("regrade", "hello")
    assert refused.returncode == 2 and f"--base {commit}" in " ".join(refused.stderr.split())


@pytest.mark.docker
def test_an_image_keeps_what_it_installed_but_not_its_clone_and_a_service_runs_in_every_trial(tmp_path):
    dockerfile = (
        "FROM skilltrial-base\nCOPY src/same.py /workspace/dependency\n"
        "RUN cd /workspace && mkdir -p .git skills/hello && touch .git/history skills/hello/old\n"
    )
    verifier = "grep -q same dependency && test ! -e .git/history && test ! -e skills/* && pgrep -x sleep"
    files = {"Dockerfile": dockerfile, "setup.sh": "sleep 600 &", "fix/verifier/verify.sh": verifier}
    repo = project(tmp_path, **{f"{CASES}/{name}": text for name, text in files.items()})
    assert [trial["grade"]["verifier"]["passed"] for trial in run(repo)] == [True, True]


def test_only_the_images_of_checkouts_that_were_not_used_for_a_week_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "cache_folder", lambda: tmp_path)
    checkouts.record_use("skilltrial-box:old", "skilltrial-box:used-again")
    for record in tmp_path.glob("*/*"):
        os.utime(record, (0, 0))
    checkouts.record_use("skilltrial-box:used-again", "skilltrial-setup:new")
    removed = []
    for _ in range(2):
        checkouts.remove_unused(removed.append)
    assert removed == ["skilltrial-box:old"]


def test_eval_runs_a_folder_of_cases_with_rubrics_on_a_strangers_skill(tmp_path):
    body = "Always say that the weather is fine, whatever the window shows.\ngood"
    Repo(tmp_path / "stranger", init=False).write({"SKILL.md": skill_md("stranger", body)})
    case = "---\nrepository: true\nskills: [hello]\n---\n## Prompt\nDo it.\n## Rubric\n- Is good.\n"
    files = {"cases/one/case.md": case, "cases/setup.sh": "touch ready", "docs/copy.md": body, "a.txt": "a"}
    repo = Repo(tmp_path / "repo").write(skill_files("hi") | files).commit()
    agent = f'echo "files: $(ls | xargs)"; test -n "$COMPANION_SKILL_DIRS" && {PARROT}'
    options = (
        "--suite",
        repo.root / "cases",
        "--agent-command",
        agent,
        "--sandbox",
        "worktree",
        "--trials",
        6,
    )
    with ModelServer(judging(lambda result: "good" in result)) as server:
        done = cli_in_process(repo, "eval", tmp_path / "stranger", *options, "--json", env=keyed(server))
    assert done.returncode == 0, done.stderr
    document = json.loads(done.stdout)
    assert (document["judged"]["finding"], document["judged"]["wins"]) == ("better", 6)
    assert document["success_delta_points"] is None
    (bundle,) = (repo.root / "tests/.reports").glob("*.eval-bundle.json")
    answers = {trial["run"]["answer"].splitlines()[0] for trial in trials_of(json.loads(bundle.read_text()))}
    assert answers == {"files: a.txt ready skills"}
