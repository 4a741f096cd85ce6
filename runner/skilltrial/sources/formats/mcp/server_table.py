"""Parse a mapping from names to MCP servers, such as `mcp:` in a `case.md`."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from attrs import Factory, frozen

from skilltrial.errors import UserError
from skilltrial.mcp_servers import AnyMcpServer, McpEndpoint, McpMock, McpMockReply, McpMockTool, tool_name
from skilltrial.sources.formats.mcp import mock_replies
from skilltrial.sources.parsing import models, structured, text, values
from skilltrial.sources.parsing.models import InvalidValueError, StrictModel, UnsupportedError
from skilltrial.tree import Tree

_VALID_NAME = re.compile(r"[A-Za-z0-9-]+(?:_[A-Za-z0-9-]+)*")
_MAX_TOOL_NAME_LENGTH = 64  # Model APIs have this limit. It includes the server's name.
_DOWNLOADING_PROGRAMS = ("npx", "pnpx", "pnpm", "bunx", "uvx", "pipx", "dnx", "docker")
_SCRIPT_PATH = re.compile(r"\.\.?/.+|[\w.-][\w./-]*\.(?:py|[cm]?js|ts|sh|rb|jar|dll|csproj)")


@frozen(kw_only=True)
class _ServerCommand(StrictModel):
    """The keys that start a real MCP server."""

    command: str | tuple[str, ...] | None = None
    args: tuple[str, ...] | None = None
    env: Annotated[tuple[tuple[str, str], ...], values.parse_variables] = ()

    @property
    def words(self) -> list[str]:
        """Return the program and its arguments. Without `args`, a `command` string is split into words."""
        if not isinstance(self.command, str):
            return [*(self.command or ()), *(self.args or ())]
        return shlex.split(self.command) if self.args is None else [self.command, *self.args]

    def endpoint(self, name: str) -> McpEndpoint:
        """Return the MCP server that this command starts."""
        program, *args = self.words
        return McpEndpoint(name, program, tuple(args), tuple(sorted(self.env)))

    def _validate(self) -> None:
        """Raise `InvalidValueError` if the command is empty or malformed, or uses `${...}`."""
        try:
            words = self.words
        except ValueError:
            raise InvalidValueError("has a quote that is never closed; close it", ".command") from None
        if not self.command or not words or not words[0] or "\0" in "".join(words):
            raise InvalidValueError("must be text, such as `python3 server.py`", ".command")
        if any("${" in word for word in (*words, *dict(self.env).values())):
            raise InvalidValueError("has ${...}, which only some agents expand; use sh -c and $NAME")


@frozen(kw_only=True)
class ImportedServer(_ServerCommand):
    """An MCP server in another tool's eval. It is accepted only if it can start inside the sandbox."""

    HARMLESS = ("timeout", "description")
    url: str | None = None
    type: Literal["stdio", "local"] = "stdio"
    tools: tuple[Literal["*"], ...] = ()

    def __attrs_post_init__(self) -> None:
        if self.url is not None:
            raise InvalidValueError("names a remote server, which a trial cannot reach", ".url")
        self._validate()
        if (program := posixpath.basename(self.words[0])) in _DOWNLOADING_PROGRAMS:
            raise InvalidValueError(
                f"downloads the server with {program}, which a trial cannot do", ".command"
            )


@frozen(kw_only=True)
class _MockResult(StrictModel):
    """The result of a call to a mock tool: either a `reply` or an `error`."""

    reply: Any = None
    error: Any = None

    @property
    def count(self) -> int:
        """Return how many of `reply` and `error` are set."""
        return (self.reply is not None) + (self.error is not None)


@frozen(kw_only=True)
class _ConditionalResult(_MockResult):
    """One entry of a mock tool's `replies`. It applies if the call's arguments meet `when`."""

    when: dict[str, Any] = Factory(dict)


@frozen(kw_only=True)
class _MockToolSpec(_MockResult):
    """A mock tool in a `case.md`. Its own `reply` or `error` applies if no entry of `replies` does."""

    description: str = ""
    input: dict[str, Literal["string", "integer", "number", "boolean", "array", "object"]] | None = None
    schema: dict[str, Any] | None = None
    replies: tuple[_ConditionalResult, ...] = ()

    def __attrs_post_init__(self) -> None:
        if self.input is not None and self.schema is not None:
            raise InvalidValueError("has both `input` and `schema`; keep one of them")


@frozen(kw_only=True)
class _CaseServerSpec(_ServerCommand):
    """An MCP server in a `case.md`: a real one with a `command`, or a mock with `tools`."""

    tools: dict[str, str | _MockToolSpec] | None = None

    def __attrs_post_init__(self) -> None:
        is_real = bool(self.command is not None or self.args or self.env)
        if is_real == (self.tools is not None):
            raise InvalidValueError("needs either `command`, for a real server, or only `tools`, for a mock")
        if is_real:
            self._validate()


def parse_servers(value: Any, where: str) -> tuple[AnyMcpServer, ...]:
    """Parse the `mcp` key of a `case.md`. The servers are sorted, so their order is not in the digest."""
    try:
        table = models.parse(dict[str, _CaseServerSpec], value, where)
    except UnsupportedError as error:
        raise UserError(str(error)) from None
    parsed: list[AnyMcpServer] = []
    for name, spec in sorted(table.items()):
        location = f"{where}: the server {check_name(name, where)}"
        if spec.tools is None:
            parsed.append(spec.endpoint(name))
        elif not spec.tools:
            raise UserError(f"{location} has no tools; add one")
        else:
            tools = [
                _build_tool(tool, tool_spec, f"{location}: the tool {tool}")
                for tool, tool_spec in spec.tools.items()
            ]
            parsed.append(make_mock(name, tools, location))
    return tuple(parsed)


