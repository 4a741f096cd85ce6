"""`review`, on a run that a scripted judge decided. The labels are test data, given by a rule."""

import contextlib
import http.client
import json
import os
import shutil
import signal
from pathlib import Path
from urllib.parse import urlsplit

import jsonschema
import pytest

from support.background import running
from support.in_process import cli_in_process
from support.model_server import KEY, ModelServer, judging
from support.repos import REUSING, Repo
from support.trials import case_files, hello_repo, keyed, skill_files

SECRET_RULE = "Always greet the harbour master before the tide turns twice in one evening."
AGENT = """echo "<img src=x onerror=alert(1)> **bold** </pre><script>alert(2)</script>"
echo "$TRIAL" > made.txt
if [ -n "$SKILL_DIR" ]; then echo "wordy, using the hello skill in $SKILL_DIR"; tail -1 "$SKILL_DIR/SKILL.md"
else echo terse; fi"""
RUN = ("run", "hello", "--sandbox", REUSING, "--agent-command", AGENT, "--trials", 7, "--json")
LABELS = "tests/skills/hello/skilltrial-labels.json"
SCHEMAS = Path(__file__).parents[3] / "docs/schemas"


@pytest.fixture(scope="module")
def judge():
    """It prefers the wordy side, unless the rubric asks for brevity."""

    def respond(request):
        return judging(lambda text: ("terse" if "Is brief" in request.text else "wordy") in text)(request)

    with ModelServer(respond, key=KEY) as server:
        yield server


@pytest.fixture(scope="module")
def ran(tmp_path_factory, judge):
    repo = hello_repo(tmp_path_factory.mktemp("review"), SECRET_RULE, verifier=None, rubric="Greets.")
    done = cli_in_process(repo, *RUN, env=keyed(judge))
    assert done.returncode == 0, done.stderr
    return repo


@pytest.fixture
def repo(ran, tmp_path):
    return Repo(shutil.copytree(ran.root, tmp_path / "repo"), init=False)


@contextlib.contextmanager
def reviewing(repo):
    with running(repo, "review", "hello") as process:
        yield process, next(line.strip() for line in process.stderr if line.startswith("http://"))


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    if (program := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser.new_page(viewport={"width": 1280, "height": 800})


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def texts(page, selector):
    """Return the text of each matching element. A locator would first load a large script into each page."""
    return page.evaluate("query => [...document.querySelectorAll(query)].map(one => one.innerText)", selector)


def send(url, body=None, **headers):
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc)) as connection:
        connection.request("POST" if body else "GET", parts.path, body, headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def test_labels_by_keyboard_reach_the_report_and_a_regrade(repo, judge, page):
    before, faults = repo.report("hello.results.json"), []
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: faults.append(message.text))
    with reviewing(repo) as (process, url):
        page.goto(url)
        press(page, "t")
        press(page, "ArrowLeft")
        assert "Tie" in texts(page, "[aria-pressed=true]")[0]
        press(page, "x")
        assert texts(page, "#done") == ["0 of 7 labelled"]
        for _ in range(7):
            sides = texts(page, ".side")
            assert all("<script>alert(2)</script>" in side and "made.txt" in side for side in sides)
            assert not any(trace in page.content() for trace in ("hello", ">new<", ">none<"))
            assert sum("harbour" in side for side in sides) == 1  # what the skill dictates is work
            press(page, "a" if "terse" in sides[0] else "b")
        assert texts(page, "#done") == ["7 of 7 labelled"] and not faults
        press(page, "q")
        assert "agrees with 0 of 7 labels, which is 0% (95% interval: 0% to 41%)" in process.stdout.read()
        assert process.finish().returncode == 0
    jsonschema.validate(repo.report(LABELS, "."), json.loads((SCHEMAS / "labels.schema.json").read_bytes()))
    after = repo.report("hello.results.json")
    assert after | {"agreement": None} == before
    assert {(one["label"], one["judge"]) for one in after["agreement"]["differences"]} == {("loss", "win")}
    page.goto((repo.root / "tests/.reports/hello.html").as_uri())
    page.click("text=greet, trial 3")
    assert page.is_visible("#case-1-3")

    assert not json.loads(cli_in_process(repo, "list", "--json").stdout)[0]["changed"]
    again = json.loads(cli_in_process(repo, *RUN, env=keyed(judge)).stdout)["skills"][0]
    assert (again["agreement"], again["notices"]) == (after["agreement"], before["notices"])
    assert (again["spending"]["fresh"]["runs"], again["regression"], len(again["cases"])) == (0, "n/a", 1)

    repo.write(case_files(verifier=None, rubric="Is brief."))
    regraded = cli_in_process(repo, "regrade", "hello", "--sandbox", "worktree", env=keyed(judge))
    assert "It agrees more than before the regrade: 7 of 7 now, against 0" in regraded.stdout, regraded.stderr


def test_only_its_own_page_can_label_and_ctrl_c_keeps_what_was_said(repo):
    with reviewing(repo) as (process, url):
        origin = f"http://{urlsplit(url).netloc}"
        assert send(f"{origin}/1")[0] == send(f"{origin}/guess/1", "choice=a", Origin=origin)[0] == 403
        assert send(url, Host="other.invalid")[0] == send(url, "choice=a")[0] == 403
        assert send(url, "choice=a", Origin="http://127.0.0.1:1")[0] == 403
        assert send(url, "choice=c", Origin=origin)[0] == 400
        assert send(f"{url}0")[0] == 404
        assert not (repo.root / LABELS).exists()
        assert send(url, "choice=tie", Origin=origin)[0] == 303
        process.send_signal(signal.SIGINT)
        assert "the label prefers neither, and the judge prefers new" in process.stdout.read()
        assert process.finish().returncode == 0


def test_a_damaged_file_of_labels_is_never_overwritten_and_costs_no_run(repo, judge):
    repo.write({LABELS: "<<<<<<< ours"})
    done = cli_in_process(repo, "review", "hello")
    assert done.returncode == 2 and f"{LABELS}: not JSON" in done.stderr
    done = cli_in_process(repo, *RUN, env=keyed(judge))
    assert done.returncode == 0 and "The labels are left out of the report" in done.stderr
    assert (repo.root / LABELS).read_text() == "<<<<<<< ours"


def test_the_file_is_no_eval_even_where_evals_are_looked_for(tmp_path):
    labels = json.dumps({"format": 1, "labels": [{"case": "prompt", "runs": ["a", "b"], "better": None}]})
    evals = json.dumps({"skill_name": "evals", "evals": [{"id": 1, "prompt": "Hi", "expected_output": "Ho"}]})
    repo = Repo(tmp_path).write(
        skill_files("Greet.", "my-evals") | {"tests/skills/my-evals/evals.json": evals}
    )
    before = cli_in_process(repo.commit(), "list", "--json")
    repo.write({"tests/skills/my-evals/skilltrial-labels.json": labels})
    after = cli_in_process(repo, "list", "--json")
    assert (after.stdout, after.stderr) == (before.stdout, before.stderr)
    assert json.loads(after.stdout)[0]["cases"] == 1
    checked = cli_in_process(repo, "check", "--sandbox", "worktree")
    assert "skilltrial-labels" not in checked.stdout + checked.stderr
