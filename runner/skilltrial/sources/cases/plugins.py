"""Find a subject's surroundings: the sibling skills and the files outside its folder that it refers to.

A skill refers to a sibling as `plugin:skill`, and to a file by `../` or by `CLAUDE_PLUGIN_ROOT`. Every arm
gets these surroundings, so that the subject is the only difference between the arms. A script that looks
up its own location can compute the path of any file, so it gets all the files that the plugin's skills share.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from attrs import evolve, frozen

from skilltrial import limits
from skilltrial.case import Case, Plugin, SubjectFiles
from skilltrial.errors import UserError
from skilltrial.masking import is_secret_file
from skilltrial.sources.cases import plugin_hooks
from skilltrial.sources.files import trees
from skilltrial.sources.files.views import IGNORED_NAMES, FileSystemView, is_regular_file, resolve
from skilltrial.sources.formats.detection import eval_files
from skilltrial.sources.formats.table import EVAL_FOLDERS
from skilltrial.sources.formats.workspace import skill_copies
from skilltrial.sources.layout import RepoLayout
from skilltrial.sources.parsing import names, structured, text
from skilltrial.sources.project import workspace
from skilltrial.sources.project.mentions import SCRIPT_SUFFIXES
from skilltrial.sources.relpaths import ancestors, join, parent, relative, within
from skilltrial.sources.repository import Repository, cached_per_repository
from skilltrial.sources.subjects import Subject, skills_among
from skilltrial.text import is_text
from skilltrial.tree import Tree

# The next two patterns start with fixed text, which makes them fast on large files.
_PARENT_PATH = re.compile(r"\.\./(?<![\w.]\.\./)[\w@+./-]*")
_PLUGIN_ROOT_PATH = re.compile(r"CLAUDE_PLUGIN_ROOT\}?[\"']?(/[\w@+./-]*)?")
_QUALIFIED_NAME = re.compile(r"(?<![\w.-])([\w.-]+):(?=([\w-]+))")
_OWN_LOCATION = re.compile(
    r"__file__|__dirname|__filename|import\.meta|BASH_SOURCE|\$\{?0\b|argv\[0\]|__dir__|__FILE__|PSScriptRoot"
)
_ANY_FILE = "*"  # As a path in the plugin, this stands for the paths that a script computes.
# These describe the plugin to people. They may repeat what the skill says, and no script needs them.
_ABOUT_THE_PLUGIN = re.compile(
    r"(?:readme|changelog|contributing|licen[cs]e|claude|agents|gemini)(?:\.[\w.-]+)?$|\.", re.IGNORECASE
)
_MAX_SHARED_FILES = 2000
_MAX_SHARED_BYTES = 50 * limits.MB
# These are not among the files that every arm gets. With them, an agent would start the plugin's hooks and
# servers, or load skills that the arm must not have.
_PLUGIN_SETTINGS = (
    ".claude-plugin",
    ".codex-plugin",
    ".cursor-plugin",
    "hooks/hooks.json",
    ".mcp.json",
    ".lsp.json",
)


@frozen
class PluginLocation:
    """The plugin that a subject is in. Outside any plugin, `root` is "." and `name` is None."""

    root: str
    name: str | None


def find_plugin(repo: Repository, subject: Subject) -> PluginLocation:
    """Return the nearest plugin above a subject that has a manifest or an entry in a marketplace."""
    for folder in ancestors(subject.path) if subject.kind.is_invoked else ():
        manifest = _load_manifest(repo, folder, "plugin.json")
        if manifest is not None:
            name = str(manifest.get("name") or posixpath.basename(folder))
            return PluginLocation(folder, names.safe_filename(name, "plugin"))
        entries = (_load_manifest(repo, folder, "marketplace.json") or {}).get("plugins")
        for entry in entries if isinstance(entries, list) else ():
            if not isinstance(entry, dict) or not isinstance(entry.get("source"), str):
                continue
            root = posixpath.normpath(join(folder, entry["source"]))
            listed = entry.get("skills")
            folder_names = listed if isinstance(listed, list) else [listed or "skills"]
            skill_folders = [posixpath.normpath(join(root, str(name))) for name in folder_names]
            is_listed = any(within(subject.path, skill_folder) for skill_folder in skill_folders)
            if is_listed and root in ancestors(subject.path):
                return PluginLocation(root, names.safe_filename(str(entry.get("name") or ""), "plugin"))
    return PluginLocation(".", None)


@cached_per_repository
def _load_manifest(repo: Repository, folder: str, filename: str) -> dict[str, object] | None:
    """Parse a JSON file in a folder's `.claude-plugin`. Return None if there is no such file."""
    path = resolve(repo.layout.view, join(folder, ".claude-plugin", filename))
    if path is None or not repo.layout.view.file_info(path):
        return None
    data = structured.load_json(repo.disk.text(path, path), path)
    return data if isinstance(data, dict) else {}


