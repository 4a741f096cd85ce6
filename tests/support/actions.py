"""Imitates GitHub locally: an origin, checkouts like those of actions/checkout, events and an API."""

import contextlib
import itertools
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

from support.repos import Repo

TOKEN = "made-up-token"
BOT = "github-actions[bot]"


def _configure(repo, text):
    """Add text to the repository's git configuration, without the cost of starting git."""
    with (repo.root / ".git/config").open("a") as file:
        file.write(text)


class Hub:
    """A repository on the imitated GitHub. `event` holds the variables of the latest workflow run."""

    def __init__(self, root):
        self.root = root
        self.origin = Repo(root / "origin")
        _configure(self.origin, "[uploadpack]\nallowAnySHA1InWant = true\n")
        self.event = {}
        self._clones = itertools.count()

    def tip(self, ref="HEAD"):
        return self.origin.git("rev-parse", ref).strip()

    def branch(self):
        self.origin.git("switch", "-q", "-c", "topic")
        return self.origin

    def add_empty_commits(self, count):
        """Add empty commits to `main`, all with one git command."""
        commit = "commit refs/heads/main\ncommitter test <test@example.invalid> now\ndata 4\nmore\n"
        stream = f"{commit}from {self.tip('main')}\n" + commit * (count - 1)
        command = ["git", "fast-import", "--quiet", "--date-format=now"]
        subprocess.run(command, cwd=self.origin.root, input=stream, text=True, check=True)

    def pull_request(self, *, fork=False):
        """Open a pull request from `topic` to `main`, with the merge commit that GitHub checks out."""
        self.origin.git("switch", "-q", "--detach", "main")
        self.origin.git("merge", "-q", "--no-ff", "-m", "trial merge", "topic")
        self.origin.git("update-ref", "refs/pull/7/merge", "HEAD")
        self.origin.git("switch", "-q", "main")
        head = {"sha": self.tip("topic"), "repo": {"full_name": "guest/kit" if fork else "acme/kit"}}
        pull = {"number": 7, "head": head, "base": {"ref": "main"}}
        self.start("pull_request", "refs/pull/7/merge", pull_request=pull)

    def start(self, name, ref="refs/heads/main", **payload):
        path = self.root / "event.json"
        path.write_text(
            json.dumps(payload | {"repository": {"full_name": "acme/kit", "default_branch": "main"}})
        )
        self.event = {
            "CI": "true",
            "GITHUB_EVENT_NAME": name,
            "GITHUB_EVENT_PATH": str(path),
            "GITHUB_REF": ref,
            "GITHUB_SHA": self.tip(ref),
            "GITHUB_REPOSITORY": "acme/kit",
            "GITHUB_WORKFLOW_REF": f"acme/kit/.github/workflows/checks.yml@{ref}",
        }

    def checkout(self, commit=None):
        """Check out one commit with a detached HEAD, no branch and no origin/HEAD."""
        clone = Repo(self.root / f"clone-{next(self._clones)}")
        url, branches = self.origin.root.as_uri(), "+refs/heads/*:refs/remotes/origin/*"
        _configure(clone, f'[remote "origin"]\nurl = {url}\nfetch = {branches}\n')
        clone.git("fetch", "-q", "--depth=1", "origin", commit or self.event["GITHUB_SHA"])
        clone.git("checkout", "-q", "--detach", "FETCH_HEAD")
        return clone


class _Api(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        api = self.server
        path, _, query = self.path.partition("?")
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or b"{}")
        status, reply = 404, {}
        if self.headers.get("authorization") != f"Bearer {TOKEN}":
            status = 401
        elif path == "/graphql" and body["variables"] == {"owner": "acme", "name": "kit", "number": 7}:
            status, reply = 200, {"data": {"repository": {"pullRequest": {"isMergeQueueEnabled": api.queue}}}}
        elif api.refusal and self.command != "GET":
            status = api.refusal
        elif path == "/user":
            status, reply = (403, {}) if api.login == BOT else (200, {"login": api.login})
        elif path == "/repos/acme/kit/pulls/7":
            status, reply = 200, {"head": {"sha": api.head}}
        elif path == "/repos/acme/kit/issues/7/comments" and self.command == "GET":
            page, size = (int(parse_qs(query)[name][0]) for name in ("page", "per_page"))
            status, reply = 200, list(api.comments.values())[(page - 1) * size : page * size]
        elif path == "/repos/acme/kit/issues/7/comments":
            status, reply = 201, api.add(api.login, body["body"])
        elif path.startswith("/repos/acme/kit/issues/comments/"):
            number = int(path.rpartition("/")[2])
            api.comments[number].update(body)
            status, reply = 200, api.comments.pop(number) if self.command == "DELETE" else {}
        elif path.startswith("/repos/acme/kit/statuses/"):
            api.statuses.setdefault(path.rpartition("/")[2], []).insert(0, body)
            status = 201
        elif path.startswith("/repos/acme/kit/commits/") and path.endswith("/statuses"):
            status, reply = 200, api.statuses.get(path.split("/")[-2], [])
        elif path == "/repos/acme/kit/actions/workflows/checks.yml/runs":
            found = parse_qs(query) == {"event": ["pull_request"], "head_sha": [api.head]}
            status, reply = 200, {"workflow_runs": [{"id": 42}, {"id": 41}] if found else []}
        elif path.startswith("/repos/acme/kit/actions/runs/") and path.endswith("/rerun"):
            api.reruns.append(int(path.split("/")[-2]))
            status = 201
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = do_DELETE = answer


class Api(HTTPServer):
    """The comments, statuses and runs of pull request 7. `refusal` is the status that every write gets."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Api)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.comments, self.head, self.login, self.refusal = {}, "head", BOT, None
        self.statuses, self.reruns, self.queue = {}, [], False

    def add(self, login, body):
        number = max(self.comments, default=0) + 1
        return self.comments.setdefault(
            number, {"id": number, "user": login and {"login": login}, "body": body}
        )

    @property
    def bodies(self):
        return [comment["body"] for comment in self.comments.values()]


@contextlib.contextmanager
def serving():
    with Api() as api:
        threading.Thread(target=api.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield api
        finally:
            api.shutdown()
