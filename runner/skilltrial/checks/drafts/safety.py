"""Reject a drafted case that could reach anything outside its sandbox. These checks run nothing."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from skilltrial.case import Case
from skilltrial.mcp_servers import McpEndpoint
from skilltrial.tree import Tree

_BASE_IMAGE = "skilltrial-base"
_MAX_TIMEOUT = 3600
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

# Variables that decide where an agent sends its model calls, or with which credentials.
_MODEL_VARIABLE = re.compile(r"(?i)(ANTHROPIC|CLAUDE|OPENAI|CODEX|SKILLTRIAL)_|\w*_PROXY$")

# The lines that a Dockerfile may not have, because the builder could then act outside the build's container.
_UNSAFE_IN_DOCKERFILE = {
    "a parser directive": r"(?:#|//) ?(?:syntax|escape) ?=",
    "an ADD instruction": r"ADD ",
    "an ONBUILD instruction": r"ONBUILD ",
    "an option of RUN": r"RUN --",
    "a COPY from another image or stage": r"COPY (?:--\S+ )*--(?!ch(?:own|mod)=)",
    f"a FROM other than `FROM {_BASE_IMAGE}`": rf"FROM (?!{_BASE_IMAGE}(?::latest)?$)",
    "a line that is continued within a word": r"(?!#).*[\w\\-]\\$",
}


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
    lines = [" ".join(line.split()) for line in source.split("\n")]
    # Docker drops comments and empty lines before it joins continued lines. Not every builder supports
    # here-documents, so each line is also read as an instruction of its own.
    instructions = "\n".join(line for line in lines if line and not line.startswith("#"))
    lines += [" ".join(line.split()) for line in instructions.replace("\\\n", " ").split("\n")]
    for what, pattern in _UNSAFE_IN_DOCKERFILE.items():
        if any(re.match(pattern, line, re.IGNORECASE) for line in lines):
            yield f"Its Dockerfile has {what}, which a drafted case may not use. Use plain RUN and COPY."
