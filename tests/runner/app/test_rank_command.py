import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from skilltrial.errors import UserError
from skilltrial.popularity.stars import with_stars
from skilltrial_core.ranking.popularity import Popularity
from support.evals import evaluation, save
from support.in_process import cli_in_process
from support.repos import Repo


@pytest.fixture
def folder(tmp_path):
    return Repo(tmp_path, init=False)


@pytest.fixture
def github():
    """A loopback server. `answers` maps a path to a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers["Authorization"]))
            status, headers, body = server.answers.get(self.path, (404, {}, {}))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.answers = [], {}
        server.variables = {
            "GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}/v3/",
            "GITHUB_TOKEN": "t0",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def stars(count):
    return 200, {}, {"stargazers_count": count}


def test_signed_and_unsigned_evals_are_ranked_by_tier(folder):
    save(folder.root / "ours/a.eval.json", evaluation("official"))
    save(folder.root / "theirs/deep/from-stdout.JSON", evaluation("honest"))
    save(folder.root / "theirs/c.eval.json", evaluation("bare", sandbox="worktree"))
    folder.write({"stars.csv": "skill,stars\nhonest,99\nunmeasured,9999\n", "theirs/other.json": "[]"})
    signed = folder.cli("sign", "ours", "theirs/c.eval.json", "--new-key", "key", "--json")
    assert len(json.loads(signed.stdout)["signed"]) == 2 and "stays self-reported" in signed.stderr

    command = ("rank", ".", "theirs", "--popularity", "stars.csv", "--trust", "key.pub")
    printed = json.loads(cli_in_process(folder, *command, "--json").stdout)
    boards = [
        (b["tier"], [(row["skill"], row["score"]["total"]) for row in b["rows"]]) for b in printed["boards"]
    ]
    assert boards == [
        ("official", [("official", 22)]),
        ("community-reported", [("honest", 59)]),
        ("self-reported", [("bare", 22)]),
    ]
    assert json.loads((folder.root / "ranking/ranking.json").read_text()) == printed
    assert "unmeasured" in (folder.root / "ranking/ranking.html").read_text(encoding="utf-8")
    again = folder.cli(*command)
    assert again.returncode == 0 and "pending" in again.stdout and "it ran with no container" in again.stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rank", "nothing to rank"),
        ("rank gone.json", "gone.json: No such file"),
        ("rank empty", "empty: this folder holds no eval result"),
        ("rank torn.eval.json", "torn.eval.json: not JSON"),
        ("rank newer.json", "upgrade skilltrial"),
        ("sign good.json", "Give either --key"),
        ("sign good.json torn.eval.json --new-key key", "torn.eval.json: not JSON"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(folder, command, message):
    folder.write({"empty/notes.txt": "", "torn.eval.json": '{"format": 1', "newer.json": '{"format": 2}'})
    save(folder.root / "good.json", evaluation())
    before = {path: path.stat().st_mtime_ns for path in folder.root.rglob("*")}
    result = cli_in_process(folder, *command.split())
    assert (result.returncode, result.stderr.count("\n")) == (2, 1) and message in result.stderr
    assert {path: path.stat().st_mtime_ns for path in folder.root.rglob("*")} == before


def test_stars_are_fetched_on_request_only_and_once_for_a_repository(folder, github):
    for name in "ab":
        save(folder.root / f"{name}.eval.json", evaluation(name, source="https://github.com/acme/skills.git"))
    github.answers["/v3/repos/acme/skills"] = stars(321)
    for flags, expected in [((), None), (("--github-stars",), 321)]:
        printed = json.loads(
            cli_in_process(folder, "rank", ".", "--json", *flags, env=github.variables).stdout
        )
        assert [row["stars"] for row in printed["boards"][0]["rows"]] == [expected] * 2
    assert github.seen == [("/v3/repos/acme/skills", "Bearer t0")]


@pytest.mark.parametrize(
    ("answer", "found", "warning"),
    [
        ((301, {"Location": "/v3/repositories/1"}, {}), [9, 2], ""),
        ((301, {"Location": "/v3/repos/a/a"}, {}), [7, 2], "redirects too often"),
        ((404, {}, {}), [7, 2], "does not exist"),
        (stars("many"), [7, 2], "no count of stars"),
        ((401, {}, {}), [7, None], "Check GITHUB_TOKEN"),
        ((403, {"x-ratelimit-remaining": "0"}, {}), [7, None], "rate limit"),
    ],
)
def test_a_repository_that_cannot_be_asked_keeps_its_listed_stars(github, answer, found, warning):
    github.answers = {"/v3/repos/a/a": answer, "/v3/repos/b/b": stars(2), "/v3/repositories/1": stars(9)}
    said = []
    entries = with_stars(
        [Popularity("a", "a/a", stars=7), Popularity("b", "b/b")], github.variables, said.append
    )
    assert [entry.stars for entry in entries] == found and warning in "".join(said)


def test_the_token_does_not_follow_a_redirect_to_another_origin(github):
    elsewhere = f"http://localhost:{github.server_port}/elsewhere"
    github.answers = {"/v3/repos/a/a": (302, {"Location": elsewhere}, {}), "/elsewhere": stars(1)}
    assert with_stars([Popularity("a", "a/a")], github.variables)[0].stars is None
    assert [path for path, _ in github.seen] == ["/v3/repos/a/a"]


def test_a_damaged_token_is_refused_without_being_shown(github):
    with pytest.raises(UserError) as refusal:
        with_stars([Popularity("a", "a/a")], github.variables | {"GITHUB_TOKEN": "sec\nret"})
    assert "sec" not in str(refusal.value) and not github.seen
