"""Write the GitHub workflow that gates a repository's pull requests, for `init --ci`."""

import json
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from attrs import frozen

from skilltrial import agents
from skilltrial.authoring.saving import folder_in_repository, save_new_files
from skilltrial.errors import UserError
from skilltrial.gateway import model_names
from skilltrial.settings import Settings
from skilltrial.sources.git import bases, plumbing
from skilltrial.sources.repository import Repository
from skilltrial.tree import Tree

_FOLDER = ".github/workflows"
_FILE_NAMES = ("skills.yml", "skilltrial.yml")  # The first one that is free is used.
_UNKNOWN_SOURCE = ("OWNER/skilltrial", "REF")
_GITHUB_URL = re.compile(r"(?:\w+://)?(?:[^/@]+@)?github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?", re.I | re.A)
# Matches a line, other than a comment, that calls skilltrial's workflow or runs its benchmark command.
_RUNS_SKILLTRIAL = re.compile(
    rb"(?im)^[^#\n]*skilltrial(?:[\w.-]*/\.github/workflows/benchmark\.yml| (?:ci )?run\b)"
)

_CLAUDE_SECRETS = ("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")
# For each prefix of a model's name, its secret, and the workflow's inputs that it may need.
_PROVIDERS = {
    "openai": ("OPENAI_API_KEY", "`openai-base-url`, unless the server is OpenAI's,"),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK", "`aws-region`"),
    "vertex": ("GOOGLE_CREDENTIALS", "`vertex-project` and `vertex-region`"),
}

_TEMPLATE = """\
# Benchmarks the skills that a pull request changes, and fails if an edit makes one worse.
name: Skills

on:
  pull_request:
  merge_group:
  # A push stores the default branch's trials, so that a pull request pays only for the edited version.
  push:
    branches: [{branch}]
  workflow_dispatch:
    inputs:
      pull-request:
        description: The number of a pull request that got no secrets.
      commit:
        description: The full id of its commit that you reviewed.

permissions: {{}}

# A new commit cancels the earlier run of a pull request.
concurrency:
  group: skills-${{{{ github.event.pull_request.number || github.run_id }}}}
  cancel-in-progress: true

jobs:
  skills:
    uses: {source}/.github/workflows/benchmark.yml@{ref}
    permissions:
      contents: read
      pull-requests: write
      statuses: write
      actions: write
    with:
      options: --budget 5 # in dollars, for one run of this workflow
      without-secrets: queue
      pull-request: ${{{{ inputs.pull-request }}}}
      commit: ${{{{ inputs.commit }}}}
    secrets:
{secrets}
"""


@frozen
class Workflow:
    """The workflow file that calls skilltrial, and what the user must still do."""

    path: str  # from the repository's root
    written: bool  # False if the repository already had such a workflow
    next_steps: tuple[str, ...]  # whole sentences


def write_workflow(repo: Repository, settings: Settings | None = None, *, dry_run: bool = False) -> Workflow:
    """Write the workflow, unless the repository already has one. It never replaces a file.

    `settings` decides which provider's secret the workflow passes. With `dry_run`, nothing is written.
    """
    folder = folder_in_repository(repo, _FOLDER)
    if existing := _existing_workflow(folder):
        path = f"{_FOLDER}/{existing}"
        return Workflow(path, False, (f"{path} already runs skilltrial, so no workflow was written.",))
    name = _free_file_name(folder)
    source, provider = _installed_from(), _provider(settings or Settings())
    secrets = (_PROVIDERS[provider][0], *_CLAUDE_SECRETS) if provider else _CLAUDE_SECRETS
    content = _content(source or _UNKNOWN_SOURCE, _default_branch(repo.root), secrets)
    if not dry_run:
        save_new_files(Tree.of({name: content}), folder)
    path = f"{_FOLDER}/{name}"
    return Workflow(path, not dry_run, _next_steps(path, provider, knows_source=source is not None))


