import hashlib

import pytest

from skilltrial.errors import UserError
from skilltrial.sources.git import plumbing
from skilltrial.sources.subjects import versions
from skilltrial.tree import Entry, Tree
from support.repo_copies import copy_of
from support.repos import Repo, skill_md
from support.sources import CASE, changed, contents, link, look, pick, previous

OLD = skill_md("s", "Group the changes by kind.\nName the breaking ones first.")
NEW = OLD + "Keep it short.\n"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    files = {"skills/s/SKILL.md": OLD, "skills/s/notes.txt": "one\ntwo\n"}
    return Repo(tmp_path_factory.mktemp("original")).write(files).commit()


@pytest.fixture
def repo(original, tmp_path):
    return copy_of(original, tmp_path / "project")


def edit(repo):
    return repo.write({"skills/s/SKILL.md": NEW})


def old_text(repo, query="s", base=None):
    files = previous(repo, query, base).files
    return files and contents(files.tree)["SKILL.md"]


def clone(repo, *options):
    target = repo.root.parent / "clone"
    repo.git("clone", "-q", "--template=", *options, repo.root.as_uri(), str(target))
    return Repo(target, init=False)


def test_an_unchanged_skill_and_a_new_one_have_no_previous_version(repo):
    repo.write({"skills/t/SKILL.md": skill_md("t", "Other.")})
    assert (previous(repo, "s"), previous(repo, "t")) == (
        versions.PreviousVersion(),
        versions.PreviousVersion(is_new=True),
    )
    assert changed(repo) == {"skills/t"}


@pytest.mark.parametrize("how", ["edited", "committed on a branch", "untracked file", "deleted file", "mode"])
def test_any_difference_from_the_default_branch_draws_it(repo, how):
    notes = repo.root / "skills/s/notes.txt"
    repo.git("switch", "-q", "-c", "work")
    {
        "edited": lambda: edit(repo),
        "committed on a branch": lambda: edit(repo).commit(),
        "untracked file": lambda: repo.write({"skills/s/more.md": ""}),
        "deleted file": notes.unlink,
        "mode": lambda: notes.chmod(0o755),
    }[how]()
    assert contents(previous(repo, "s").files.tree) == {"SKILL.md": OLD, "notes.txt": "one\ntwo\n"}
    assert changed(repo) == {"skills/s"}


def test_ignored_files_junk_and_evals_draw_no_third_arm(repo):
    repo.write(
        {
            ".gitignore": "*.log\n",
            "skills/s/a.log": "",
            "skills/s/.DS_Store": "",
            "skills/s/__pycache__/a": "",
        }
    )
    assert changed(repo) == set()
    repo.write({"skills/s/evals/evals.json": "[]"})
    assert previous(repo, "s").files is None
    assert changed(repo) == {"skills/s"}


def test_reading_it_touches_neither_the_index_nor_the_work_tree(repo):
    edit(repo).write({"skills/s/notes.txt": "one\ntwo\n"})

    def state():
        return {path: path.read_bytes() for path in repo.root.rglob("*") if path.is_file()}

    before = state()
    assert old_text(repo) == OLD
    assert changed(repo) == {"skills/s"}
    assert state() == before


def test_the_remote_default_branch_beats_a_local_main(repo):
    repo.git("branch", "-m", "trunk")
    copy = clone(repo)
    copy.git("switch", "-q", "-c", "main")
    edit(copy).commit()
    assert look(copy)[0].base(None).ref == "origin/trunk"
    assert old_text(copy) == OLD
    assert old_text(copy, base="main") is None


def test_a_shallow_detached_checkout_compares_with_the_fetched_branch(repo):
    repo.write({"skills/t/SKILL.md": skill_md("t", "Other.")}).commit().git("switch", "-q", "-c", "work")
    edit(repo).commit()
    copy = clone(repo, "--depth=1")
    copy.git("switch", "-q", "--detach")
    copy.git("remote", "set-head", "origin", "-d")
    assert old_text(copy) is None
    assert changed(copy) == {"skills/s", "skills/t"}
    copy.git("fetch", "-q", "--depth=1", "origin", "main:refs/remotes/origin/main")
    assert old_text(copy) == OLD
    assert changed(copy) == {"skills/s"}


def test_master_a_linked_worktree_and_an_unborn_branch(repo, tmp_path):
    repo.git("branch", "-m", "master")
    repo.git("worktree", "add", "-q", str(tmp_path / "linked"))
    assert old_text(edit(Repo(tmp_path / "linked", init=False))) == OLD
    unborn = edit(Repo(tmp_path / "unborn"))
    assert previous(unborn, "s").is_new