def _hook_settings(repo: Repository, subject: Subject, plugin: PluginLocation) -> dict[str, object]:
    """Return the manifest that may declare the plugin's hooks: its own, or its entry in a marketplace."""
    manifest = _load_manifest(repo, plugin.root, "plugin.json") or {}
    if "hooks" in manifest:
        return manifest
    for folder in ancestors(subject.path):
        entries = (_load_manifest(repo, folder, "marketplace.json") or {}).get("plugins")
        for entry in entries if isinstance(entries, list) else ():
            if isinstance(entry, dict) and entry.get("name") == plugin.name:
                return entry
    return manifest


def load_surroundings(
    repo: Repository, subject: Subject, subjects: Sequence[Subject]
) -> tuple[Plugin, list[SubjectFiles]]:
    """Load the plugin files and the sibling skills that every arm gets with this subject.

    Both are empty if the subject is in no plugin and refers to nothing outside its folder.
    """
    if subject.is_ignored(repo):
        return Plugin(), []
    search = _SurroundingsSearch.run(repo, subject, subjects)
    root, plugin_name = search.plugin.root, search.plugin.name
    if not (plugin_name or search.skills or search.files):
        return Plugin(), []
    files = dict(search.files)
    if search.needs_shared_files:
        shared = search.index.shared_files
        is_grading_file = workspace.grading_file_test(repo, subject, shared.values())
        files |= {path: source for path, source in shared.items() if not is_grading_file(source)}
    # A sibling's own files are installed with the sibling.
    loose_files = {
        relative(path, root): source
        for path, source in files.items()
        if not any(within(path, sibling.path) for sibling in search.skills)
    }
    origin = f"the files outside {subject.path} that it refers to"
    tree = trees.load(repo.layout.view, trees.FileList(loose_files), origin, limits.SKILL_BYTES)
    tree = skill_copies.without_paths(tree, skill_copies.find_copies(tree, original_of(repo, subject)))

    # Record the folder of every sibling, because a case may also ask for one as a companion.
    siblings = [
        other
        for other in skills_among(subjects)
        if other.path not in (subject.path, root) and within(other.path, root)
    ]
    if plugin_name:
        siblings = [other for other in siblings if repo.layout.plugin_around(other.path) in (root, ".")]
    folders = {other.install_name: relative(other.path, root) for other in (*siblings, *search.skills)}
    folders.pop(subject.install_name, None)
    subject_folder = (subject.install_name, relative(subject.path, root))
    plugin = Plugin(plugin_name, tree, subject_folder, tuple(folders.items()), search.hooks)
    used_siblings = sorted(search.skills, key=lambda sibling: sibling.path)
    return plugin, [sibling.load_files(repo) for sibling in used_siblings if not sibling.is_ignored(repo)]


def add_to_case(case: Case, plugin: Plugin, siblings: Sequence[SubjectFiles]) -> Case:
    """Give a case the plugin, and add the siblings to the companions that it already has."""
    present = {companion.name for companion in case.task.companions}
    companions = (*case.task.companions, *(sibling for sibling in siblings if sibling.name not in present))
    return evolve(case, task=evolve(case.task, plugin=plugin, companions=companions))


def may_have_surroundings(repo: Repository, subject: Subject) -> bool:
    """Return whether a subject is in a plugin or mentions a path outside its folder. No sibling is parsed."""
    search = _SurroundingsSearch.run(repo, subject, ())
    return bool(search.plugin.name or search.mentioned)


def depends_on(repo: Repository, subject: Subject, subjects: Sequence[Subject], paths: set[str]) -> bool:
    """Return whether a change to any of these files or folders would change a subject's surroundings."""
    if not subject.kind.is_invoked:  # Only a skill has surroundings.
        return False
    try:
        search = _SurroundingsSearch(repo, subject, subjects)
        above_subject = set(ancestors(subject.path))  # These contain every change, so they say nothing.
        # Checking after each step often ends the search early.
        for _ in search.steps():
            if not paths.isdisjoint(search.mentioned - above_subject) or not paths.isdisjoint(
                search.files.values()
            ):
                return True
        return search.needs_shared_files and search.index.has_shared_file(frozenset(paths))
    except UserError:  # A manifest is invalid, so only a change to a manifest can help.
        return any(join(folder, ".claude-plugin") in paths for folder in ancestors(subject.path))


