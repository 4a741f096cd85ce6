"""The workflow that `init --ci` writes."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from skilltrial.authoring import workflow
from skilltrial.errors import UserError
from skilltrial.settings import Settings
from skilltrial.sources.repository import Repository
from support.repos import Repo

CALLED = yaml.safe_load((Path(__file__).parents[3] / ".github/workflows/benchmark.yml").read_text())
COMMIT = "a" * 40


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "skills").commit()


@pytest.fixture(autouse=True)
def origin(monkeypatch):
    """The content of the installed package's direct_url.json, which a test may change."""
    content = {"url": "https://github.com/acme/skilltrial.git", "vcs_info": {"commit_id": COMMIT}}
    distribution = SimpleNamespace(read_text=lambda name: json.dumps(content) if content else None)
    monkeypatch.setattr(workflow.metadata, "distribution", lambda name: distribution)
    return content


def write(repo, *args, **options):
    return workflow.write_workflow(Repository.containing(repo.root), *args, **options)


def document(repo, written):
    return yaml.safe_load((repo.root / written.path).read_text())


def job(repo, written):
    return document(repo, written)["jobs"]["skills"]


@pytest.mark.parametrize(
    ("settings", "secret"),
    [
        (Settings(), "ANTHROPIC_API_KEY"),
        (Settings(agent="codex", model="gpt-6-luna"), "OPENAI_API_KEY"),
        (Settings(model="bedrock:haiku"), "AWS_BEARER_TOKEN_BEDROCK"),
        (Settings(model="vertex:haiku"), "GOOGLE_CREDENTIALS"),
    ],
)
def test_it_calls_the_installed_commit_with_inputs_and_secrets_that_exist(repo, settings, secret):
    written = write(repo, settings)
    call, accepted = job(repo, written), CALLED[True]["workflow_call"]  # YAML reads `on` as true.
    assert (written.path, written.written) == (".github/workflows/skills.yml", True)
    assert call["uses"] == f"acme/skilltrial/.github/workflows/benchmark.yml@{COMMIT}"
    assert call["with"].keys() <= accepted["inputs"].keys()
    assert secret in call["secrets"].keys() <= accepted["secrets"].keys()
    assert secret in written.next_steps[0]
    needed = {name for called in CALLED["jobs"].values() for name in called.get("permissions", ())}
    assert needed <= call["permissions"].keys()


def test_it_runs_on_pushes_to_the_default_branch(repo):
    repo.git("remote", "add", "origin", str(repo.root))
    repo.git("update-ref", "refs/remotes/origin/release/v1", "HEAD")
    repo.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/release/v1")
    assert document(repo, write(repo))[True]["push"] == {"branches": ["release/v1"]}


def test_an_installation_from_a_clone_gives_its_last_pushed_commit_and_no_token(repo, origin, tmp_path):
    clone = Repo(tmp_path / "a clone").commit()
    pushed = clone.git("rev-parse", "HEAD").strip()
    clone.git("remote", "add", "origin", "https://me:made-up@github.com/acme/fork")
    clone.git("update-ref", "refs/remotes/origin/HEAD", pushed)
    clone.commit()
    origin.clear()
    origin.update(url=clone.root.as_uri(), dir_info={})
    assert job(repo, write(repo))["uses"] == f"acme/fork/.github/workflows/benchmark.yml@{pushed}"


@pytest.mark.parametrize("url", [None, "https://example.com/github.com/acme/skilltrial"])
def test_without_a_source_on_github_the_first_step_is_to_fill_it_in(repo, origin, url):
    origin.update(url=url) if url else origin.clear()
    written = write(repo)
    assert job(repo, written)["uses"] == "OWNER/skilltrial/.github/workflows/benchmark.yml@REF"
    assert "cannot run yet" in written.next_steps[0]


def test_it_is_written_once_and_replaces_no_file(repo):
    theirs = "# Do not use skilltrial run here.\njobs: {a: {uses: ./.github/workflows/benchmark.yml}}\n"
    repo.write({".github/workflows/Skills.yml": theirs})
    assert not write(repo, dry_run=True).written
    first, second = write(repo), write(repo)
    assert (first.path, first.written) == (".github/workflows/skilltrial.yml", True)
    assert (second.path, second.written) == (first.path, False)
    assert (repo.root / ".github/workflows/Skills.yml").read_text() == theirs


def test_a_link_out_of_the_repository_is_refused(repo, tmp_path):
    (repo.root / ".github").symlink_to(tmp_path)
    with pytest.raises(UserError, match="leads out of the repository"):
        write(repo)
    assert not (tmp_path / "workflows").exists()