@pytest.mark.parametrize("ref", ["nowhere", "--all"])
def test_an_unknown_base_is_refused(repo, ref):
    with pytest.raises(UserError, match="no such commit"):
        previous(repo, "s", ref)


def test_a_skill_in_a_submodule_is_compared_with_the_commit_that_the_base_records(repo, tmp_path):
    outer = Repo(tmp_path / "outer")
    outer.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(repo.root), "vendor")
    outer.commit()
    assert (old_text(outer), changed(outer)) == (None, set())
    edit(Repo(outer.root / "vendor", init=False)).commit()
    assert (old_text(outer), changed(outer)) == (OLD, {"vendor/skills/s"})


@pytest.mark.parametrize("cause", ["autocrlf", "attribute"])
def test_converted_line_ends_neither_fake_nor_hide_a_difference(repo, cause):
    if cause == "attribute":
        repo.write({".gitattributes": "* text eol=crlf\n"}).commit()
    copy = clone(repo, *(["-c", "core.autocrlf=true"] if cause == "autocrlf" else []))
    opened, skill, _ = pick(copy, "s")
    before = skill.load_files(opened)
    assert b"\r\n" in before.tree.get("SKILL.md").data
    assert (old_text(copy), changed(copy)) == (None, set())
    copy.write({"skills/s/SKILL.md": NEW.replace("\n", "\r\n")})
    assert previous(copy, "s").files == before


def test_line_ends_that_git_would_commit_are_a_difference(repo):
    assert old_text(repo.write({"skills/s/SKILL.md": OLD.replace("\n", "\r\n")})) == OLD


def test_modes_that_git_is_told_to_disregard_are_no_difference(repo):
    repo.git("config", "core.fileMode", "false")
    (repo.root / "skills/s/notes.txt").chmod(0o755)
    assert (old_text(repo), changed(repo)) == (None, set())


def test_export_attributes_and_assume_unchanged_hide_nothing(repo):
    repo.write({".gitattributes": "notes.txt export-ignore\n"}).commit()
    assert old_text(repo) is None
    repo.git("update-index", "--assume-unchanged", "skills/s/SKILL.md")
    assert "notes.txt" in contents(previous(edit(repo), "s").files.tree)
    assert changed(repo) == {"skills/s"}


def test_a_filter_is_applied_as_a_checkout_would(repo):
    for direction in ("clean", "smudge"):
        repo.git("config", f"filter.rot.{direction}", "tr a-z n-za-m")
    repo.write({".gitattributes": "*.dat filter=rot\n", "skills/s/a.dat": "plain"}).commit()
    assert old_text(repo) is None
    assert contents(previous(repo.write({"skills/s/a.dat": "other"}), "s").files.tree)["a.dat"] == "plain"


def test_an_lfs_pointer_stands_for_its_content(repo):
    digest = hashlib.sha256(b"weights").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 7\n"
    repo.write({"skills/s/a.bin": pointer}).commit().write({"skills/s/a.bin": "weights"})
    assert previous(repo, "s") == versions.PreviousVersion()
    unfetched = previous(repo.write({"skills/s/a.bin": "changed"}), "s")
    assert unfetched.files is None
    assert "git lfs fetch" in unfetched.error
    repo.write({f".git/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}": "weights"})
    assert contents(previous(repo, "s").files.tree)["a.bin"] == "weights"


@pytest.mark.parametrize("commit", [False, True])
def test_a_renamed_and_edited_skill_keeps_its_previous_version(repo, commit):
    repo.git("switch", "-q", "-c", "work")
    (repo.root / "skills/s").rename(repo.root / "skills/t")
    repo.write({"skills/t/SKILL.md": NEW.replace("name: s", "name: t")})
    found = previous(repo.commit() if commit else repo, "t")
    assert (found.files.name, found.notes, found.former_key) == ("t", ("it was skills/s at main",), "s")
    assert contents(found.files.tree)["SKILL.md"] == OLD


def test_a_move_alone_draws_no_arm_but_its_history_follows(repo):
    (repo.root / "skills").rename(repo.root / "plugin")
    found = previous(repo, "s")
    assert (found.files, found.former_key) == (None, "s")
    repo.commit()
    opened, skill, _ = pick(repo, "s")
    assert skill.former_paths(opened) == [("skills/s", "s")]


