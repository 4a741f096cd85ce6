"""Which files of the repository a case with the key `repository` gets."""

import gzip
import hashlib
import io
import json
import subprocess
import zipfile

import pytest

from skilltrial import limits
from skilltrial.app.drafting import own_code
from skilltrial.app.workflow.checkout import fetch_pinned_commits
from skilltrial.sources import cases, subjects
from skilltrial.sources.repository import Repository
from skilltrial.tree import Tree
from support.repos import Repo, skill_md

BODY = "Always run the linter twice, and name every branch after a river."
CASE = "tests/.claude/skills/style/fix"


def case(value="true", folder=CASE):
    return {f"{folder}/case.md": f"---\nrepository: {value}\n---\n## Prompt\nFix it.\n## Rubric\n- Fixed.\n"}


def project(root, files=None, body=BODY):
    own = {".claude/skills/style/SKILL.md": skill_md("style", body), "src/app.py": "print(1)\n"}
    return Repo(root).write(own | case() | (files or {})).commit()


def read(repo, name="style", base=None):
    opened = Repository(repo.root, base_ref=base)
    found = subjects.discover(opened)
    return cases.read(opened, subjects.select(found, name, repo.root), found)


def only_case(repo, name="style", base=None):
    loaded = read(repo, name, base)
    assert not (loaded.errors or loaded.refused)
    return loaded.cases[0]


def checkout_of(repo, name="style", base=None):
    return only_case(repo, name, base).task.environment.checkout


def refusal(repo):
    loaded = read(repo)
    assert not loaded.cases
    return loaded.refused[0].reason


def git(folder, *args):
    return subprocess.run(["git", *args], cwd=folder, check=True, capture_output=True).stdout


STAYS = {
    "tests/test_app.py": "def test(): pass\n",
    "tests/__init__.py": "",
    "tests/data/parser.json": '[{"input": "1", "expected": "2"}]',
    "tests/data/poll.results.json": '{"yes": 3}',
    "tests/review/test_review.py": "# These share a folder with the cases of skills/review.\n",
    "tests/review/__snapshots__/one.txt": "snapshot",
    "docs/switch/case.md": "# The case statement\n",
    "skills/review/SKILL.md": skill_md("review", "Review."),
    "AGENTS.md": "Be kind.\n",
    "README.md": "A project.\n",
}
LEAVES = {
    ".claude/skills/style/notes.txt": "SECRET",
    ".agents/skills/style/SKILL.md": skill_md("style", "An older SECRET version."),
    "docs/quoted.md": "SECRET intro\r\n" + BODY.replace(", ", ",\r\n  "),
    "dist/style.skill": "SECRET",
    f"{CASE}/verifier/verify.sh": "# SECRET",
    "tests/.claude/skills/style/triggers.json": '[{"query": "SECRET", "should_trigger": true}]',
    "tests/review/one/case.md": "## Prompt\nSECRET\n## Rubric\n- Good.\n",
    "tests/review/setup.sh": "# SECRET",
    "tests/review/_data/key.txt": "SECRET",
    "tests/review/skilltrial-labels.json": '{"SECRET": 1}',
    "bench/one/case.md": "## Prompt\nSECRET\n## Rubric\n- Good.\n",
    "skills/review/evals/evals.json": '{"skill_name": "review", "evals": [{"id": 1, "prompt": "SECRET"}]}',
    "tests/.reports/style.html": "SECRET",
    "site/style.bundle.json": '{"format": 1, "skill": "style", "path": "SECRET"}',
    "site/index.html": '<!doctype html><p class="brand">skilltrial</p>SECRET',
    f"cache/runs/{'a' * 32}/run.json": "SECRET",
    "skilltrial.toml": "# SECRET",
}


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    repo = project(tmp_path_factory.mktemp("crowded"), {"old.txt": "SECRET history", ".gitignore": "*.log"})
    repo.git("rm", "-q", "old.txt")
    repo.write(STAYS | LEAVES | {"tests/shared/check.py": "# SECRET", "run.sh": "true\n"})
    (repo.root / "run.sh").chmod(0o755)
    links = {
        "to-skill": ".claude/skills/style",
        "to-link": "to-skill/SKILL.md",
        "absolute": str(repo.root / "src"),
        "outside": "../elsewhere",
        "to-source": "src/app.py",
        f"{CASE}/verifier/check.py": "../../../../../shared/check.py",
    }
    for name, target in links.items():
        (repo.root / name).symlink_to(target)
    repo.git("add", "-f", "tests/.reports")
    repo.commit().write({"untracked.txt": "SECRET", "debug.log": "SECRET", "src/app.py": "SECRET edit"})
    return checkout_of(repo, ".claude/skills/style")


