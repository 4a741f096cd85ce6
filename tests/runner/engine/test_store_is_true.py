"""A run that uses the store gives the same results as a fresh run, after any edit or damage."""

import functools
import hashlib
import json
import random
import secrets
import shutil
from contextlib import closing
from pathlib import Path

import docker
import pytest
from attrs import evolve

import skilltrial
from skilltrial.engine.store import Store, keys
from skilltrial.engine.store.cache import TrialCache
from support.in_process import use_folder_sandboxes
from support.repos import Repo
from support.trials import (
    PARROT,
    case_files,
    hello_repo,
    reuse_worktree_trials,
    skill_files,
    tally,
    trials_of,
)

CASE = "tests/skills/hello/greet"
INPUTS = "skill asset base prompt fixture verifier helper assertion command variable"


def lay_out(repo, value, monkeypatch):
    """Write every input, and return the agent's command.

    Each input appears in an answer or in the output of a check, as a text such as `prompt=0`.
    """
    text = {name: f"{name}={number}" for name, number in value.items()}
    repo.write(skill_files(text["base"]) | {"skills/hello/asset": "base"}).commit()
    repo.write(
        skill_files(text["skill"])
        | {
            "skills/hello/asset": text["asset"],
            f"{CASE}/case.md": f"## Prompt\n{text['prompt']}\n"
            f"## Hard assertion\n```sh\necho {text['assertion']}\n```\n",
            f"{CASE}/fixture/given": text["fixture"],
            f"{CASE}/verifier/helper": text["helper"],
            f"{CASE}/verifier/verify.sh": f'echo {text["verifier"]}; cat "$VERIFIER/helper" made',
        }
    )
    monkeypatch.setenv("WORD", f"secret {text['variable']}")
    # The whole value would be masked, so the agent prints only its end.
    said = f"cat - given ${{SKILL_DIR:+$SKILL_DIR/*}}; echo ${{WORD#* }} {text['command']}"
    return f"({said}) | tee made"


def with_values(result, value):
    """Return what a fresh run gives for these inputs, from its result when every input was 0."""
    for name, number in value.items():
        assert f"{name}=0" in result, f"{name} does not show, so editing it proves nothing"
        result = result.replace(f"{name}=0", f"{name}={number}")
    return result