def _content(source: tuple[str, str], branch: str, secrets: tuple[str, ...]) -> str:
    """Return the text of the workflow. `source` is skilltrial's repository on GitHub and its commit."""
    # GitHub reads a branch's name as a pattern, in which these characters are special.
    pattern = re.sub(r"([+!])", r"\\\1", branch)
    lines = [f"      {name}: ${{{{ secrets.{name} }}}}" for name in secrets]
    return _TEMPLATE.format(
        branch=json.dumps(pattern), source=source[0], ref=source[1], secrets="\n".join(lines)
    )


def _next_steps(path: str, provider: str | None, *, knows_source: bool) -> tuple[str, ...]:
    """Return what the user must do before the workflow gates pull requests."""
    steps = []
    if not knows_source:
        steps.append(
            "This copy of skilltrial was not installed from GitHub, so the workflow cannot run yet. "
            f"In {path}, replace {_UNKNOWN_SOURCE[0]} with skilltrial's repository there, and "
            f"{_UNKNOWN_SOURCE[1]} with a tag or commit of it."
        )
    if provider:
        secret, inputs = _PROVIDERS[provider]
        steps.append(f"Add the repository secret {secret}, and add {inputs} under `with:` in {path}.")
        steps.append("Name the model in skilltrial.toml, because the workflow reads it there.")
    else:
        steps.append(f"Add the repository secret {' or '.join(_CLAUDE_SECRETS)}.")
    steps.append("Make `skills / report` a required check of the default branch.")
    return tuple(steps)


def _existing_workflow(folder: Path) -> str | None:
    """Return the name of a workflow in the folder that runs skilltrial, or None."""
    for file in sorted(folder.glob("*")):
        is_workflow = file.suffix.lower() in (".yml", ".yaml") and file.is_file()
        if is_workflow and _RUNS_SKILLTRIAL.search(file.read_bytes()):
            return file.name
    return None


def _free_file_name(folder: Path) -> str:
    """Return a name for the workflow that no file in the folder has, in any letter case."""
    taken = {file.name.lower() for file in folder.glob("*")}
    for name in _FILE_NAMES:
        if name not in taken:
            return name
    raise UserError(
        f"{_FOLDER} already has {' and '.join(_FILE_NAMES)}, and neither runs skilltrial. Rename one."
    )


def _provider(settings: Settings) -> str | None:
    """Return the prefix of the provider that serves the model under test, or None for Anthropic."""
    prefix = model_names.provider_prefix(settings.model or "")
    if prefix is None and settings.agent and agents.traits(settings.agent).dialects == ("responses",):
        return "openai"
    return prefix


def _default_branch(root: Path) -> str:
    """Return the name of the repository's default branch, without the name of a remote."""
    base = bases.default_base(root)
    if base is None:
        return plumbing.try_run(root, "symbolic-ref", "--short", "HEAD") or "main"
    remote, _, branch = base.ref.partition("/")
    return (
        branch if remote in plumbing.run_and_split(root, "remote", terminator="\n") and branch else base.ref
    )


def _installed_from() -> tuple[str, str] | None:
    """Return the GitHub repository and the commit that this skilltrial was installed from, or None.

    Installers record the origin in `direct_url.json`, as PEP 610 defines. It is a git URL or a folder.
    """
    try:
        origin = json.loads(metadata.distribution("skilltrial").read_text("direct_url.json") or "{}")
    except (metadata.PackageNotFoundError, ValueError):
        return None
    url, commit = origin.get("url"), origin.get("vcs_info", {}).get("commit_id")
    if "dir_info" in origin:
        url, commit = _origin_of_clone(Path(unquote(urlsplit(url).path)))
    match = _GITHUB_URL.fullmatch(url or "")
    return (match[1], commit) if match and re.fullmatch(r"[0-9a-f]{40,64}", commit or "") else None


def _origin_of_clone(folder: Path) -> tuple[str | None, str | None]:
    """Return the URL of a clone's `origin`, and the clone's latest commit that `origin` also has."""
    if not (folder / ".git").exists():
        return None, None
    url = plumbing.try_run(folder, "config", "--get", "remote.origin.url")
    return url, plumbing.try_run(folder, "merge-base", "HEAD", "refs/remotes/origin/HEAD")