def load_hooks(repo: Repository, subject: Subject) -> Tree:
    """Return the files that configure the hooks of the plugin around a subject."""
    search = _SurroundingsSearch(repo, subject, ())
    search.load_hooks()
    return search.hooks


def original_of(repo: Repository, subject: Subject) -> skill_copies.OriginalSkill:
    """Describe a subject so that `skill_copies` can recognise copies of it in files that every arm gets."""
    return skill_copies.OriginalSkill(
        subject.document, subject.aliases, subject.main_file, lambda: subject.load_files(repo).tree
    )


class _SourceFile(NamedTuple):
    """A file to search for references."""

    path: str
    skill_folder: str  # Authors write `../` paths relative to the file, or relative to this folder.


class _PluginIndex:
    """What the files of one plugin refer to.

    Many skills of a plugin use the same files, so everything that does not depend on the subject is cached.
    """

    def __init__(self, layout: RepoLayout[Any], plugin: PluginLocation, subjects: list[Subject]) -> None:
        self.subjects = subjects
        skills = skills_among(subjects)
        self.skills = {skill.path: skill for skill in skills if within(skill.path, plugin.root)}
        self._layout = layout
        self._view: FileSystemView = layout.view
        self._plugin = plugin
        self._references: dict[_SourceFile, list[str]] = {}
        self._installable: dict[tuple[str, bool], list[tuple[str, str]]] = {}
        self._has_shared_file: dict[frozenset[str], bool] = {}

    @cached_property
    def _skills_by_alias(self) -> dict[str, list[str]]:
        """The paths of the skills that each name can refer to."""
        by_alias: dict[str, list[str]] = {}
        for path, skill in self.skills.items():
            for alias in skill.aliases:
                by_alias.setdefault(alias, []).append(path)
        return by_alias

    def references(self, files: Collection[_SourceFile], is_hidden: Callable[[str], bool]) -> list[str]:
        """Return the distinct paths in the plugin that these files refer to, whether or not they exist.

        Hidden files do not count. `is_hidden` is slow, so it is called only for a file that has references.
        """
        new_files = [file for file in files if file not in self._references]
        # They are read together, because each read from a commit is a call to git.
        regular = [file for file in new_files if is_regular_file(self._view, file.path)]
        sizes = self._view.sizes([file.path for file in regular])
        small = [file for file, size in zip(regular, sizes, strict=True) if size <= limits.MB]
        contents = self._view.read([file.path for file in small])
        self._references.update({file: [] for file in new_files})
        for file, data in zip(small, contents, strict=True):
            if is_text(data):
                paths = self.references_in(text.decode(data, file.path, lenient=True), file)
                self._references[file] = [path for path in paths if within(path, self._plugin.root)]
        visible = (file for file in files if self._references[file] and not is_hidden(file.path))
        return list(dict.fromkeys(path for file in visible for path in self._references[file]))

    def references_in(self, content: str, file: _SourceFile) -> Iterator[str]:
        """Yield the paths that one file's text refers to, relative to the repository's root."""
        for written in dict.fromkeys(_PARENT_PATH.findall(content)):
            for start in (parent(file.path), file.skill_folder):
                path = posixpath.normpath(join(start, written.rstrip(".")))
                if not within(file.skill_folder, path) and not within(path, ".."):
                    yield path
        root, plugin_name = self._plugin.root, self._plugin.name
        if plugin_name is None:
            return
        for written in dict.fromkeys(_PLUGIN_ROOT_PATH.findall(content)):
            yield posixpath.normpath(f"{root}/{written.rstrip('.')}")
        is_script = file.path.endswith(SCRIPT_SUFFIXES) or content.startswith("#!")
        if is_script and _OWN_LOCATION.search(content):
            yield join(root, _ANY_FILE)
        prefix = f"{plugin_name}:"
        words = [word for word in content.split() if prefix in word] if prefix in content else []
        for qualifier, name in dict.fromkeys(_QUALIFIED_NAME.findall(" ".join(words))):
            if qualifier == plugin_name or qualifier.endswith(f".{plugin_name}"):
                yield from self._skills_by_alias.get(name, ())
                yield from (join(root, folder, f"{name}.md") for folder in ("agents", "commands"))

    def installable_files(self, path: str, *, is_folder: bool) -> list[tuple[str, str]]:
        """Return the file at `path`, or the files below it, that may be installed as plugin files.

        Each is returned with the file that has its content, which differs if it is a link.
        """
        if (path, is_folder) not in self._installable:
            found = []
            for file in self._view.under(path) if is_folder else [path]:
                source = resolve(self._view, file)
                is_setting = any(within(relative(file, self._plugin.root), name) for name in _PLUGIN_SETTINGS)
                is_excluded = (
                    is_setting or skill_copies.is_skill_file(file) or IGNORED_NAMES & {*file.split("/")}
                )
                if source and is_regular_file(self._view, source) and not is_excluded:
                    found.append((file, source))
            self._installable[path, is_folder] = [
                pair for pair in found if not any(map(is_secret_file, pair))
            ]
        return self._installable[path, is_folder]

    @cached_property
    def shared_files(self) -> dict[str, str]:
        """Map the plugin's files outside its skills to their sources. Return none if they are too many."""
        candidates = self.installable_files(self._plugin.root, is_folder=True)
        files = {path: source for path, source in candidates if self._is_shared(path, source)}
        is_small = len(files) <= _MAX_SHARED_FILES
        return files if is_small and sum(self._view.sizes(list(files.values()))) <= _MAX_SHARED_BYTES else {}

    @cached_property
    def _is_eval_path(self) -> Callable[[str], bool]:
        return self._layout.eval_path_test(self._plugin.root)

    def _is_shared(self, path: str, source: str) -> bool:
        """Return whether a file is outside every skill and eval, and does not only describe the plugin."""
        is_in_skill = any(folder in self._layout.skill_files for folder in (source, *ancestors(source)))
        is_eval = self._is_eval_path(path) or self._is_eval_path(source) or eval_files.is_report(path)
        return not (is_in_skill or is_eval or _ABOUT_THE_PLUGIN.match(relative(path, self._plugin.root)))

    def has_shared_file(self, paths: frozenset[str]) -> bool:
        """Return whether any of these paths is one of `shared_files`, or was one before it was deleted."""
        if paths not in self._has_shared_file:
            deleted = (
                path
                for path in paths
                if within(path, self._plugin.root)
                and not (self._view.file_info(path) or any(self._view.under(path)))
            )
            is_edited = not paths.isdisjoint([*self.shared_files, *self.shared_files.values()])
            self._has_shared_file[paths] = is_edited or any(self._is_shared(path, path) for path in deleted)
        return self._has_shared_file[paths]


