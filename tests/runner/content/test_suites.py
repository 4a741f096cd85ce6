import contextlib
import copy
import json
import random
import re
import shutil

import pytest

from skilltrial import paths
from skilltrial.errors import UserError
from skilltrial.sources import suites
from skilltrial_core.analysis.evaluation import Evaluation
from skilltrial_core.records import codec
from support.in_process import cli_in_process
from support.repos import Repo
from support.trials import skill_files

TASK = {"tasks/fix/case.md": "## Prompt\nFix it.\n", "tasks/fix/verifier/verify.sh": "test -f done\n"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SKILLTRIAL_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def project(tmp_path):
    repo = Repo(tmp_path / "project").write({"app.py": "bug", "lib/util.py": "util"}).commit()
    repo.pinned = repo.git("rev-parse", "HEAD").strip()
    return repo.write({"app.py": "the fix"}).commit()


@pytest.fixture
def bugfix(tmp_path):
    return shutil.copytree(paths.data_folder("suites") / "bugfix", tmp_path / "copy")


def folder(root, files):
    return str(Repo(root, init=False).write(files).root)


def pinned_suite(tmp_path, commit, more=""):
    toml = f'[fixture]\ngit = "../project"\ncommit = "{commit}"\n{more}'
    return folder(tmp_path / "suite", TASK | {"suite.toml": toml})


def files(case):
    return {entry.path: entry.data.decode() for entry in case.task.fixture.entries}


@pytest.mark.parametrize("name", ["bugfix", "features"])
def test_a_shipped_suite_has_five_tasks_with_references_and_no_network(name):
    suite = suites.load(name, None)
    assert (suite.id, suite.version, suite.notes) == (name, "1", ())
    assert len(suite.cases) >= 5
    for case in suite.cases:
        assert case.grading.solution and case.grading.verifier.tree.get("hidden.py")
        assert not case.task.environment.hosts and not case.notes
        assert not {"checks.txt", "hidden.py", "solve.sh"} & {p.split("/")[-1] for p in files(case)}


def test_identity_survives_a_move_caches_and_lost_executable_bits(bugfix):
    for file in bugfix.rglob("*.sh"):
        file.chmod(0o644)
    (bugfix / "fixture/README.md").chmod(0o755)
    folder(bugfix, {"fixture/billing/__pycache__/a.pyc": "x", "verifier/__pycache__/b.pyc": "x"})
    suite = suites.load(str(bugfix), None)
    assert suite.digest == suites.load("bugfix", None).digest
    assert suite.cases[0].grading.verifier.tree.get("verify.sh").executable


@pytest.mark.parametrize(
    "path", ["verifier/hidden.py", "tasks/lost-cents/case.md", "tasks/lost-cents/verifier/checks.txt"]
)
def test_identity_follows_content(bugfix, path):
    (bugfix / path).write_text((bugfix / path).read_text() + "more\n")
    assert suites.load(str(bugfix), None).digest != suites.load("bugfix", None).digest


def test_an_edited_fixture_is_refused_with_the_line_that_pins_it_again(bugfix):
    (bugfix / "fixture/README.md").write_text("edited")
    with pytest.raises(UserError, match="has changed since it was pinned") as caught:
        suites.load(str(bugfix), None)
    (bugfix / "suite.toml").write_text("[fixture]\n" + re.search("sha256 = .*", str(caught.value))[0])
    assert suites.load(str(bugfix), None).digest != suites.load("bugfix", None).digest


def test_the_agent_gets_the_pinned_tree_and_no_later_history(tmp_path, project):
    name = pinned_suite(tmp_path, project.pinned)
    suite = suites.load(name, None)
    assert files(suite.cases[0]) == {"app.py": "bug", "lib/util.py": "util"}
    shutil.rmtree(project.root)
    assert suites.load(name, None) == suite


def test_a_fixture_may_be_one_folder_and_a_task_may_add_to_it(tmp_path, project):
    name = pinned_suite(tmp_path, project.pinned, 'folder = "lib/"')
    folder(tmp_path / "suite", {"tasks/fix/fixture/report.txt": "crash"})
    assert files(suites.load(name, None).cases[0]) == {"report.txt": "crash", "util.py": "util"}


@pytest.mark.parametrize("commit", ["main", "HEAD", "v1.0", "abc1234", "", "--upload-pack=false"])
def test_a_moving_ref_is_refused(tmp_path, project, commit):
    with pytest.raises(UserError, match=r"suite\.toml: the fixture's commit is .*give the full id"):
        suites.load(pinned_suite(tmp_path, commit), None)


def test_a_submodule_that_is_not_fetched_is_named(tmp_path, project):
    project.git("update-index", "--add", "--cacheinfo", f"160000,{project.pinned},vendor")
    project.git("commit", "-qm", "vendor")
    suite = suites.load(pinned_suite(tmp_path, project.git("rev-parse", "HEAD").strip()), None)
    assert suite.notes == ("the submodule vendor is not fetched",)


def test_suite_toml_reads_the_same_as_windows_saves_it(tmp_path, project):
    commit = project.pinned.upper()
    toml = f'Timeout = 90\nimage = "node:22"\n[Fixture]\ngit = "../project"\ncommit = "{commit}"\n'
    clean = suites.load(folder(tmp_path / "a", TASK | {"suite.toml": toml}), None)
    saved = {k: "\ufeff" + v.replace("\n", "\r\n") for k, v in (TASK | {"Suite.toml": toml}).items()}
    assert suites.load(folder(tmp_path / "é", saved), None).digest == clean.digest
    assert (clean.cases[0].task.timeout, clean.cases[0].task.environment.image) == (90, "node:22")


def test_the_repositorys_suite_comes_before_the_packages(tmp_path):
    folder(tmp_path / "suites/bugfix", TASK)
    assert [case.name for case in suites.load("bugfix", tmp_path).cases] == ["fix"]
    assert len(suites.load("features", tmp_path).cases) >= 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"README.md": ""}, "has no tasks"),
        (TASK | {"suite.toml": "timout = 3"}, "did you mean timeout"),
        (TASK | {"suite.toml": "version = "}, "not valid TOML"),
        (TASK | {"suite.toml": ""}, "names no fixture"),
        (TASK | {"suite.toml": "", "fixture/a": "a"}, "is not pinned"),
        (TASK | {"fixture/a": "a"}, "has no suite.toml"),
    ],
)
def test_a_broken_suite_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        suites.load(folder(tmp_path / "suite", content), None)


