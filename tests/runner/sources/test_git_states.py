"""Every state of git in which the base, a skill or its cases can be other than the user thinks."""

import hashlib
import json
import shutil
import subprocess

import pytest
from attrs import frozen

from skilltrial.app import configuration
from skilltrial.app.planning import planner
from skilltrial.app.workflow import planner as ci_planner
from skilltrial.app.workflow.event import WorkflowEvent
from skilltrial.reporter import SILENT
from skilltrial.sources.branch import changes
from skilltrial.sources.repository import Repository
from support.repo_copies import copy_of
from support.repos import Repo, skill_md
from support.sources import contents, link, look

SKILL, HELPER, CASES = "skills/a/SKILL.md", "skills/helper/SKILL.md", "tests/skills/a"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 3\n"
FILE_PROTOCOL = ("-c", "protocol.file.allow=always")
AGENT = 'cat "${SKILL_DIR:-/none}/SKILL.md" "$COMPANION_SKILL_DIRS/SKILL.md" 2>/dev/null | grep ^say; true'


def version(word, name="a"):
    return skill_md(name, f"Notes on {name} alone, to be kept as they are.\nsay: {word}")


def case(name, head="", prompt=None):
    return {
        f"{CASES}/{name}/case.md": f"{head}## Prompt\n{prompt or f'Do {name}.'}\n",
        f"{CASES}/{name}/verifier/verify.sh": '! grep -q bad "$ANSWER"\n',
    }


def naming(companion):
    return case("two", f"---\nskills: [{companion}]\n---\n")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("original"))
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.write(
        {SKILL: version("good"), HELPER: skill_md("helper", "say: fine")} | case("one") | naming("helper")
    )
    return on(repo.commit(), "-c", "work")


@pytest.fixture
def repo(original, tmp_path):
    """Return a repository on a branch that has just left main."""
    return copy_of(original, tmp_path / "origin")


def on(repo, *where):
    repo.git("switch", "-q", *where)
    return repo


def git(repo, *args):
    try:
        repo.git(*args)
    except subprocess.CalledProcessError as error:
        if "CONFLICT" not in error.stdout:
            raise
    return repo


def edit(repo, word="bad"):
    return repo.write({SKILL: version(word)}).commit()


def on_main(repo, files):
    return on(on(repo, "main").write(files).commit(), "work")


def clone(repo, *options):
    target = repo.root.parent / "clone"
    on(repo, "main").git(
        "clone", "-q", "--template=", "--branch=work", *options, repo.root.as_uri(), str(target)
    )
    return Repo(target, init=False)


def remove(repo, *paths):
    return git(repo, "rm", "-rq", *paths)


def shallow_with_base(repo):
    return git(
        clone(edit(edit(repo, "worse")), "--depth=1"), "fetch", "-q", "--depth=1", "origin", "main:main"
    )


def offline(repo, kind):
    copy = clone(edit(repo), f"--filter={kind}")
    shutil.rmtree(repo.root)
    return copy


def stale_head(repo):
    git(repo, "branch", "master")
    copy = clone(git(on_main(repo, {SKILL: version("better")}), "merge", "-q", "main"))
    return git(copy, "remote", "set-head", "origin", "master")


def dangling_head(repo):
    return git(clone(edit(repo)), "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/trunk")


def renamed_default(repo, name="main"):
    """The remote renamed master, and a plain fetch left origin/HEAD at a commit that lacks the skill."""
    origin = Repo(repo.root.parent / "renamed")
    git(on(origin, "-c", "master").commit(), "clone", "-q", origin.root.as_uri(), "../clone")
    git(origin, "branch", "-m", name).write({SKILL: version("good")} | case("one")).commit()
    copy = git(
        Repo(repo.root.parent / "clone", init=False), "-c", "remote.origin.followRemoteHEAD=never", "fetch"
    )
    return edit(on(copy, "-c", "work", f"origin/{name}"))


def unreachable(repo):
    return git(repo, "remote", "set-url", "origin", str(repo.root.parent / "gone"))


