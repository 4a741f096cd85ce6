"""Chooses which of a trial's files to open, and adds their views to the trial.

A view holds the text and pictures of a document, image or web page, for the judge and the report.
"""

from collections.abc import Iterable, Sequence

from attrs import evolve, frozen

from skilltrial.case import Case
from skilltrial.engine import redaction
from skilltrial.engine.judging import viewer
from skilltrial.engine.judging.viewer import DocumentViewer, ViewRequest
from skilltrial.engine.plan import TrialSpec
from skilltrial.engine.store import Store
from skilltrial.engine.trial.changes import printable_path
from skilltrial.engine.trial.sandbox_setup import trial_labels
from skilltrial.errors import RunStopped, SandboxUnavailable
from skilltrial.judge import file_kinds
from skilltrial.judge.file_kinds import FilePriority, FileRanker
from skilltrial.masking import SecretMask
from skilltrial.masking.records import mask_record
from skilltrial.settings import Settings
from skilltrial.sources import relpaths
from skilltrial.sources.git import linediff
from skilltrial.tree import Entry, Tree, digest_of
from skilltrial_core.records.bundle import ChangeKind, FileView, Run, Trial

_MAX_FILES = 8
_MAX_RESTYLED_PAGES = 2
_MAX_PICTURES_BEFORE_EDIT = 2
# The suffixes of the files that a web page may load.
_PAGE_ASSETS = (
    *(suffix for file_type in ("html", "svg", "image") for suffix in file_kinds.VIEWERS[file_type]),
    *(".css", ".js", ".mjs", ".json", ".csv", ".woff", ".woff2", ".ttf", ".otf", ".ico", ".avif", ".wasm"),
)


def needs_views(case: Case, trial: Trial) -> bool:
    """Return whether the trial made any file that should be opened."""
    return trial.run is not None and bool(paths_to_view(case, trial.run))


def paths_to_view(case: Case, run: Run) -> list[str]:
    """Return the paths of the run's files that should be opened, most important first."""
    written = [change for change in run.changes if change.kind is not ChangeKind.DELETED]
    viewable = [
        (change, file_type) for change in written if (file_type := file_kinds.viewer_for(change.path))
    ]
    stylesheets = [change.path for change in written if change.path.endswith(".css")]
    if not (viewable or stylesheets):
        return []
    ranker = FileRanker("\n".join([case.task.prompt, *case.grading.rubric]))
    type_order = list(file_kinds.VIEWERS)
    ranked = []
    for change, file_type in viewable:
        priority = ranker.of(change.path, added=change.kind is ChangeKind.ADDED)
        if priority is not FilePriority.BY_PRODUCT:
            ranked.append((priority, type_order.index(file_type), change.path))
    paths = [path for _, _, path in sorted(ranked)]
    paths += _restyled_pages(case, run, stylesheets)[:_MAX_RESTYLED_PAGES]
    return paths[:_MAX_FILES]


def _restyled_pages(case: Case, run: Run, stylesheets: Sequence[str]) -> list[str]:
    """Return the fixture's web pages that the agent did not change, but that name one of the stylesheets."""
    file_names = [path.rpartition("/")[2].encode() for path in stylesheets]
    changed_paths = {change.path for change in run.changes}
    return [
        entry.path
        for entry in case.task.fixture.entries
        if file_kinds.viewer_for(entry.path) == "html"
        and entry.path not in changed_paths
        and any(name in entry.data for name in file_names)
    ]


def unopened_paths(views: Iterable[FileView]) -> list[str]:
    """Return the paths of the views whose files could not be opened."""
    return [view.path for view in views if _is_unopened(view)]


def _is_unopened(view: FileView) -> bool:
    """Return whether a file could not be shown, although it is not known to be broken."""
    return bool(view.unseen) and not view.pictures and not view.broken


