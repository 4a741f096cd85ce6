"""Scan scripts, dependency lists and the code in Markdown for what they need. Nothing is run."""

import json
import re
import sys
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import PurePosixPath

from attrs import Factory, define

from skilltrial import limits
from skilltrial.sources.parsing import text
from skilltrial.sources.requirements import shell
from skilltrial.sources.requirements.packages import (
    APT_PACKAGES,
    BUILD_TOOLS,
    HOMEBREW_TO_APT,
    MODULES,
    PROGRAMS,
    WRAPPED_PROGRAMS,
    Package,
)
from skilltrial.text import is_text
from skilltrial.tree import Tree
from skilltrial_core.analysis import markdown

_SHELL_LANGUAGES = ("sh", "bash", "shell", "zsh", "console")
_DOCUMENTS_FOR_PEOPLE = ("readme", "changelog", "contributing", "license")
_FOLDERS_NOT_RUN = {"node_modules", "tests", "test", "examples", "fixtures", "templates", "assets"}

_PYTHON_IMPORT = re.compile(r"(?m)^[ \t]*(?:from +(\w+)[\w.]* +import\b|import +([\w., ]+?) *(?:#|;|$))")
_PYTHON_SUBPROCESS = re.compile(
    r"""(?:\b(?:run|call|check_call|check_output|Popen|which)\(\s*\[?|\bcmd *= *\[)\s*["']([\w+.-]+)["']"""
)
_PYTHON_SCRIPT_METADATA = re.compile(r"(?m)^# /// script\n((?:#.*\n)+?)# ///$")  # PEP 723
_OTHER_PLATFORM_MARKER = re.compile(r"==\s*['\"](?:win32|darwin|Windows|Darwin|nt)")

_JAVASCRIPT_IMPORT = re.compile(r"""(?:\brequire\(|\bfrom +)["']((?:@[\w.-]+/)?[a-z][\w.-]*)[\w./-]*["']""")
_NODE_BUILTINS = {
    *("assert", "buffer", "child_process", "crypto", "events", "fs", "http", "https", "module", "net"),
    *("node", "os", "path", "process", "readline", "stream", "url", "util", "worker_threads", "zlib"),
}

_PROGRAM_NAME = re.compile(r"[a-z][a-z0-9+_-]{1,40}|7z")
_INSTALL_COMMAND = re.compile(
    r"\b(?:pip3?|pipx|apt|apt-get|brew|npm) +(?:-\S+ +)*(?:install|i)\b(?:\\\n|[^\n`&|;])*"
)
_OPTIONS_WITH_A_VALUE = {
    *("-r", "-e", "-c", "-i", "-f", "-t"),
    *("--requirement", "--index-url", "--extra-index-url", "--prefix"),
}
_GLOBAL_OPTIONS = {"-g", "--global", "--location=global"}  # of `npm install`
# One of these ends the list of packages in a sentence such as "pip install pandas and then run it".
_ENGLISH_WORDS = {
    *("and", "or", "to", "if", "for", "in", "with", "then"),
    *("is", "first", "the", "it", "when", "as", "on"),
}
_PIP_VERSION = r"[=<>~!]=?[\w.*]+"
# These patterns are strict, because a name that matches is written into a Dockerfile.
_VALID_PACKAGE_NAMES = {
    "pip": re.compile(
        rf"[A-Za-z0-9][\w.-]*(?:\[[\w,-]+\])?(?:{_PIP_VERSION}(?:,{_PIP_VERSION})*)?", re.ASCII
    ),
    "apt": re.compile(r"[a-z0-9][a-z0-9+.-]+"),
    "npm": re.compile(r"(?:@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*(?:@[\^~]?[\w.]+)?", re.ASCII),
}
_PLACEHOLDER_NAME = re.compile(
    r"(?i)(?:packages?|pkg|name|library|foo|(?:my|your|some|package)[-_].*|.*\.(?:txt|whl|deb))"
)


@define
class Requirements:
    """What some files need. Each dictionary maps a name to the first file in which it was found."""

    programs: dict[str, str] = Factory(dict)
    modules: dict[str, str] = Factory(dict)  # Python modules, by the name that is imported.
    node_modules: dict[str, str] = Factory(dict)
    packages: dict[Package, str] = Factory(dict)  # The packages that the files themselves say to install.
    # The build tools among `programs` for which the files hold no project. A skill runs these on the user's
    # project, so only a case with such a project needs them.
    project_tools: set[str] = Factory(set)

    def __bool__(self) -> bool:
        return bool(self.programs or self.modules or self.node_modules or self.packages)


