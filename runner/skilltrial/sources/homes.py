"""Where a skill's cases may lie, and what is found there."""

from collections.abc import Iterator, Sequence

from attrs import Factory, define, frozen

from skilltrial.errors import UserError
from skilltrial.sources import text
from skilltrial.sources.formats import FORMATS, Format
from skilltrial.sources.layout import TESTS, mirrors
from skilltrial.sources.repository import Repository
from skilltrial.sources.site import Site
from skilltrial.sources.skills import Skill
from skilltrial.sources.views import ancestors, join, parent

_DEEPEST = 4  # levels of folders that group cases in `evals/`


@frozen
class Source:
    format: Format
    file: str


@define
class Survey:
    sources: list[Source] = Factory(list)
    errors: list[str] = Factory(list)  # what was meant as a case and is none
    warnings: list[str] = Factory(list)


def in_tests(repo: Repository, skill: Skill) -> list[str]:
    """A shorter mirror gives way to another skill's full one."""
    full, *short = mirrors(skill.path)
    if skill.path == ".":
        short = [join(TESTS, skill.name), join(TESTS, "skills", skill.name)]
    claimed = repo.work.mirror_owners
    return [full, *(home for home in short if claimed.get(home, skill.path) == skill.path)]


def own_evals(site: Site, skill: Skill) -> list[str]:
    return [path for name in ("evals", "plugin-evals") if (path := site.child(skill.path, name))]


def survey(repo: Repository, site: Site, skill: Skill) -> Survey:
    found = Survey()
    homes = in_tests(repo, skill)
    for home in homes:
        _mirror(repo, site, home, homes, found)
    for folder in own_evals(site, skill):
        if folder not in repo.work.cards:
            found.sources += _walk(site, folder)
    if task := repo.work.task_around(skill.path):
        found.sources += _sources(site, task)
    return found


def _sources(site: Site, folder: str) -> list[Source]:
    for each in FORMATS:
        if files := each.find(site, folder):
            return [Source(each, file) for file in files]
    return []


def _folders(site: Site, folder: str) -> Iterator[str]:
    for path in (join(folder, name) for name in site.names(folder) if name[0] != "."):
        if (item := site.disk.item(path)) is None or (
            item.link is not None and site.is_folder(site.real(path))
        ):
            yield path


def _walk(site: Site, folder: str, depth: int = 0) -> list[Source]:
    sources = _sources(site, folder)
    if (sources and depth) or depth == _DEEPEST:
        return sources
    inner = (
        f for f in _folders(site, folder) if f.rpartition("/")[2] not in ("files", "fixtures", "results")
    )
    return sources + [source for each in inner for source in _walk(site, each, depth + 1)]


def _mirror(repo: Repository, site: Site, home: str, own: Sequence[str], found: Survey) -> None:
    if not site.names(home):
        return
    if misplaced := site.child(home, "case.md"):
        if repo.work.mirror_owners.get(parent(home)) is None:
            found.errors.append(f"{misplaced}: a case needs a folder of its own; move it to {home}/NAME/")
        return
    found.sources += _sources(site, home)
    for folder in _folders(site, home):
        is_another_home = folder in repo.work.mirror_paths or any(folder in (h, *ancestors(h)) for h in own)
        if is_another_home and not site.child(folder, "case.md"):
            continue
        if sources := _sources(site, folder):
            found.sources += sources
        elif not folder.rpartition("/")[2].startswith("_"):
            _stray(site, folder, found)


def _stray(site: Site, folder: str, found: Survey) -> None:
    """Other tests may share the folder, so only what looks like a case is an error."""
    try:
        present = site.names(folder)
    except UserError as error:
        found.errors.append(str(error))
        return
    documents = [n for n in present if n.lower().endswith((".md", ".txt", ".markdown")) or "." not in n]
    if near := text.closest("case.md", documents):
        found.errors.append(f"{join(folder, near)}: is not read; did you mean case.md?")
    elif site.child(folder, "fixture", "verifier"):
        found.errors.append(f"{folder}: has no case.md; add one, or start the folder's name with _")
    elif present and parent(folder) != TESTS:
        found.warnings.append(
            f"{folder}: has no case.md, so it is no case; add one, or start its name with _"
        )