def imported_endpoints(table: Mapping[str, ImportedServer], file: str, key: str) -> list[McpEndpoint]:
    """Convert the MCP servers of another tool's eval. Refuse the eval if a server's name is invalid."""
    if invalid := next((name for name in table if not _VALID_NAME.fullmatch(name)), None):
        reason = (
            f"`{key}` has a server named {text.excerpt(invalid)}, and not every agent accepts that name; "
            "use only letters, digits, hyphens, and underscores between them"
        )
        raise UnsupportedError(file, reason, key)
    return [server.endpoint(name) for name, server in table.items()]


def missing_script(server: AnyMcpServer, fixture: Tree) -> str | None:
    """Return a script that a real server's command names but the workspace does not have, if there is one."""
    words = (server.command, *server.args) if isinstance(server, McpEndpoint) else ()
    return next(
        (
            word
            for word in words
            if _SCRIPT_PATH.fullmatch(word) and not fixture.get(posixpath.normpath(word))
        ),
        None,
    )


def make_mock(name: str, tools: Sequence[McpMockTool], where: str) -> McpMock:
    """Return a mock server with these tools. Raise `UserError` if a name is invalid or too long."""
    for tool in tools:
        if (
            len(full_name := tool_name(check_name(name, where), check_name(tool.name, where)))
            > _MAX_TOOL_NAME_LENGTH
        ):
            raise UserError(
                f"{where}: the name {full_name} is longer than the {_MAX_TOOL_NAME_LENGTH} characters that "
                "models accept; shorten it"
            )
    return McpMock(name, tuple(tools))


def check_name(name: object, where: str) -> str:
    """Return the name of a server or a tool. Raise `UserError` if some agents would not accept it."""
    if not isinstance(name, str) or not _VALID_NAME.fullmatch(name):
        raise UserError(
            f"{where} has the name {text.excerpt(name)}; "
            "use only letters, digits, hyphens, and underscores between them"
        )
    return name


def input_schema_json(value: Any, where: str) -> str:
    """Return a tool's input schema as JSON. Raise `UserError` unless it describes an object.

    An agent would drop the whole server if one of its tools had a schema of another type.
    """
    schema = {"type": "object", **value} if isinstance(value, dict) else {"type": None}
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if not (
        schema["type"] == "object"
        and isinstance(properties, dict)
        and all(isinstance(each, dict) for each in properties.values())
        and isinstance(required, list)
        and all(isinstance(name, str) for name in required)
    ):
        raise UserError(f"{where} is not the JSON Schema of an object; correct it")
    return as_json(schema, where)


def as_json(value: Any, where: str) -> str:
    """Return a value as JSON text. Raise `UserError` if JSON cannot represent it."""
    try:
        return structured.to_json(value)
    except (TypeError, ValueError):
        raise UserError(f"{where} has a value that JSON cannot represent; put it in quotes") from None


def _build_tool(name: str, spec: str | _MockToolSpec, where: str) -> McpMockTool:
    """Build a mock tool from its entry in a `case.md`. A plain string is the tool's only reply."""
    tool = _MockToolSpec(reply=spec) if isinstance(spec, str) else spec
    replies = [
        _build_reply(row, row.when, f"{where}: reply {number}") for number, row in enumerate(tool.replies, 1)
    ]
    if not replies or tool.count:
        replies.append(_build_reply(tool, {}, where))
    if not all(reply.when for reply in replies[:-1]):
        raise UserError(
            f"{where} has a reply with no `when`, so the replies after it are never used; put it last"
        )
    input_schema = (
        _schema_from_input(tool.input or {}, replies, where) if tool.schema is None else tool.schema
    )
    return McpMockTool(
        name, tuple(replies), tool.description.strip(), input_schema_json(input_schema, f"{where}: `schema`")
    )


def _schema_from_input(
    types: Mapping[str, str], replies: Sequence[McpMockReply], where: str
) -> dict[str, Any]:
    """Build an input schema from `input`, which maps argument names to types. `name?` is optional.

    Every argument that a `when` names must be in it, because a model passes only the arguments that it knows.
    """
    properties = {
        key.removesuffix("?"): {"type": kind, **({"items": {}} if kind == "array" else {})}
        for key, kind in types.items()
    }
    for path in (condition.path for reply in replies for condition in reply.when):
        if path not in properties and (name := path.partition(".")[0]) not in properties:
            advice = text.suggest(name, properties, "add it to `input`")
            raise UserError(
                f"{where}: `when` names {text.excerpt(name)}, which is not an argument of the tool; {advice}"
            )
    return {"properties": properties, "required": [key for key in types if not key.endswith("?")]}


def _build_reply(result: _MockResult, when: dict[str, Any], where: str) -> McpMockReply:
    """Build one reply of a mock tool, with the conditions under which it applies."""
    if result.count != 1:
        raise UserError(f"{where} needs either `reply` or `error`; give exactly one of them")
    value = result.error if result.reply is None else result.reply
    is_json = not isinstance(value, str) or isinstance(value, structured.Unquoted)
    reply_text = as_json(value, where) if not isinstance(value, str) else str(value)
    return McpMockReply(
        reply_text, mock_replies.parse_conditions(when, f"{where}: `when`"), result.reply is None, is_json
    )
