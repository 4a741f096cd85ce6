"""Reject a drafted case that asks for more than a closed sandbox. These checks run nothing."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from skilltrial.case import Case
from skilltrial.mcp_servers import McpEndpoint
from skilltrial.sandboxes.images import dockerfile
from skilltrial.tree import Tree

_BASE_IMAGE = "skilltrial-base"
_MAX_TIMEOUT = 3600
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

# Variables that decide where an agent sends its model calls, or with which credentials.
_MODEL_VARIABLE = re.compile(r"(?i)(ANTHROPIC|CLAUDE|OPENAI|CODEX|SKILLTRIAL)_|\w*_PROXY$")

# What a Dockerfile may not have, because the builder would then act outside the build's own container.
_UNSAFE_IN_DOCKERFILE = {
    "a parser directive": re.compile(r"(?im)^\s*(?:#|//)\s*(?:syntax|escape)\s*="),
    "an ADD instruction": re.compile(r"(?im)^\s*ADD\s"),
    "an ONBUILD instruction": re.compile(r"(?im)^\s*ONBUILD\s"),
    "an option of RUN": re.compile(r"(?im)^\s*RUN\s+--"),
    "a COPY from another image or stage": re.compile(r"(?im)^\s*COPY\s+(?:--\S+\s+)*--(?!ch(?:own|mod)=)"),
    "a variable in FROM": re.compile(r"(?im)^\s*FROM\s.*\$"),
}
# A backslash at the end of a line, with the comments and empty lines that Docker skips after it.
_CONTINUATION = re.compile(r"\\[^\S\n]*\n(?:[^\S\n]*(?:#.*)?\n)*")


def faults(case: Case, files: Tree) -> Iterator[str]:
    """Yield a reason for each unsafe thing that a case asks for. `files` is the case's own folder."""
    environment = case.task.environment
    if environment.hosts:
        yield "It asks for the network. Remove `network`, and put what the task needs in fixture/."
    if environment.image:
        yield f"It names an image. Remove `image`, or write a Dockerfile that starts `FROM {_BASE_IMAGE}`."
    for name, value in environment.variables:
        if _MODEL_VARIABLE.match(name) or "$" in value:
            yield f"It passes the variable {name}. Remove it from `env`."
    for server in case.task.servers:
        if isinstance(server, McpEndpoint) and server.url and urlsplit(server.url).hostname not in _LOOPBACK:
            yield f"Its MCP server {server.name} is on another host. Use a mock."
    if (case.task.timeout or 0) > _MAX_TIMEOUT:
        yield f"Its `timeout` is over {_MAX_TIMEOUT} seconds. Lower it, or remove it."
    if source := own_dockerfile(case, files):
        yield from _dockerfile_faults(source)


def own_dockerfile(case: Case, files: Tree) -> str | None:
    """Return the text of the Dockerfile in a case's own folder, or None if it has none there."""
    build = case.task.environment.build
    entry = build.get("Dockerfile") if build else None
    is_own = any(own.path.lower() == "dockerfile" for own in files.entries)
    return entry.data.decode(errors="replace") if entry and is_own else None


def _dockerfile_faults(source: str) -> Iterator[str]:
    """Yield a reason for each part of a Dockerfile that could read another image, a host or a secret."""
    joined = _CONTINUATION.sub("", source)
    for what, pattern in _UNSAFE_IN_DOCKERFILE.items():
        if pattern.search(source) or pattern.search(joined):
            yield f"Its Dockerfile has {what}, which a drafted case may not use. Use plain RUN and COPY."
    # Here-documents are searched too, because a builder without support for them reads them as instructions.
    for parent in dockerfile.find_parents(re.sub(r"(?m)^\s+|<<", "", joined)):
        if parent.name != _BASE_IMAGE:
            yield f"Its Dockerfile uses the image {parent.name}. Start it with `FROM {_BASE_IMAGE}`."