def test_an_unknown_id_gets_the_nearest():
    with pytest.raises(UserError, match="did you mean bugfix"):
        suites.load("bug-fix", None)


def harbor(name):
    return {
        f"{name}/instruction.md": f"Solve {name}.\n",
        f"{name}/task.toml": 'version = "1.0"\n[agent]\ntimeout_sec = 45\n',
        f"{name}/environment/Dockerfile": "FROM debian:bookworm-slim\n",
        f"{name}/tests/test.sh": "#!/bin/bash\necho 1 > /logs/verifier/reward.txt\n",
    }


def test_harbor_tasks_are_a_suite_together_or_alone(tmp_path):
    name = folder(tmp_path / "bench", harbor("tasks/one") | harbor("tasks/two"))
    both = suites.load(name, None)
    assert (both.id, [(c.name, c.task.timeout) for c in both.cases]) == ("bench", [("one", 45), ("two", 45)])
    assert suites.load(f"{name}/tasks", None).digest == both.digest
    assert [case.digest for case in suites.load(f"{name}/tasks/two", None).cases] == [both.cases[1].digest]


def test_a_refused_task_is_left_out_and_changes_the_digest(tmp_path):
    runnable = suites.load(folder(tmp_path / "bench", harbor("tasks/one")), None)
    gpu = harbor("tasks/gpu") | {"tasks/gpu/task.toml": "[environment]\ngpus = 1\n"}
    judged = {"tasks/judged/case.md": "## Prompt\nGreet.\n\n## Rubric\n- Is polite.\n"}
    suite = suites.load(folder(tmp_path / "bench", gpu | judged), None)
    assert [case.name for case in suite.cases] == ["judged", "one"]
    (refused,) = suite.refused
    assert refused.name == "gpu" and "asks for a GPU" in refused.reason
    assert suite.digest != runnable.digest
    with pytest.raises(UserError, match=r"every task of the suite is refused.*asks for a GPU"):
        suites.load(folder(tmp_path / "only-gpu", gpu), None)