def find_requirements(tree: Tree, main_file: str | None = None) -> Requirements:
    """Return what the files of a tree need and do not provide themselves. `main_file` is scanned first."""
    found = Requirements()
    project_packages: dict[Package, str] = {}
    for entry in sorted(tree.entries, key=lambda entry: entry.path != main_file):
        folders = entry.path.lower().split("/")[:-1]
        if len(entry.data) <= limits.MB and is_text(entry.data[:2]) and _FOLDERS_NOT_RUN.isdisjoint(folders):
            _FileScanner(found, project_packages, entry.path).scan(entry.data)

    paths = [PurePosixPath(entry.path) for entry in tree.entries]
    own_modules = {name for path in paths if path.suffix == ".py" for name in (*path.parts[:-1], path.stem)}
    own_programs = {path.name for path in paths}
    found.modules = {name: file for name, file in found.modules.items() if name not in own_modules}
    found.programs = {name: file for name, file in found.programs.items() if name not in own_programs}
    for module in sorted(found.modules.keys() & WRAPPED_PROGRAMS.keys()):
        found.programs.setdefault(WRAPPED_PROGRAMS[module], found.modules[module])
    for package, file in project_packages.items():
        if without_version(package.name) in found.node_modules:  # One of the tree's own scripts imports it.
            found.packages.setdefault(package, file)
    found.project_tools = (found.programs.keys() & BUILD_TOOLS.keys()) - _own_build_tools(paths)
    return found


def without_version(npm_package: str) -> str:
    """Return the name of an npm package that may end in `@VERSION`."""
    return re.sub(r"(?<=.)@.*", "", npm_package)


def _own_build_tools(paths: Iterable[PurePosixPath]) -> set[str]:
    """Return the build tools for which these files hold a project, other than an example or a template."""
    names = {path.name for path in paths if _FOLDERS_NOT_RUN.isdisjoint(map(str.lower, path.parts[:-1]))}
    return {tool for tool, project_file in BUILD_TOOLS.items() if project_file in names}


