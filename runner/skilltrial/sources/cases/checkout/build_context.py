"""Let a case's Dockerfile copy files of the repository, such as a list of dependencies."""

import fnmatch
import posixpath
import re

from skilltrial import limits
from skilltrial.errors import UserError
from skilltrial.sources.cases.checkout.folders import CommitCheckout
from skilltrial.tree import Tree

_COPY_ARGUMENTS = re.compile(r"(?im)^[ \t]*(?:COPY|ADD)[ \t](?!.*--from=)(.*)")
_ARGUMENT = re.compile(r'"([^"]*)"|([^\s,\[\]"]+(?:\[[^\s\]]*\][^\s,\[\]"]*)*)')


def with_copied_files(context: Tree, checkout: CommitCheckout) -> Tree:
    """Return the build context with the checkout's files that its COPY and ADD lines name.

    The case's own file wins if both have the same path. No other file is added, so the image is built again
    only when one of these files changes.
    """
    patterns = _sources(context)
    if not patterns:
        return context
    matcher = re.compile("|".join(map(_as_regex, patterns)))
    paths = [path for path in checkout.paths if matcher.match(path) and not context.get(path)]
    if len(paths) > limits.FIXTURE_FILES or sum(checkout.sizes(paths)) > limits.FIXTURE_BYTES:
        raise UserError(
            f"the Dockerfile copies more than {limits.FIXTURE_FILES:,} files or "
            f"{limits.FIXTURE_BYTES // limits.MB} MB of the repository; copy only the files that list the "
            "dependencies, or install them in setup.sh, which sees the whole repository"
        )
    return checkout.read(paths) | context


def _sources(context: Tree) -> set[str]:
    """Return the paths and globs that the Dockerfile copies from its build context."""
    dockerfile = context.get("Dockerfile")
    source = dockerfile.data.decode(errors="replace").replace("\\\n", " ") if dockerfile else ""
    sources: set[str] = set()
    for line in _COPY_ARGUMENTS.findall(source):
        arguments = [quoted or bare for quoted, bare in _ARGUMENT.findall(line)]
        paths = [argument for argument in arguments if not argument.startswith("--")]
        sources.update(posixpath.normpath(path.lstrip("/")) for path in paths[:-1])
    return sources


def _as_regex(pattern: str) -> str:
    """Return a regular expression for the paths that a source names, and for everything below them."""
    if pattern == ".":
        return ""
    # As in Docker, a wildcard does not match a slash, so the number of parts must agree.
    depth = rf"(?=(?:[^/]*/){{{pattern.count('/')}}}[^/]*\Z)"
    return f"{depth}{fnmatch.translate(pattern)}|{fnmatch.translate(f'{pattern}/*')}"