def test_an_eval_with_a_refused_task_runs_the_others_and_is_not_scored(tmp_path):
    gpu = harbor("tasks/gpu") | {"tasks/gpu/task.toml": "[environment]\ngpus = 1\n"}
    here = Repo(tmp_path / "here", init=False).write(TASK | gpu | skill_files("Be brief."))
    args = ("eval", "skills/hello", "--suite", "tasks", "--sandbox", "worktree", "--trials", 1)
    done = cli_in_process(here, *args, "--agent-command", "touch done", "--json")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Refused case gpu") == 1
    result = codec.loads(done.stdout, Evaluation)
    assert ([task.name for task in result.tasks], result.partial) == (["fix"], True)
    assert any("Refused case gpu" in note and "asks for a GPU" in note for note in result.notes)
    assert result.why_not_scored == "it ran only some of the suite's tasks"
    named = cli_in_process(here, *args, "--agent-command", "true", "--case", "gpu")
    assert named.returncode == 2 and "asks for a GPU" in named.stderr


def skillrank(project, name="debug"):
    return {
        "id": name,
        "version": "2",
        "fixture": {"git_url": project.root.as_uri(), "commit": project.pinned, "image": "python:3.12"},
        "tasks": [
            {"id": "fix", "instruction": "Répare.", "verifier_contract": "passes", "timeout_sec": 300},
            {"id": "more", "instruction": "More.", "timeout_sec": 0, "est_tokens": 9},
        ],
        "reference_env": {"agent_version_band": "", "models": ["some-model"]},
    }


SCRIPTS = {"fix": '#!/bin/sh\r\n[[ -f "$1/done" ]]\r\n', "more": "false"}


def test_skillranks_registry_files_are_read(tmp_path, project):
    listing = [skillrank(project), skillrank(project, "other")]
    folder(
        tmp_path / "suites",
        {"suites.json": json.dumps(listing), "verifiers.json": json.dumps({"debug": SCRIPTS})},
    )
    suite = suites.load(f"{tmp_path}/suites/suites.json#debug", None)
    fix, more = suite.cases
    assert (suite.id, suite.version, suite.notes) == ("debug", "2", ())
    assert (fix.task.prompt, fix.task.timeout, more.task.timeout) == ("Répare.", 300, None)
    assert (files(fix)["app.py"], fix.task.environment.image) == ("bug", "python:3.12")
    assert fix.grading.verifier.tree.get("verify.sh").data == b'#!/bin/bash\n#!/bin/sh\n[[ -f "$1/done" ]]\n'
    assert suites.load("debug", tmp_path).digest == suite.digest
    with pytest.raises(UserError, match=r"holds 2 suites; .* debug, other"):
        suites.load(f"{tmp_path}/suites/suites.json", None)
    with pytest.raises(UserError, match='the verifier of "fix" is missing'):
        suites.load("other", tmp_path)


def test_any_skillrank_suite_loads_or_is_refused_in_a_line(tmp_path, project):
    generator, loaded = random.Random(3), 0
    odd = [None, True, 0, -1, 1e99, "", "x", "fix", "\0", "\ud800", [], [1], {}, {"a": None}]
    for _ in range(120):
        suite, scripts = skillrank(project), dict(SCRIPTS)
        holder = generator.choice([suite, suite["fixture"], *suite["tasks"], scripts])
        holder[generator.choice(list(holder))] = copy.deepcopy(generator.choice(odd))
        name = folder(
            tmp_path / "s", {"suite.json": json.dumps(suite), "verifiers.json": json.dumps(scripts)}
        )
        with contextlib.suppress(UserError):
            assert all(case.task.prompt and case.grading.verifier for case in suites.load(name, None).cases)
            loaded += 1
    assert 0 < loaded < 120