def _plugin_index(repo: Repository, plugin: PluginLocation, subjects: Sequence[Subject]) -> _PluginIndex:
    """Return the cached index of a plugin, for this list of the repository's subjects."""
    indexes: list[_PluginIndex] = repo.cache.setdefault((_PluginIndex, plugin), [])
    # The lists are compared and not hashed. That is fast, because they usually hold the same objects.
    wanted = list(subjects)
    for index in indexes:
        if index.subjects == wanted:
            return index
    indexes.append(_PluginIndex(repo.layout, plugin, wanted))
    return indexes[-1]


class _SurroundingsSearch:
    """A search for what a subject refers to, what those files refer to in turn, and so on.

    All paths are relative to the repository's root.
    """

    def __init__(self, repo: Repository, subject: Subject, subjects: Sequence[Subject]) -> None:
        self.plugin = find_plugin(repo, subject)
        self.skills: list[Subject] = []
        self.files: dict[str, str] = {}  # Maps each file to the file that has its content.
        self.mentioned: set[str] = set()  # Every path that is referred to, whether or not it exists.
        self.needs_shared_files = False  # Whether a script may compute the path of any file of the plugin.
        self._subject = subject
        self._view = repo.layout.view
        self.index = _plugin_index(repo, self.plugin, subjects)
        self._layout = repo.layout
        self._above_subject = set(ancestors(subject.path))
        self._used_names = {subject.name}
        self._pending: list[_SourceFile] = []
        self.hooks = Tree()  # The files that configure the plugin's hooks, relative to the plugin's root.
        self._hook_settings = _hook_settings(repo, subject, self.plugin) if self.plugin.name else None

    @classmethod
    def run(cls, repo: Repository, subject: Subject, subjects: Sequence[Subject]) -> "_SurroundingsSearch":
        """Return a finished search."""
        search = cls(repo, subject, subjects)
        for _ in search.steps():
            pass
        return search

    def steps(self) -> Iterator[None]:
        """Follow the references, one level at a time. Yield after each level, so that a caller may stop."""
        self._queue_files_of(self._subject)
        from_settings = [*self.load_hooks(), *self._subagent_file()]
        while self._pending:
            files, self._pending = self._pending, []
            paths, from_settings = [*self.index.references(files, self._is_hidden), *from_settings], []
            for path in paths:
                if path == join(self.plugin.root, _ANY_FILE):
                    self.needs_shared_files = True
                    continue
                if path in self.mentioned or within(path, self._subject.path):
                    continue
                self.mentioned.add(path)
                sibling = self.index.skills.get(parent(path) if skill_copies.is_skill_file(path) else path)
                if sibling:
                    self._add_skill(sibling)
                else:
                    self._add_files(path)
            yield

    @cached_property
    def _hidden_test(self) -> Callable[[str], bool]:
        """The test for hidden paths. It is slow to make, and most skills refer to no path."""
        return self._layout.hidden_from(self._subject.path)

    def _is_hidden(self, path: str) -> bool:
        return self._hidden_test(path)

    def _subagent_file(self) -> list[str]:
        """Return the path of the plugin's subagent that the subject's front matter names, if it names one."""
        agent = self._subject.document.meta.get("agent")
        if not (self.plugin.name and isinstance(agent, str)) or "/" in agent:
            return []
        return [join(self.plugin.root, "agents", f"{agent.removeprefix(f'{self.plugin.name}:')}.md")]

    def load_hooks(self) -> list[str]:
        """Read the plugin's hooks into `hooks`, and return the paths that they refer to."""
        if self._hook_settings is None:
            return []
        root = self.plugin.root

        def read(path: str) -> bytes | None:
            self.mentioned.add(join(root, path))
            source = resolve(self._view, join(root, path))
            if not (source and is_regular_file(self._view, source)) or self._is_hidden(source):
                return None
            self.mentioned.add(source)
            return text.decode(self._view.read([source])[0], source, lenient=True).encode()

        self.hooks = plugin_hooks.load(self._hook_settings, read)
        referenced: list[str] = []
        for entry in self.hooks.entries:
            # In JSON, the quote in "${CLAUDE_PLUGIN_ROOT}"/script has a backslash before it.
            content = entry.data.decode().replace('\\"', '"')
            referenced += self.index.references_in(content, _SourceFile(join(root, entry.path), root))
        return [path for path in referenced if within(path, root)]

    def _queue_files_of(self, skill: Subject) -> None:
        """Queue a skill's files to be searched, except those in its standard eval folders."""
        eval_folders = tuple(f"{join(skill.path, name)}/" for name in EVAL_FOLDERS)
        for path in self._view.under(skill.path):
            if not (path.startswith(eval_folders) and self._is_hidden(path)):
                self._pending.append(_SourceFile(path, skill.path))

    def _add_skill(self, sibling: Subject) -> None:
        """Add a sibling skill, unless the subject or an earlier sibling has the same name."""
        if sibling.name not in self._used_names:
            self._used_names.add(sibling.name)
            self.skills.append(sibling)
            self._queue_files_of(sibling)

    def _add_files(self, target: str) -> None:
        """Add the file or the folder at `target`.

        A script may import the modules beside it, so its whole folder is added. That is not done for
        Markdown, or if the folder is a skill or contains the subject.
        """
        skills = self.index.skills
        owner = next((folder for folder in (target, *ancestors(target)) if folder in skills), None)
        if not self._view.file_info(target):
            candidates = self.index.installable_files(target, is_folder=True)
        elif (
            target.lower().endswith(".md") or parent(target) == owner or parent(target) in self._above_subject
        ):
            candidates = self.index.installable_files(target, is_folder=False)
        else:
            candidates = self.index.installable_files(parent(target), is_folder=True)
        for path, source in candidates:
            if path in self.files or within(source, self._subject.path):
                continue
            if self._is_hidden(path) or self._is_hidden(source) or self._is_in_other_skill(path, owner):
                continue
            self.files[path] = source
            self._pending.append(_SourceFile(source, owner or parent(path)))

    def _is_in_other_skill(self, path: str, owner: str | None) -> bool:
        """Return whether a path is in a skill besides `owner`, the subject and those around the subject."""
        return any(
            folder in self.index.skills and folder != owner and not within(self._subject.path, folder)
            for folder in ancestors(path)
        )