def test_only_the_projects_own_files_and_other_subjects_are_checked_out(crowded):
    assert set(crowded.paths) == {*STAYS, "src/app.py", ".gitignore", "run.sh", "to-source"}
    folder = crowded.folder()
    assert git(folder, "ls-files", "-z").decode().split("\0")[:-1] == list(crowded.paths)
    assert (folder / "to-source").read_text() == "print(1)\n"
    assert (folder / "run.sh").stat().st_mode & 0o100


def test_git_has_one_commit_and_no_other_objects(crowded):
    folder = crowded.folder()
    assert git(folder, "rev-list", "--all", "--count") == b"1\n"
    assert git(folder, "status", "--porcelain") == b""
    assert git(folder, "fsck", "--unreachable", "--no-progress") == b""
    objects = git(folder, "cat-file", "--batch-all-objects", "--batch")
    assert b"print(1)" in objects and b"SECRET" not in objects and BODY.encode() not in objects
    user_root = bytes(folder.parents[4])
    assert not any(user_root in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def zipped(name, text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, text)
    return buffer.getvalue()


def test_archives_and_json_files_that_hold_the_skill_are_left_out(tmp_path):
    body = f'{BODY}\nSay "déjà vu".'
    copies = {
        "all.zip": zipped("skills/style/SKILL.md", "An older version."),
        "plugin.tgz": gzip.compress(Tree.of({"notes/any.md": body}).to_tar()),
        "index.json": json.dumps({"text": body}),
    }
    others = {"other.zip": zipped("review/SKILL.md", "Review."), "log.gz": gzip.compress(b"log")}
    others |= {"cut.zip": copies["all.zip"][:40], "cut.tgz": copies["plugin.tgz"][:30]}
    repo = project(tmp_path / "repo", copies | others, body)
    repo.git("bundle", "create", "-q", "backup.bundle", "main")
    unrelated = Repo(tmp_path / "unrelated").write({"a": "a"}).commit()
    unrelated.git("bundle", "create", "-q", str(repo.root / "data.bundle"), "main")
    assert set(checkout_of(repo.commit()).paths) == {*others, "data.bundle", "src/app.py"}


def test_true_means_the_base_and_a_ref_means_that_commit(tmp_path):
    repo = project(tmp_path)
    repo.git("tag", "1.10")
    repo.write({"src/app.py": "print(2)\n"}).commit()
    repo.git("checkout", "-qb", "work")
    repo.write({"src/app.py": "print(3)\n"}).commit()

    def source(base=None):
        return checkout_of(repo, base=base).read(["src/app.py"]).entries[0].data

    assert (source(), source("work")) == (b"print(2)\n", b"print(3)\n")
    repo.write(case("1.10"))
    assert source("work") == b"print(1)\n"


def test_the_key_changes_only_with_the_files_that_the_agent_gets(tmp_path):
    repo = project(tmp_path)
    first = only_case(repo).task.digest
    assert not only_case(repo).notes
    repo.write({".claude/skills/style/SKILL.md": skill_md("style", "Edited.")} | case(folder=f"{CASE}2"))
    assert only_case(repo.commit()).task.digest == first
    assert only_case(repo.write({"src/app.py": "print(2)\n"}).commit()).task.digest != first


def test_a_skill_that_was_renamed_since_the_pinned_commit_is_left_out(tmp_path):
    repo = (
        Repo(tmp_path).write({"skills/old/SKILL.md": skill_md("old", f"{BODY}\n" * 9), "a.txt": "a"}).commit()
    )
    pinned = repo.git("rev-parse", "HEAD").strip()
    repo.git("mv", "skills/old", "skills/style")
    repo.write({"skills/style/SKILL.md": skill_md("style", f"{BODY}\n" * 8 + "New.")})
    repo.write(case(f'"{pinned}"', "tests/skills/style/fix")).commit()
    assert checkout_of(repo).paths == ["a.txt"]


def test_an_instruction_file_is_left_out_with_its_other_names_and_its_own_imports(tmp_path):
    files = {"AGENTS.md": "Read @docs/rules.md, @README.md and @package.json\n", "docs/rules.md": "Rules.\n"}
    stays = {"README.md": "Hi.\n", "package.json": "{}", "web/AGENTS.md": "Web.\n", "web/a.js": ""}
    repo = Repo(tmp_path).write(files | stays | case(folder="tests/AGENTS.md/fix"))
    (repo.root / "CLAUDE.md").symlink_to("AGENTS.md")
    assert set(checkout_of(repo.commit(), "AGENTS.md").paths) == set(stays)


@pytest.mark.parametrize("value", ["[main]", '""'])
def test_a_value_that_is_not_a_ref_is_an_error(tmp_path, value):
    (error,) = read(project(tmp_path, case(value))).errors
    assert "case.md" in error and "must be true, or a commit, tag or branch" in error


def test_a_commit_that_the_clone_lacks_refuses_the_case(tmp_path):
    assert "no such commit" in refusal(project(tmp_path, case("nowhere")))


@pytest.mark.parametrize("ref", ["v1", "{commit}"])
def test_the_workflow_fetches_a_pinned_commit_into_a_shallow_clone(tmp_path, ref):
    origin = project(tmp_path / "origin")
    origin.git("tag", "v1")
    commit = origin.git("rev-parse", "HEAD").strip()
    origin.write(case(ref.format(commit=commit)) | {"later.txt": ""}).commit()
    origin.git("clone", "-q", "--depth=1", origin.root.as_uri(), str(tmp_path / "clone"))
    clone = Repo(tmp_path / "clone", init=False)
    assert "no such commit" in refusal(clone)
    fetch_pinned_commits(Repository(clone.root), [".claude/skills/style"])
    assert checkout_of(clone).commit == commit


@pytest.mark.parametrize(("limit", "cause"), [("REPOSITORY_FILES", "3 files"), ("REPOSITORY_BYTES", "MB at")])
def test_a_repository_over_a_limit_is_refused_before_anything_is_written(tmp_path, monkeypatch, limit, cause):
    monkeypatch.setattr(limits, limit, 2)
    repo = project(tmp_path)
    assert cause in refusal(repo)
    assert not (repo.root / ".git/skilltrial/checkouts").exists()


def test_a_submodule_goes_in_as_plain_files_or_the_case_is_refused(tmp_path):
    library = Repo(tmp_path / "library").write({"lib.py": "lib", "copy.md": BODY}).commit()
    repo = project(tmp_path / "repo")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.root), "vendor")
    folder = checkout_of(repo.commit()).folder()
    assert [path.name for path in (folder / "vendor").iterdir()] == ["lib.py"]
    assert git(folder, "show", "HEAD:vendor/lib.py") == b"lib"
    assert only_case(repo).notes[0].endswith(": vendor/copy.md.")
    repo.git("submodule", "deinit", "-f", "vendor")
    assert "does not have the submodule vendor" in refusal(repo)