def damage(store, chance):
    """Corrupt about half of the files in the store, mostly so that they still parse."""
    for path in sorted(file for file in store.rglob("*") if file.is_file() and chance.random() < 0.5):
        data = path.read_bytes()
        changed = data.replace(b"prompt", b"prumpt").replace(b"true", b"false")
        path.write_bytes(chance.choice([changed, changed, data[: len(data) // 2]]))


def test_a_run_from_the_store_equals_a_fresh_one_after_any_edit(tmp_path, monkeypatch):
    use_folder_sandboxes(monkeypatch)
    reuse_worktree_trials(monkeypatch)
    # The hash of the agent's variable is slow on purpose, and most runs have the same value.
    monkeypatch.setattr(hashlib, "scrypt", functools.cache(hashlib.scrypt))
    chance, repo = random.Random(11), Repo(tmp_path / "repo")
    value = dict.fromkeys(INPUTS.split(), 0)
    edits = [*value, "damage", "damage", "nothing", *chance.sample(sorted(value), 4)]  # these are undone
    chance.shuffle(edits)

    def observed(command, store, **more):
        options = {
            "sandbox": "worktree",
            "trials": 1,
            "agent_env": "WORD",
            "store": tmp_path / store,
        }
        skilltrial.run("hello", repo=repo.root, agent_command=command, **options, **more)
        trials = trials_of(repo.report("hello.bundle.json"))
        assert [trial["run"]["ending"] for trial in trials] == ["finished"] * 3
        result = json.dumps([(trial["arm"], trial["run"]["answer"], trial["grade"]) for trial in trials])
        return result, sum(trial["reused"] for trial in trials)

    first, _ = observed(lay_out(repo, value, monkeypatch), "store")
    for edit in edits:
        if edit in value:
            value[edit] ^= 1
        elif edit == "damage":
            damage(tmp_path / "store", chance)
        command = lay_out(repo, value, monkeypatch)
        stored, reused = observed(command, "store")
        assert stored == with_values(first, value), edit
        assert reused >= {"nothing": 3, "skill": 2, "asset": 2, "base": 2}.get(edit, 0), edit
    assert observed(command, "other", fresh=True) == (stored, 0)


@pytest.mark.parametrize("size", [1024, 2048])
def test_a_truncated_archive_of_the_first_release_counts_as_missing(tmp_path, size):
    root = shutil.copytree(Path(__file__).parent / "stored/format-1", tmp_path / "store")
    store, archive = Store(root, float("inf")), next(root.glob("runs/*/workspace.tar"))
    stored = store.load_run(archive.parent.name)
    assert store.workspace(stored)
    archive.write_bytes(archive.read_bytes()[:size])
    assert store.workspace(stored) is None


@pytest.mark.docker
def test_a_stored_workspace_is_regraded_only_if_complete_and_on_the_same_build(tmp_path, monkeypatch):
    repo = hello_repo(tmp_path, verifier="grep -q good out")

    def reused():
        """Run with a new grader revision, and return how many trials were reused."""
        monkeypatch.setattr(keys, "GRADER_REVISION", keys.GRADER_REVISION + 1)
        (results,) = skilltrial.run("hello", repo=repo.root, trials=1, agent_command=f"{PARROT} > out")
        assert results.efficacy == "pass"
        return sum(arm.reused for arm in results.arms.values())

    store = repo.root / ".git/skilltrial/store"
    assert (reused(), reused(), len(list(store.glob("runs/*/grade.*")))) == (0, 2, 4)
    for archive in store.glob("runs/*/workspace.tar"):
        archive.write_bytes(archive.read_bytes().replace(b"good", b"evil"))
    assert reused() == 1
    find_run = TrialCache.find_run
    monkeypatch.setattr(TrialCache, "find_run", lambda *args: evolve(find_run(*args), build="another"))
    assert reused() == 0


@pytest.mark.docker
def test_a_grade_made_in_another_image_is_reused_only_for_that_image(tmp_path):
    repo, tag = (
        hello_repo(tmp_path, verifier='[ -n "$LINTER" ] && grep -q good "$ANSWER"'),
        secrets.token_hex(6),
    )
    run = ("run", "hello", "--agent-command", PARROT, "--trials", 1, "--gate", "badges", "--json")
    (results,) = json.loads(repo.cli(*run).stdout)["skills"]
    with closing(docker.from_env()) as client:
        sandbox = client.api.create_container(results["image"], environment={"LINTER": "1"})
        client.api.commit(sandbox, "skilltrial-test", tag)
        client.api.remove_container(sandbox)
        try:
            regraded = repo.cli("regrade", "hello", "--gate", "badges", "--image", f"skilltrial-test:{tag}")
        finally:
            client.api.remove_image(f"skilltrial-test:{tag}")
    assert (results["efficacy"], regraded.returncode, repo.cli(*run).returncode) == ("fail", 0, 1)


def test_no_folder_that_the_hard_assertion_makes_or_removes_reaches_the_verifier(tmp_path):
    assertion = "mkdir -p a/b/c empty/inner src/x/y; touch a/b/c/f src/x/y/f; rmdir gone; rm -r made"
    listing = ". ./empty ./gone ./made ./made/f ./src ./src/f"
    verifier = f'[ "$(echo $(find . ! -name .git | LC_ALL=C sort))" = "{listing}" ] && grep -q good "$ANSWER"'
    repo = hello_repo(tmp_path).write(case_files(verifier=verifier, assertion=assertion))
    repo.write({f"{CASE}/fixture/src/f": "x"})
    agent = f"mkdir empty gone made; touch made/f; {PARROT}"
    repo.cli("run", "hello", "--agent-command", agent, "--trials", 1, "--sandbox", "worktree")
    results = repo.report("hello.results.json")
    assert (tally(results), results["cases"][0]["hard_assertion"]) == ((1, 0, 0, 0), True)
