"""Keeps one comment on a pull request up to date."""

import http.client
import itertools
import json
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any

from attrs import field, frozen

MARK = "<!-- skilltrial -->"
_PAGE = 100
_SECONDS = 30
_ACTIONS = "github-actions[bot]"


class GitHubError(Exception):
    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status


@frozen
class GitHub:
    api: str
    repository: str
    token: str = field(repr=False)

    def call(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        try:
            request = urllib.request.Request(self.api.rstrip("/") + path, data, headers, method=method)
            request.add_unredirected_header("Authorization", f"Bearer {self.token}")
            with urllib.request.urlopen(request, timeout=_SECONDS) as reply:
                return json.loads(reply.read() or b"null")
        except urllib.error.HTTPError as error:
            raise GitHubError(f"GitHub answered {error.code} to {method} {path}", error.code) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            # Only the kind: the text of a refused header would show the token.
            raise GitHubError(f"{method} {path} got no usable answer ({type(error).__name__})") from None


def publish(github: GitHub, pull: int, head: str | None, markdown: str, *, create: bool) -> str:
    """Says what became of the comment. No failure here may change the verdict, so none is raised."""
    try:
        return _publish(github, pull, head, f"{MARK}\n{markdown}", create)
    except GitHubError as error:
        if error.status in (403, 404):
            return f"no comment: the token may not write one, as on a fork ({error}); see the run's summary"
        return f"no comment: {error}; see the run's summary"
    except (LookupError, TypeError):
        return "no comment: GitHub's answer has an unknown form; see the run's summary"


def _publish(github: GitHub, pull: int, head: str | None, body: str, create: bool) -> str:
    repository = f"/repos/{github.repository}"
    if head and github.call("GET", f"{repository}/pulls/{pull}")["head"]["sha"] != head:
        return "no comment: the pull request has newer commits"
    thread = f"{repository}/issues/{pull}/comments"
    login = _login(github)
    ours = [
        f"{repository}/issues/comments/{comment['id']}"
        for comment in _comments(github, thread)
        if comment["user"] and comment["user"]["login"] == login and (comment["body"] or "").startswith(MARK)
    ]
    if not ours:
        if not create:
            return "no comment: there is nothing to report"
        github.call("POST", thread, {"body": body})
        return "comment written"
    github.call("PATCH", ours[0], {"body": body})
    for twin in ours[1:]:  # left by two first runs at once
        github.call("DELETE", twin)
    return "comment updated"


def _login(github: GitHub) -> str:
    try:
        return str(github.call("GET", "/user")["login"])
    except GitHubError as error:
        if error.status == 403:  # a workflow's own token belongs to no user
            return _ACTIONS
        raise


def _comments(github: GitHub, thread: str) -> Iterator[Any]:
    for page in itertools.count(1):
        comments = github.call("GET", f"{thread}?per_page={_PAGE}&page={page}")
        yield from comments
        if len(comments) < _PAGE:
            return