@define
class _FileScanner:
    """A scanner that adds the requirements of the file at `path` to `found`."""

    found: Requirements
    # The npm packages that a document says to add to the current project, which is usually the user's.
    project_packages: dict[Package, str]
    path: str

    def scan(self, data: bytes) -> None:
        """Scan the file in the language that its name or its `#!` line shows. Skip any other file."""
        path = PurePosixPath(self.path.lower())
        source = text.decode(data, self.path, lenient=True)
        shebang = data[:100].split(b"\n")[0].rstrip() if b"#!" in data[:5] else b""
        if path.suffix == ".md" and not path.name.startswith(_DOCUMENTS_FOR_PEOPLE):
            self._scan_markdown(source)
        elif path.suffix == ".py" or b"python" in shebang:
            self._scan_python(source, is_example=False)
        elif path.suffix in (".sh", ".bash") or shebang.endswith(b"sh"):
            self._scan_shell(source)
        elif path.suffix in (".js", ".mjs", ".cjs") or shebang.endswith(b"node"):
            self._scan_javascript(source)
        elif path.name.startswith("requirements") and path.suffix == ".txt" and "dev" not in path.name:
            self._add_pip_requirements(source.splitlines())
        elif path.name == "pyproject.toml":
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                self._add_pip_requirements(tomllib.loads(source)["project"]["dependencies"])
        elif path.name == "package.json":
            with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
                for name, version in json.loads(source)["dependencies"].items():
                    is_simple_version = re.fullmatch(r"[\^~]?[\d.]+", version)
                    self._add_package("npm", f"{name}@{version}" if is_simple_version else name)

    def _scan_markdown(self, source: str) -> None:
        """Scan the inline code of a Markdown text, and then its code blocks."""
        for span in re.findall(r"`([^`\n]+)`", markdown.without_code_blocks(source)):
            self._scan_install_commands(span)
            # A well-known program counts only if an option follows it, since its name may be a common word.
            self._add(self.found.programs, PROGRAMS.keys() & re.findall(r"^(\S+) +-", span))
        for block in markdown.code_blocks(source):
            if block.language in _SHELL_LANGUAGES:
                # If some lines start with a prompt, the other lines are output.
                commands = [line for line in block.content.split("\n") if line.lstrip().startswith("$ ")]
                self._scan_shell("\n".join(commands) or block.content)
            elif block.language in ("python", "py", "python3"):
                self._scan_python(block.content, is_example=True)
            elif not block.language:
                self._scan_install_commands(block.content)

    def _scan_python(self, source: str, *, is_example: bool) -> None:
        """Scan Python code. In an example only well-known modules count, since others may be made up."""
        for module in _imported_modules(source):
            if module in MODULES or not (is_example or module in sys.stdlib_module_names):
                self._add(self.found.modules, [module])
        self._add(
            self.found.programs, (name for name in _PYTHON_SUBPROCESS.findall(source) if name in PROGRAMS)
        )
        comments = re.findall(r"(?m)^[ \t]*#(.*)", source)
        self._scan_install_commands("\n".join(comments))
        if metadata := _PYTHON_SCRIPT_METADATA.search(source):
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                self._add_pip_requirements(
                    tomllib.loads(re.sub(r"(?m)^# ?", "", metadata[1]))["dependencies"]
                )

    def _scan_javascript(self, source: str) -> None:
        self._add(self.found.programs, ["node"])
        imported = _JAVASCRIPT_IMPORT.findall(source)
        self._add(self.found.node_modules, (name for name in imported if name not in _NODE_BUILTINS))

    def _scan_shell(self, source: str) -> None:
        """Record what shell source installs, the programs that it runs, and the modules of `python -m`."""
        self._scan_install_commands(source)
        for program, *arguments in shell.commands(source):
            if _PROGRAM_NAME.fullmatch(program) and program not in ("brew", "apt", "apt-get", "pipx"):
                self._add(self.found.programs, [program])
            if program.startswith("python") and arguments[:1] == ["-m"]:
                self._add(self.found.modules, MODULES.keys() & arguments[1:2])

    def _scan_install_commands(self, source: str) -> None:
        """Record the packages of each command such as `pip install` anywhere in a text."""
        for command in _INSTALL_COMMAND.findall(source):
            installer, *arguments = next(shell.commands(command), [""])
            verb_index = next(
                (index for index, word in enumerate(arguments) if word in ("install", "i")), None
            )
            if verb_index is None:
                continue
            is_global = not _GLOBAL_OPTIONS.isdisjoint(arguments)
            for_project = installer == "npm" and not is_global and self.path.lower().endswith(".md")
            for previous_word, word in pairwise(arguments[verb_index:]):
                if word in _ENGLISH_WORDS or word == "-":
                    break
                if previous_word in _OPTIONS_WITH_A_VALUE:
                    continue
                if installer != "brew":
                    # `pip3` and `pipx` are pip, and `apt-get` is apt.
                    self._add_package(installer[:3], word, for_project=for_project)
                elif word in HOMEBREW_TO_APT or word in APT_PACKAGES:
                    self._add_package("apt", HOMEBREW_TO_APT.get(word, word))
                elif word in PROGRAMS:
                    self._add_package(*PROGRAMS[word])

    def _add_pip_requirements(self, lines: Iterable[object]) -> None:
        """Record lines in the format of `requirements.txt`, except those for Windows or macOS only."""
        for line in lines:
            without_comment_or_options = re.split(r"#| --| \\", str(line))[0]
            requirement, _, marker = without_comment_or_options.partition(";")
            if not _OTHER_PLATFORM_MARKER.search(marker):
                self._add_package("pip", "".join(requirement.split()))

    def _add_package(self, manager: str, name: str, *, for_project: bool = False) -> None:
        """Record a package, unless its name is invalid or is a placeholder such as `my-package`."""
        if _VALID_PACKAGE_NAMES[manager].fullmatch(name) and not _PLACEHOLDER_NAME.fullmatch(name):
            packages = self.project_packages if for_project else self.found.packages
            packages.setdefault(Package(manager, name), self.path)

    def _add(self, first_files: dict[str, str], names: Iterable[str]) -> None:
        """Record this file for each name that no earlier file had."""
        for name in names:
            first_files.setdefault(name, self.path)


def _imported_modules(source: str) -> list[str]:
    """Return the top-level modules that Python source imports."""
    modules = []
    for from_module, import_list in _PYTHON_IMPORT.findall(source):
        for item in (from_module or import_list).split(","):
            words = item.split()
            if len(words) == 1 or words[1:2] == ["as"]:  # Anything else is a sentence, as in a docstring.
                modules.append(words[0].split(".")[0])
    return [module for module in modules if module.isidentifier()]