def fork_behind_upstream(repo):
    """The branch was made from upstream/main, and origin is a fork that was never brought up to date."""
    copy = clone(repo)
    git(repo, "clone", "-q", ".", "../upstream")
    edit(Repo(repo.root.parent / "upstream", init=False), "better")
    git(git(copy, "remote", "add", "upstream", "../upstream"), "pull", "-q", "upstream", "main")
    return copy.write({SKILL: version("good")})  # It undoes upstream's edit, and so equals origin/main.


def default_changed(repo):
    """A hosted remote made `develop` its default, and kept main."""
    copy = clone(repo)
    git(edit(on(repo, "-c", "develop"), "better"), "clone", "-q", "--bare", ".", "../hosted.git")
    git(copy, "remote", "set-url", "origin", "../hosted.git")
    return on(
        git(copy, "-c", "remote.origin.followRemoteHEAD=never", "fetch"), "-c", "next", "origin/develop"
    )


def stacked(repo):
    return edit(on(git(clone(edit(repo, "better")), "fetch", "-q"), "-c", "next"))


def local_main_behind(repo):
    copy = clone(git(on_main(repo, {SKILL: version("better")}), "merge", "-q", "main"))
    return git(git(copy, "remote", "set-head", "origin", "-d"), "branch", "main", "origin/main~1")


def local_main_ahead(repo):
    return on(edit(on(clone(repo), "main")), "-c", "next")


def unpushed_on_main(repo):
    return edit(on(git(clone(repo), "remote", "set-head", "origin", "-d"), "main"))


def conflict(repo, operation):
    return git(on_main(edit(repo), {SKILL: version("better")}), operation, "main")


def sparse(repo, *patterns):
    link(on(repo, "main"), "skills/a/word.md", "../../shared/word.md")
    repo.write({"shared/word.md": "word"}).commit()
    return git(git(on(repo, "work"), "merge", "-q", "main"), "sparse-checkout", "set", *patterns)


def skip_worktree(repo):
    git(repo, "update-index", "--skip-worktree", SKILL, f"{CASES}/one/case.md")
    (repo.root / CASES / "one/case.md").unlink()
    return repo.write({SKILL: version("bad")})


def with_submodule(repo, path, files):
    inner = Repo(repo.root.parent / "inner").write(files).commit()
    on(repo, "main").git(*FILE_PROTOCOL, "submodule", "add", "-q", str(inner.root), path)
    return on(repo.commit(), "-C", "work")


def in_a_submodule(repo):
    remove(on(repo, "main"), "skills").commit()
    return with_submodule(
        repo, "skills", {"a/SKILL.md": version("good"), "helper/SKILL.md": version("fine", "helper")}
    )


def bump(repo, path, files):
    Repo(repo.root / path, init=False).write(files).commit()
    return repo


def moved_submodule(repo):
    git(git(in_a_submodule(repo), "mv", "skills", "vendor"), "mv", "tests/skills", "tests/vendor")
    return bump(repo, "vendor", {"a/SKILL.md": version("bad")}).commit()