@pytest.mark.parametrize("evidence", ["staged", "committed", "cases", None])
def test_a_rewritten_skill_is_a_rename_only_on_evidence(repo, evidence):
    repo.write({"tests/skills/s/one/case.md": CASE}).commit().git("switch", "-q", "-c", "work")
    (repo.root / "skills/s").rename(repo.root / "skills/t")
    if evidence == "cases":
        (repo.root / "tests/skills/s").rename(repo.root / "tests/skills/t")
    elif evidence:
        repo.git("add", "-A")
    if evidence == "committed":
        repo.commit()
    repo.write({"skills/t/SKILL.md": "---\nname: t\ndescription: Unlike it.\n---\nWholly other words.\n"})
    if evidence == "committed":
        repo.commit()
    assert old_text(repo, "t") == (OLD if evidence else None)


def test_a_copy_is_a_new_skill_and_a_namesake_moves_the_key(repo):
    repo.write({"other/s/SKILL.md": NEW})
    assert previous(repo, "other/s").is_new
    assert (previous(repo, "skills/s").former_key, pick(repo, "skills/s")[1].key) == ("s", "skills-s")


def test_a_previous_version_that_does_not_parse_is_a_gap(repo):
    repo.write({"skills/s/SKILL.md": "---\nname: [s\n---\nBody"}).commit()
    found = previous(edit(repo), "s")
    assert found.files is None
    assert "does not parse" in found.error
    repo.write({"skills/s/SKILL.md": "No front matter."}).commit()
    assert old_text(edit(repo)) == "No front matter."


def test_an_edit_behind_a_link_is_an_edit_of_the_skill(repo):
    link(repo, "skills/s/style.md", "../../shared/style.md")
    repo.write({"shared/style.md": "old"}).commit().write({"shared/style.md": "new"})
    assert contents(previous(repo, "s").files.tree)["style.md"] == "old"
    assert changed(repo) == {"skills/s"}


def test_changed_counts_from_the_merge_base_and_previous_from_the_tip(repo):
    repo.git("branch", "work")
    edit(repo).commit().git("switch", "-q", "work")
    assert (changed(repo), old_text(repo)) == (set(), NEW)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("tests/skills/s/one/fixture/a", {"skills/s"}),
        ("tests/s/two/case.md", {"skills/s"}),
        ("tests/skills/s/inner/one/case.md", {"skills/s/inner"}),
        ("skills/s/inner/evals/evals.json", {"skills/s/inner"}),
        ("skills/helper/more.md", {"skills/helper", "skills/s"}),
        ("tests/common/lib.sh", {"skills/s"}),
        ("README.md", set()),
    ],
)
def test_changed_counts_cases_and_companions(repo, path, expected):
    repo.write(
        {f"skills/{each}/SKILL.md": skill_md(each.rpartition("/")[2], "B") for each in ("helper", "s/inner")}
    )
    repo.write(
        {"tests/skills/s/one/case.md": f"---\nskills: [helper]\n---\n{CASE}", "tests/common/lib.sh": "a"}
    )
    link(repo, "tests/skills/s/one/verifier/verify.sh", "../../../../common/lib.sh")
    assert changed(repo.commit().write({path: "x"})) == expected


def test_changed_asks_git_no_more_for_many_skills(repo, monkeypatch):
    many = {f"skills/n{n}/SKILL.md": skill_md(f"n{n}", "B") for n in range(60)}
    repo.write(many).commit().write(dict.fromkeys(list(many)[:30], "edited"))
    calls, run = [], plumbing.run
    monkeypatch.setattr(plumbing, "run", lambda *args, **more: calls.append(args) or run(*args, **more))
    assert len(changed(repo)) == 30
    assert len(calls) < 14


def test_the_diff_shows_text_and_describes_the_rest():
    old = Tree([Entry("a.md", b"one\ntwo\n"), Entry("go", b"x"), Entry("gone", b"\0"), Entry("same", b"s")])
    new = Tree(
        [Entry("a.md", b"one\n2\n"), Entry("go", b"x", True), Entry("l", link="go"), Entry("same", b"s")]
    )
    lines = versions.diff(old, new).splitlines()
    assert lines[:6] == ["--- a/a.md", "+++ b/a.md", "@@ -1,2 +1,2 @@", " one", "-two", "+2"]
    assert {"now executable", "+++ /dev/null", "+(a link to go)"} <= set(lines)
    assert "--- a/same" not in lines
