"""The Python API: `skilltrial.run`, `skilltrial.evaluate` and `skilltrial.improve`.

Every command loads this module, so each function imports what it needs only when it is called.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack, overload

if TYPE_CHECKING:
    from skilltrial.app.commands.run import RunResults
    from skilltrial.app.request import CommandRequest
    from skilltrial.engine.estimate import SkillPlan
    from skilltrial_core.analysis.evaluation import Evaluation
    from skilltrial_core.records.improvement import ImproveResult

StrPath = str | PathLike[str]


class TrialOptions(TypedDict, total=False):
    """The keyword options of every function. Each is a command-line option, with `_` in place of `-`."""

    agent: str | None
    agent_command: str | None
    agent_env: str | Sequence[str] | None
    model: str | None
    judge_model: str | None
    trials: int | None
    invoke: str | None
    jobs: int | None
    timeout: float | None
    sandbox: str | None
    image: str | None
    budget: float | None
    price: Sequence[str] | None
    fresh: bool | None
    store: StrPath | None
    max_age: float | None
    out: StrPath | None
    allow_root: bool | None
    allow_network: bool | None
    allow_open_network: bool | None
    allow_skill_commands: bool | None


class EvaluateOptions(TrialOptions, total=False):
    """The keyword options of `evaluate`."""

    case: str | Sequence[str] | None
    gate: str | None


class AuthorOptions(TypedDict, total=False):
    """The keyword options that choose the author, for the functions that have one."""

    author_model: str | None
    author_command: str | None
    author_agent: str | None
    author_timeout: float | None


class ImproveOptions(TrialOptions, AuthorOptions, total=False):
    """The keyword options of `improve`."""


class RunOptions(EvaluateOptions, total=False):
    """The keyword options of `run`, which has these in addition to those of `evaluate`."""

    base: str | None
    accept_unmeasured: str | Sequence[str] | None
    changed: bool | None
    confirm: bool | None
    stop_early: bool | None
    quick: bool | None
    skip_none: bool | None
    shard: str | None


@overload
def run(
    skills: StrPath | Sequence[StrPath] = (),
    *,
    repo: StrPath | None = None,
    dry_run: Literal[False] = False,
    **options: Unpack[RunOptions],
) -> RunResults: ...


@overload
def run(
    skills: StrPath | Sequence[StrPath] = (),
    *,
    repo: StrPath | None = None,
    dry_run: Literal[True],
    **options: Unpack[RunOptions],
) -> list[SkillPlan]: ...


def run(
    skills: StrPath | Sequence[StrPath] = (),
    *,
    repo: StrPath | None = None,
    dry_run: bool = False,
    **options: Unpack[RunOptions],
) -> RunResults | list[SkillPlan]:
    """Benchmark skills as `skilltrial run` does, write the same reports, and print nothing.

    `skills` are names or paths; with none, every skill that has cases is run. `repo` is any folder in the
    repository, by default the current one. The keywords are the command's options.

    Return a list with one result for each skill, whose attributes are the keys of its JSON. The list's
    `unrun` holds the skills of a batch that could not be run, and its `exit_status` is the command's exit
    status. With `dry_run`, return each skill's plan and cost range instead.

    Raise ValueError for wrong input or set-up, and RuntimeError if the run fails for another reason.
    """
    from skilltrial.app.commands import run as command

    with _as_builtin_errors():
        request = _make_request("run", repo, options, RunOptions, dry_run=dry_run)
        outcome = command.run(request, [str(skill) for skill in _as_list(skills)])
    if not isinstance(outcome, command.RunResults):
        return list(outcome.skills)
    if outcome.interrupted:
        raise KeyboardInterrupt
    return outcome


@overload
def evaluate(
    skill: StrPath,
    *,
    suite: StrPath,
    repo: StrPath | None = None,
    baseline: Sequence[StrPath] = (),
    trust: Sequence[StrPath] = (),
    dry_run: Literal[False] = False,
    **options: Unpack[EvaluateOptions],
) -> Evaluation: ...


@overload
def evaluate(
    skill: StrPath,
    *,
    suite: StrPath,
    repo: StrPath | None = None,
    baseline: Sequence[StrPath] = (),
    trust: Sequence[StrPath] = (),
    dry_run: Literal[True],
    **options: Unpack[EvaluateOptions],
) -> SkillPlan: ...


def evaluate(
    skill: StrPath,
    *,
    suite: StrPath,
    repo: StrPath | None = None,
    baseline: Sequence[StrPath] = (),
    trust: Sequence[StrPath] = (),
    dry_run: bool = False,
    **options: Unpack[EvaluateOptions],
) -> Evaluation | SkillPlan:
    """Measure how much a skill helps on a pinned suite, as `skilltrial eval` does, and print nothing.

    `skill` is a name, a folder or a git URL. Return the eval, whose attributes are the keys of its JSON, or
    with `dry_run` the plan. The errors are the same as those of `run`.
    """
    from skilltrial.app.commands import evaluate as command

    baselines = [Path(path) for path in _as_list(baseline)]
    keys = [Path(path) for path in _as_list(trust)]
    with _as_builtin_errors():
        request = _make_request("evaluate", repo, options, EvaluateOptions, dry_run=dry_run)
        outcome = command.evaluate(request, str(skill), str(suite), baselines, keys)
    return outcome.document if isinstance(outcome, command.SavedDocument) else outcome.skills[0]


@overload
def improve(
    skill: StrPath,
    *,
    repo: StrPath | None = None,
    rounds: int = 3,
    drafts: int = 3,
    target: str = "body",
    apply: bool = False,
    dry_run: Literal[False] = False,
    **options: Unpack[ImproveOptions],
) -> ImproveResult: ...


@overload
def improve(
    skill: StrPath,
    *,
    repo: StrPath | None = None,
    rounds: int = 3,
    drafts: int = 3,
    target: str = "body",
    apply: bool = False,
    dry_run: Literal[True],
    **options: Unpack[ImproveOptions],
) -> list[SkillPlan]: ...


def improve(
    skill: StrPath,
    *,
    repo: StrPath | None = None,
    rounds: int = 3,
    drafts: int = 3,
    target: str = "body",
    apply: bool = False,
    dry_run: bool = False,
    **options: Unpack[ImproveOptions],
) -> ImproveResult | list[SkillPlan]:
    """Search for a better version of a skill as `skilltrial improve` does, and print nothing.

    Return the result, whose attributes are the keys of its JSON. With `dry_run`, return the plans of the
    first look, the later rounds and the author instead. The errors are the same as those of `run`.
    """
    from skilltrial.app.improvement import command

    for name, count in (("rounds", rounds), ("drafts", drafts)):
        if type(count) is not int or count < 1:
            raise ValueError(f"`{name}` must be a whole number of at least 1, but it is {count!r}.")
    kind = next((kind for kind in command.TARGETS if kind == target), None)
    if kind is None:
        raise ValueError(f"`target` must be {' or '.join(command.TARGETS)}, but it is {target!r}.")
    if not isinstance(apply, bool):
        raise ValueError(f"`apply` must be True or False, but it is {apply!r}.")
    with _as_builtin_errors():
        request = _make_request("improve", repo, options, ImproveOptions, dry_run=dry_run)
        outcome = command.improve(
            request, str(skill), rounds=rounds, drafts=drafts, target_kind=kind, apply=apply
        )
    return outcome.document if isinstance(outcome, command.SavedImprovement) else list(outcome.skills)


def _as_list(paths: StrPath | Sequence[StrPath]) -> list[StrPath]:
    return [paths] if isinstance(paths, str | PathLike) else list(paths)


def _make_request(
    function: str, repo: StrPath | None, given: Mapping[str, object], accepted: type, *, dry_run: bool
) -> CommandRequest:
    """Validate the keywords of a call against the TypedDict `accepted`, and return a silent request."""
    from skilltrial.app import configuration, request
    from skilltrial.errors import UserError
    from skilltrial.reporter import SILENT

    for name in given:
        if name not in accepted.__annotations__:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")
    folder = Path(repo or ".").absolute()
    if not folder.is_dir():
        raise UserError(f"{folder}: there is no such folder. Pass the repository of skills as `repo`.")
    options = dict.fromkeys(accepted.__annotations__) | configuration.parse_keywords(given)
    return request.make_request(options | {"dry_run": dry_run}, SILENT, folder)


@contextmanager
def _as_builtin_errors() -> Iterator[None]:
    """Turn skilltrial's errors into built-in ones, so that callers need not import our classes."""
    from skilltrial.errors import RunStopped, SandboxError, UserError

    try:
        yield
    except UserError as error:
        raise ValueError(str(error)) from None
    except (SandboxError, RunStopped) as error:
        raise RuntimeError(str(error)) from None