def lfs(repo):
    def pointer(data):
        oid = hashlib.sha256(data).hexdigest()
        return {"skills/a/big.bin": f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 3\n"}

    return git(on_main(repo, pointer(b"old")), "merge", "-q", "main").write(pointer(b"new"))


def linked(repo):
    git(repo, "worktree", "add", "-q", "--detach", str(repo.root.parent / "linked"))
    return edit(Repo(repo.root.parent / "linked", init=False))


def renamed(repo, *cases):
    git(repo, "mv", "skills/a", "skills/b").write({"skills/b/SKILL.md": version("bad", "b")})
    for name in cases:
        (repo.root / "tests/skills/b").mkdir(exist_ok=True)
        git(repo, "mv", f"{CASES}/{name}", f"tests/skills/b/{name}")
    return repo.commit()


def numbered(repo, *prompts):
    evals = [{"prompt": prompt, "expectations": ["Good."]} for prompt in prompts]
    return repo.write({"skills/a/evals/evals.json": json.dumps({"evals": evals})})


def fewer_evals(repo):
    return edit(
        numbered(on(numbered(on(repo, "main"), "First.", "Second.").commit(), "-C", "work"), "Second.")
    )


COMPARED, ALONE, OPEN, IDLE = "compared", "two arms", "exit 3", "nothing to run"
# From a state to what `run --changed` makes of it, and words that it must say. "" is: no warning at all.
STATES = {
    "no edit": (lambda r: r, IDLE, "Base: main, at "),
    "an edit": (edit, COMPARED, ""),
    "detached": (lambda r: on(edit(r), "--detach"), COMPARED, ""),
    "linked worktree": (linked, COMPARED, ""),
    "shallow, one branch": (lambda r: clone(edit(r), "--depth=1"), OPEN, "git fetch origin main"),
    "one branch": (lambda r: clone(edit(r), "--single-branch"), OPEN, "no default branch"),
    "shallow, with the base": (shallow_with_base, OPEN, "git fetch --unshallow"),
    "partial": (lambda r: clone(edit(r), "--filter=blob:none"), COMPARED, ""),
    "no blobs, offline": (lambda r: offline(r, "blob:none"), OPEN, "partial clone"),
    "no trees, offline": (lambda r: offline(r, "tree:0"), OPEN, "partial clone"),
    "no default branch": (lambda r: git(edit(r), "branch", "-m", "main", "trunk"), OPEN, "Give --base"),
    "another remote": (lambda r: clone(edit(r), "--origin=upstream"), COMPARED, "Base: upstream/main"),
    "stale origin/HEAD": (stale_head, IDLE, "Base: origin/main"),
    "stale origin/HEAD, offline": (lambda r: unreachable(stale_head(r)), OPEN, "give --base origin/main"),
    "dangling origin/HEAD": (dangling_head, COMPARED, "Base: origin/main"),
    "dangling origin/HEAD, offline": (lambda r: unreachable(dangling_head(r)), OPEN, "names origin/trunk"),
    "master renamed to main": (renamed_default, COMPARED, "Base: origin/main"),
    "master renamed to trunk": (lambda r: renamed_default(r, "trunk"), COMPARED, "Base: origin/trunk"),
    "renamed, offline": (lambda r: unreachable(renamed_default(r, "trunk")), OPEN, "--base origin/trunk"),
    "renamed, and on it": (
        lambda r: on(renamed_default(r), "main").write({SKILL: version("bad")}),
        COMPARED,
        "Base: origin/main",
    ),
    "a default branch that was never fetched": (
        lambda r: (clone(edit(r)), git(r, "branch", "-m", "main", "trunk"))[0],
        OPEN,
        "git fetch origin trunk",
    ),
    "another default branch": (default_changed, IDLE, "Base: origin/develop"),
    "origin is a working copy on this branch": (
        lambda r: (clone(edit(r)), on(r, "work"))[0],
        COMPARED,
        "Base: origin/main",
    ),
    "origin behind upstream": (fork_behind_upstream, OPEN, "give --base upstream/main"),
    "on a pushed branch": (stacked, COMPARED, ""),
    "on a pushed branch, offline": (lambda r: unreachable(stacked(r)), COMPARED, ""),
    "local main behind": (local_main_behind, IDLE, "Base: origin/main"),
    "local main ahead": (local_main_ahead, COMPARED, "Base: origin/main"),
    "local main ahead, offline": (lambda r: unreachable(local_main_ahead(r)), OPEN, "give --base main"),
    "unpushed on main": (unpushed_on_main, COMPARED, "Base: origin/main"),
    "committed on main": (lambda r: edit(on(r, "main")), IDLE, "--base HEAD~1"),
    "uncommitted on main": (lambda r: on(r, "main").write({SKILL: version("bad")}), COMPARED, ""),
    "unborn": (lambda r: Repo(r.root.parent / "new").write({SKILL: version("x")} | case("one")), ALONE, ""),
    "unborn beside main": (lambda r: git(edit(r), "checkout", "--orphan", "o"), OPEN, "no history"),
    "unrelated": (
        lambda r: on(on(git(r, "branch", "-D", "main"), "--orphan", "main").commit(), "work"),
        OPEN,
        "a is not in main",
    ),
    "behind, unedited": (
        lambda r: on_main(r.write(case("three")).commit(), {SKILL: version("better")}),
        ALONE,
        "This branch did not edit it",
    ),
    "behind on a companion": (
        lambda r: on_main(r.write(case("three")).commit(), {HELPER: version("better", "helper")}),
        ALONE,
        "This branch did not edit it",
    ),
    "behind, edited": (lambda r: on_main(edit(r), {SKILL: version("better")}), OPEN, "changed too"),
    "behind, elsewhere": (lambda r: on_main(edit(r), {"README.md": ""}), COMPARED, "1 commit behind it"),
    "behind, a case added there": (lambda r: on_main(edit(r), case("three")), COMPARED, ""),
    "merge conflict": (lambda r: conflict(r, "merge"), OPEN, "markers of a merge conflict"),
    "rebase conflict": (lambda r: conflict(r, "rebase"), OPEN, "markers of a merge conflict"),
    "staged conflict": (
        lambda r: git(conflict(r, "merge"), "add", "-A"),
        OPEN,
        "markers of a merge conflict",
    ),
    "resolved conflict": (
        lambda r: conflict(r, "merge").write({SKILL: version("x")}),
        COMPARED,
        "A merge is",
    ),
    "edited, with no cases": (
        lambda r: r.write({"skills/bare/SKILL.md": version("x", "bare")}),
        IDLE,
        "bare has changed and has no cases",
    ),
    "clean merge": (
        lambda r: git(on_main(r.commit(), {SKILL: version("x")}), "merge", "--no-commit", "main"),
        IDLE,
        "A merge is in progress",
    ),
    "sparse cone": (lambda r: sparse(r, "--cone", "--sparse-index", "skills/a"), IDLE, ""),
    "sparse patterns": (lambda r: sparse(r, "--no-cone", "/skills/a/SKILL.md"), IDLE, ""),
    "sparse, edit outside": (lambda r: git(edit(r), "sparse-checkout", "set", "docs"), COMPARED, ""),
    "skip-worktree": (skip_worktree, COMPARED, ""),
    "absent submodule in the skill": (
        lambda r: clone(
            bump(with_submodule(r, "skills/a/lib", {"x": "1"}), "skills/a/lib", {"x": "2"}).commit()
        ),
        OPEN,
        "git submodule update --init",
    ),
    "absent submodule of skills": (
        lambda r: clone(bump(in_a_submodule(r), "skills", {"a/SKILL.md": version("bad")}).commit()),
        OPEN,
        "skills is not checked out",
    ),
    "absent submodule elsewhere": (
        lambda r: clone(bump(with_submodule(r, "vendor", {"x": "1"}), "vendor", {"x": "2"}).commit()),
        IDLE,
        "Any skills in it are left out",
    ),
    "submodule at another commit": (
        lambda r: bump(in_a_submodule(r), "skills", {"a/SKILL.md": version("bad")}),
        COMPARED,
        "which this branch records",
    ),
    "moved submodule": (moved_submodule, COMPARED, "helper has changed and has no cases"),
    "LFS pointers": (lfs, OPEN, "git lfs pull"),
    "an LFS pointer that did not change": (
        lambda r: edit(git(on_main(r, {f"{CASES}/one/fixture/a.bin": POINTER}), "merge", "-q", "main")),
        OPEN,
        "a.bin in the fixture of one is a Git LFS pointer",
    ),
    "renamed with its cases": (lambda r: renamed(r, "one", "two"), COMPARED, ""),
    "renamed, cases stayed": (renamed, OPEN, "Move them to tests/skills/b"),
    "renamed, one stayed": (lambda r: renamed(r, "one"), OPEN, "The case two stayed in tests/skills/a"),
    "deleted, cases stayed": (lambda r: remove(r, "skills/a"), OPEN, "skills/a is gone"),
    "edited, a case deleted": (lambda r: remove(edit(r), f"{CASES}/one"), OPEN, "The case one was removed"),
    "edited, all deleted": (lambda r: remove(edit(r), CASES), OPEN, "The cases one and two were removed"),
    "edited, an eval deleted": (fewer_evals, OPEN, "removed in the change"),
    "a case deleted alone": (lambda r: remove(r, f"{CASES}/one"), ALONE, "later edits are not tested on"),
    "edited, a case renamed": (lambda r: git(edit(r), "mv", f"{CASES}/one", f"{CASES}/uno"), COMPARED, ""),
    "edited with a case": (
        lambda r: edit(r).write(case("one", prompt="Less.")),
        COMPARED,
        "one changed along",
    ),
    "companion edited": (
        lambda r: r.write({HELPER: version("bad", "helper")}),
        COMPARED,
        "helper has changed",
    ),
    "companion deleted": (lambda r: remove(r, "skills/helper"), OPEN, "no skill is called"),
    "companion unnamed": (lambda r: r.write(case("two")), ALONE, ""),
}


@frozen
class Heard:
    lines: list[str]
    warnings: list[str]

    def say(self, text):
        self.lines.append(text)

    def warn(self, text):
        self.warnings.append(text)


def planned(repo, reporter=SILENT, **options):
    opened, found = look(repo)
    settings = configuration.resolve_settings(configuration.parse_keywords(options), {}, opened.root)
    return planner.plan_run(opened, found, [], settings, reporter)


@pytest.mark.parametrize("state", STATES)
def test_the_gate_compares_or_says_why_not(repo, state):
    make, expected, words = STATES[state]
    heard = Heard([], [])
    plan = planned(make(repo), heard, changed=True)
    gaps = [
        *(row.reason for row in plan.unrun),
        *(said for one in plan.experiments for said in one.messages.uncompared),
    ]
    warnings = [*heard.warnings, *gaps, *(said for one in plan.experiments for said in one.messages.warnings)]
    arms = {len(one.arms) for one in plan.experiments}
    assert (OPEN if gaps else COMPARED if 3 in arms else ALONE if arms else IDLE) == expected, warnings
    assert sum(line.startswith("Base: ") for line in heard.lines) == 1
    assert words in "\n".join([*heard.lines, *warnings]) if words else not warnings


@pytest.mark.parametrize("patterns", [("--cone", "skills/a", f"{CASES}/one"), ("--no-cone", "/nothing")])
def test_a_sparse_checkout_runs_what_a_whole_one_would(repo, patterns):
    (thin,) = planned(sparse(repo, *patterns)).experiments
    assert not (repo.root / CASES / "two").exists()
    (whole,) = planned(git(repo, "sparse-checkout", "disable")).experiments
    assert thin == whole
    assert contents(thin.skill_versions[0].tree)["word.md"] == "word"


def companions(experiment, arm):
    (two,) = (one for one in experiment.cases if one.name == "two")
    mounted = experiment.arm(arm).task(two).companions
    return {one.name: contents(one.tree)["SKILL.md"].split()[-1] for one in mounted}


@pytest.mark.parametrize(
    ("change", "new"),
    [
        (lambda r: r.write({HELPER: version("bad", "helper")}), {"helper": "bad"}),
        (
            lambda r: r.write({"skills/extra/SKILL.md": version("x", "extra")} | naming("helper, extra")),
            {"helper": "fine", "extra": "x"},
        ),
        (lambda r: remove(r, "skills/helper").write(case("two")), {}),
        (lambda r: edit(r).write(case("two")), {}),
        (
            lambda r: git(r, "mv", "skills/helper", "skills/aide").write(
                {"skills/aide/SKILL.md": skill_md("aide", "say: fine")} | naming("aide")
            ),
            {"aide": "fine"},
        ),
    ],
    ids=["edited", "new", "removed", "no longer named", "renamed"],
)
def test_previous_gets_the_bases_companions(repo, change, new):
    (experiment,) = planned(change(repo), changed=True).experiments
    assert companions(experiment, "previous") == {"helper": "fine"}
    assert companions(experiment, "new") == companions(experiment, "none") == new
    assert "/../" in experiment.git.diff


def test_a_base_that_the_user_names_is_taken_at_its_word(repo):
    on(edit(on(repo, "-c", "draft"), "better"), "work")
    (experiment,) = planned(repo, base="draft").experiments
    assert contents(experiment.arm("previous").skill.tree)["SKILL.md"] == version("better")


def test_a_named_local_branch_that_origins_has_passed_is_not_trusted(repo):
    copy = edit(local_main_behind(repo))
    (experiment,) = planned(copy, base="main").experiments
    assert "give --base origin/main" in experiment.messages.uncompared[0]
    (experiment,) = planned(copy, base=copy.git("rev-parse", "main").strip()[:12]).experiments
    assert not [said for said in experiment.messages.uncompared if "out of date" in said]


def test_ci_fetches_a_base_that_may_be_stale_and_does_not_pass_if_it_cannot(repo):
    copy = edit(local_main_behind(repo))
    options = {"run_options": "--agent-command cat", "everything": False, "cases_per_job": 9}

    def made():
        return ci_planner.make_plan(
            Repository(copy.root), WorkflowEvent(), {}, SILENT, gate="none", base_ref="main", **options
        )

    assert (made().base, made().uncompared) == (repo.git("rev-parse", "main").strip(), ())
    unreachable(copy)
    assert "may be out of date" in made().uncompared[0]


def test_a_large_file_of_no_skill_is_never_read(repo):
    repo.write({"data.bin": "x"}).commit()
    git(repo, "branch", "-f", "main")
    with (repo.root / "data.bin").open("wb") as file:
        file.truncate(1 << 40)
    opened, found = look(repo)
    assert changes.changed_subjects(opened, found, opened.base()) == set()


def test_list_says_the_base_and_what_lost_its_cases(repo):
    done = renamed(repo).cli("list", "--changed", "--json")
    assert [row["name"] for row in json.loads(done.stdout)] == ["b"]
    assert "Base: main" in done.stderr
    assert "stayed in tests/skills/a" in done.stderr


def test_ci_does_not_pass_a_skill_that_left_its_cases(repo, tmp_path):
    steps = [("plan", "--base", "main", "--options=--agent-command cat"), ("report",)]
    renamed(repo)
    plan, report = (repo.cli("ci", *step, "--dir", tmp_path / "ci") for step in steps)
    assert (plan.returncode, report.returncode) == (0, 3)
    assert "Move them to tests/skills/b" in report.stdout


def test_ci_does_not_pass_a_push_whose_base_is_gone(repo):
    options = {
        "run_options": "--agent-command cat",
        "base_ref": None,
        "everything": False,
        "cases_per_job": 9,
    }
    pushed = WorkflowEvent(name="push", before="1" * 40)
    made = ci_planner.make_plan(Repository(repo.root), pushed, {}, SILENT, gate="regression", **options)
    assert "forced push" in made.uncompared[0]


@pytest.mark.docker
def test_a_broken_companion_turns_regression_red_and_one_case_leaves_that_report(repo):
    run = ("run", "a", "--trials", 1, "--agent-command", AGENT)
    repo.write({HELPER: version("bad", "helper")}).cli(*run)
    whole = repo.report("a.results.json")
    assert [one["regression"]["losses"] for one in whole["cases"]] == [0, 1]
    done = repo.cli(*run, "--case", "one")
    assert repo.report("a.results.json") == whole
    assert len(repo.report("partial/a.results.json")["cases"]) == 1
    assert "partial/a.html" in done.stdout
