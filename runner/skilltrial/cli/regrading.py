"""The body of `skilltrial regrade`."""

import os
from collections.abc import Sequence
from pathlib import Path

from attrs import evolve

from skilltrial import local, models
from skilltrial.cli import options, output
from skilltrial.engine.conduct import conduct_one, images_for
from skilltrial.engine.lab import Lab, store_for
from skilltrial.engine.plan import Experiment
from skilltrial.engine.regrade import EarlierTrials, experiment_of
from skilltrial.engine.reports import BUNDLE, Reports, load
from skilltrial.errors import UserError
from skilltrial.settings import Settings
from skilltrial.sources import cases, skills
from skilltrial.sources.repository import Repository
from skilltrial_core.bundle import Bundle


def regrade(names: Sequence[str], *, as_json: bool) -> int:
    repo = Repository.around(Path.cwd())
    settings = options.settings(repo)
    reports = Reports(settings.reports_folder(repo.root))
    found = skills.discover(repo)
    chosen = [skills.select(found, name, Path.cwd()) for name in names]
    chosen = chosen or [skill for skill in found if reports.path(skill.key, BUNDLE).exists()]
    if not chosen:
        raise UserError(f"{reports.folder} holds no run to regrade; `skilltrial run` makes one")
    work = []
    for skill in chosen:
        if not (path := reports.path(skill.key, BUNDLE)).exists():
            raise UserError(f"{path}: there is no run to regrade; `skilltrial run {skill.name}` makes one")
        bundle, mounted_as = load(path, Bundle), skills.files(repo, skill).name
        current = cases.load(repo, skill, found)
        work.append((bundle, experiment_of(bundle, current, mounted_as, store_for(settings, repo), settings)))

    results = []
    for bundle, experiment in work:
        regraded, spent = _one(repo, settings, bundle, experiment)
        # These trials are in the history already.
        results.append(reports.publish(regraded, remember=False))
        if settings.budget is not None:
            settings = evolve(settings, budget=max(0.0, settings.budget - spent))
    if (reports.folder / "index.html").exists():
        reports.refresh_index(skill.key for skill in found)
    pages = [reports.path(bundle.key, ".html") for bundle, _ in work]
    output.results(results, [], pages, as_json=as_json)
    return output.status(results, settings.gate, whole=True)


def _one(
    repo: Repository, settings: Settings, bundle: Bundle, experiment: Experiment
) -> tuple[Bundle, float]:
    """The new bundle, and what its judge cost."""
    setup = bundle.setup
    if setup.sandbox == "worktree" and settings.sandbox != "worktree":
        raise UserError(
            f"{bundle.path} was run without containers; to regrade it so, pass --sandbox worktree"
        )
    judge = None
    if experiment.needs_judge:
        judge = models.judge_access(settings.judge_model or setup.judge, os.environ)
    # The command agent brings nothing into a box, and this one is never started.
    settings = evolve(settings, agent_command="false", agent_env=(), image=settings.image or setup.image)
    with Lab.open(settings, repo, models.Choice("command", None, judge)) as lab:
        output.notes(lab, experiment)
        regraded = conduct_one(lab, EarlierTrials(lab, bundle), experiment, images_for(lab, experiment))
        spent = lab.gateway.spent.cost_usd or 0.0
    name = regraded.setup.judge
    setup = evolve(setup, judge=name, local_model=local.MODEL in (name, setup.model))
    return evolve(regraded, setup=setup), spent