@frozen
class TrialViews:
    """Adds views to trials. It opens only the files whose views are not in the store."""

    document_viewer: DocumentViewer
    store: Store
    settings: Settings

    def add_views(self, spec: TrialSpec, trial: Trial) -> Trial:
        """Return the trial with a view of each file that should be opened."""
        paths = paths_to_view(spec.case, trial.run) if trial.run else []
        if not (trial.run and paths):
            return trial
        try:
            views = self._make_views(spec, trial.run, paths)
        except (RunStopped, SandboxUnavailable):
            # The trial has been paid for, so it is kept without its views.
            views = [viewer.not_opened("the run was cut short", path) for path in paths]
        return evolve(trial, views=tuple(views))

    def _make_views(self, spec: TrialSpec, run: Run, paths: Sequence[str]) -> list[FileView]:
        """Return a view for each path. The view of an edited file also shows what the agent changed."""
        mask = redaction.mask_for_cases(self.settings, spec.experiment, spec.case)
        written = self.store.written_files(run) or Tree()
        initial = _assets_in_checkout(spec.case, written, paths) | self.store.initial_files(
            run, spec.task.fixture
        )
        relevant = initial.where(lambda entry: printable_path(entry.path) in paths or _is_page_asset(entry))
        before = _regular_files(mask.tree(relevant))
        changed_paths = {change.path for change in run.changes}
        unchanged = before.where(lambda entry: entry.path not in changed_paths)
        after = unchanged | _regular_files(written)

        requests_by_path = {path: (_view_request(after, path), _view_request(before, path)) for path in paths}
        requests = []
        for new, old in requests_by_path.values():
            if new:
                requests += [new, old] if old else [new]
        opened = self._load_or_open(spec, requests, mask)

        views = []
        for path in paths:
            new, old = requests_by_path[path]
            if new is None:
                view = viewer.not_opened("it is a link, was too large to keep, or held a secret")
            elif old is None:
                view = opened[new]
            else:
                view = _with_changes_shown(opened[new], opened[old], new.file_type)
            views.append(evolve(view, path=path))
        return views

    def _load_or_open(
        self, spec: TrialSpec, requests: Sequence[ViewRequest], mask: SecretMask
    ) -> dict[ViewRequest, FileView]:
        """Return the view for each request, from the store or else from the viewer, with secrets masked."""
        keys = {request: _view_key(request) for request in requests}
        views = {request: view for request, key in keys.items() if (view := self.store.view(key))}
        missing = [request for request in keys if request not in views]
        if missing:
            results = self.document_viewer.open(missing, trial_labels(spec))
            for request, result in zip(missing, results, strict=True):
                views[request] = mask_record(result.view, mask)
                if result.final:
                    self.store.add_view(keys[request], views[request])
        return views


def _assets_in_checkout(case: Case, written: Tree, paths: Sequence[str]) -> Tree:
    """Return the files of the case's checkout that the written web pages among `paths` name."""
    assets, checkout = Tree(), case.task.environment.checkout
    for path in paths:
        if checkout and file_kinds.viewer_for(path) == "html" and (page := written.get(path)):
            assets |= checkout.named_in(page.data.decode(errors="replace"), relpaths.parent(path))
    return assets


def _view_key(request: ViewRequest) -> str:
    """Return the key under which the view of a file is stored."""
    return digest_of(viewer.identity(), request.file_type, request.path, request.tree.digest)


def _is_page_asset(entry: Entry) -> bool:
    """Return whether a web page could load this file, going by its extension."""
    return entry.path.lower().endswith(_PAGE_ASSETS)


def _regular_files(tree: Tree) -> Tree:
    """Return the tree without its links, and with printable paths."""
    return Tree(Entry(printable_path(entry.path), entry.data) for entry in tree.entries if entry.link is None)


def _view_request(tree: Tree, path: str) -> ViewRequest | None:
    """Return the request to open a file of the tree, or None if the file is missing or cannot be opened.

    A web page comes with the files that it may load. Any other file gets a neutral name, so that its real
    name cannot appear in a picture.
    """
    entry, file_type = tree.get(path), file_kinds.viewer_for(path)
    if entry is None or file_type is None:
        return None
    if file_type == "html":
        return ViewRequest(file_type, path, tree.where(_is_page_asset))
    neutral_name = f"file.{path.rpartition('.')[2].lower()}"
    return ViewRequest(file_type, neutral_name, Tree.of({neutral_name: entry.data}))


def _with_changes_shown(new: FileView, old: FileView, file_type: str) -> FileView:
    """Return the view of an edited file, with a diff of its text and pictures from before the edit."""
    if new.broken or old.broken or _is_unopened(new) or _is_unopened(old):
        return new
    pictures_before = [
        evolve(old_picture, caption=f"{old_picture.caption}, before the edit")
        for old_picture, new_picture in zip(old.pictures, new.pictures, strict=False)
        if old_picture != new_picture
    ]
    text = new.text
    if file_type not in (*file_kinds.BROWSER_VIEWERS, "image"):
        diff = "\n".join(linediff.unified(old.text.splitlines(), text.splitlines())) or "(none in its text)"
        text = f"[changes to the version that was given]\n{diff}\n[the whole, as it is now]\n{text}"
    return evolve(new, text=text, pictures=(*new.pictures, *pictures_before[:_MAX_PICTURES_BEFORE_EDIT]))