def test_an_lfs_file_gets_its_content_or_the_case_is_refused(tmp_path):
    content = b"weights" * 100
    sha256 = hashlib.sha256(content).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {len(content)}\n"
    files = {"data/.gitattributes": "*.bin filter=lfs -text\n", "data/m.bin": pointer, "sample.txt": pointer}
    repo = project(tmp_path, files)
    assert "data/m.bin is in Git LFS" in refusal(repo)
    repo.write({f".git/lfs/objects/{sha256[:2]}/{sha256[2:4]}/{sha256}": content})
    folder = checkout_of(repo).folder()
    assert (folder / "data/m.bin").read_bytes() == content
    assert (folder / "sample.txt").read_text() == pointer
    assert git(folder, "status", "--porcelain") == b""


def test_an_author_gets_no_lfs_file_whose_content_is_over_the_limit(tmp_path):
    files = {".gitattributes": "*.bin filter=lfs -text\n"}
    objects = {}
    for name, size in (("small.bin", 700), ("large.bin", limits.DOCUMENT_BYTES + 1)):
        sha256 = hashlib.sha256(bytes(size)).hexdigest()
        files[name] = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n"
        objects[f".git/lfs/objects/{sha256[:2]}/{sha256[2:4]}/{sha256}"] = bytes(size)
    opened = Repository(project(tmp_path, files).write(objects).root)
    for_author = own_code.files_for_author(opened, subjects.discover(opened)[0])
    assert (len(for_author.by_path["small.bin"].data), for_author.get("large.bin")) == (700, None)


def test_a_dockerfile_gets_only_the_files_that_it_copies(tmp_path):
    dockerfile = 'FROM skilltrial-base\nCOPY --chown=1 package*.json /a/\nCOPY ["lib", "tests", "/b/"]\n'
    files = dict.fromkeys(["package.json", "package-lock.json", "packages/x.json", "lib/a/b.py"], "{}")
    repo = project(tmp_path, files | {"tests/.claude/skills/style/Dockerfile": dockerfile})
    build = only_case(repo).task.environment.build
    assert set(build.by_path) == {"Dockerfile", "package.json", "package-lock.json", "lib/a/b.py"}


def test_only_edits_to_the_tracked_documents_and_scripts_of_a_skill_are_laid_over_the_checkout(tmp_path):
    body = "Follow docs/style.md, docs/same.md and docs/new.md, see src/app.py, and run scripts/lint.sh."
    tools = {"scripts/lint.sh": "cat config/lint.json", "config/lint.json": "{}"}
    repo = project(tmp_path, tools | {"docs/style.md": "old", "docs/same.md": "same"}, body)
    repo.write({"docs/style.md": "new", "docs/new.md": "untracked", "src/app.py": "half of a refactoring"})
    repo.write({path: f"{text}\n" for path, text in tools.items()})
    assert set(only_case(repo).task.fixture.by_path) == {"docs/style.md", *tools}
    # A later version of a script could hold the answer to a task at a pinned commit.
    assert set(only_case(repo.write(case("main"))).task.fixture.by_path) == {"docs/style.md"}
