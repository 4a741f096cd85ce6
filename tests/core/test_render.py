import json
import re
from xml.etree import ElementTree

from attrs import evolve

from skilltrial_core import render
from skilltrial_core.analysis import leaderboard
from skilltrial_core.analysis.analyse import analyse
from skilltrial_core.records import codec
from skilltrial_core.records.bundle import Change, ChangeKind, CheckResult, Grade, RunSetup, Step, StepKind
from support.bundles import bundle, judged_case, trial, verified_case
from support.pages import Page, report, with_work
from support.repos import Repo


def cost_rows(one):
    table = re.search(r'<table class="cost">.*?</table>', render.report(one, analyse(one)), re.S)[0]
    return re.findall(r'<th scope="row">(\w+)</th>.*?(\$[\d.]+)', table, re.S)


def test_a_three_arm_run_from_bundle_to_page():
    one = bundle(
        judged_case("judged", "WWWWT", "TLTLW", assertion="YYYYY"),
        verified_case("verified", new="PPPPP", previous="PPPPF", none="FFFFP", prompt="Fix it."),
        diff="--- a/SKILL.md\n+++ b/SKILL.md\n-old advice\n+new advice\n",
    )
    data = codec.to_data(analyse(one))
    assert (data["efficacy"], data["regression"], data["base"]) == ("pass", "fail", "b" * 40)
    assert [
        (arm["success_rate"], arm["cost_usd"], arm["tokens"]["total"]) for arm in data["arms"].values()
    ] == [
        (1, 0.3, 12000),
        (0.9, 0.2, 8000),
        (0.6, 0.1, 4000),
    ]
    assert [
        (case["hard_assertion"], *[(case[r]["verdict"], case[r]["net_margin"]) for r in data["badges"]])
        for case in data["cases"]
    ] == [(True, ("pass", 4), ("fail", -1)), (None, ("pass", 4), ("pass", 1))]
    assert cost_rows(one) == [("new", "$0.3000"), ("previous", "$0.2000"), ("none", "$0.1000")]
    page = report(one)
    assert "1 of 2 cases passes, so the Regression badge is red." in page.shown
    assert re.search(r"with none, new has\s+3\.00.*with previous, new has\s+1\.50", page.shown, re.S)
    assert "+new advice" in page.shown
    assert re.findall(r"answer (\d of [a-z]+)", page.shown) == [
        f"{number} of {arm}" for number in (2, 4) for arm in ("new", "previous")
    ]
    for folded in ("reason for regression pair 4", "a defect was missed", "Fix it."):
        assert folded in page.text
        assert folded not in page.shown
    assert page.text.count("answer 2 of new") == 2  # once per case
    assert {link[1:] for link in page.values("href") if link != "data:,"} <= set(page.values("id"))


def test_a_two_arm_run_from_bundle_to_page():
    one = bundle(judged_case())
    data = codec.to_data(analyse(one))
    assert (data["regression"], data["base"], data["cases"][0]["regression"]) == ("n/a", None, None)
    assert cost_rows(one) == [("new", "$0.1500"), ("none", "$0.0500")]
    assert "answer 1 of new" not in report(one).shown


def test_a_case_that_fails_or_stays_open_without_a_loss_shows_why():
    assert "answer 3 of new" in report(bundle(judged_case(assertion="YYNYY"))).shown
    assert "answer 2 of new" in report(bundle(judged_case(efficacy="WTTTT"))).shown
    assert "the model was overloaded" in report(bundle(verified_case(new="PPEEE"))).shown


def test_earlier_grades_stay_on_the_page():
    regraded = evolve(trial("new", 1, "P"), earlier_grades=(Grade(CheckResult(False, "the old verifier")),))
    assert "the old verifier" in report(bundle(verified_case(trials=(regraded,)))).text


def test_huge_evidence_is_cut_and_the_cut_is_marked():
    steps = (Step(StepKind.LOG, "x" * 8000),) * 16
    case = verified_case(new="P" * 200, none="P" * 200)
    html = render.report(bundle(with_work(case, transcript=steps)), analyse(bundle(case)))
    assert len(html) < 10_000_000
    assert "left out of this page" in html


HOSTILE = (
    '"></pre></script><script>x</script> @someone [a](http://x.test) ` | #1\n# b \x00\x1b\ud800\u202e]]>'
)


def hostile():
    run = {
        "answer": HOSTILE,
        "error": HOSTILE,
        "transcript": (Step(StepKind.TOOL_CALL, HOSTILE, HOSTILE),),
        "changes": (Change(HOSTILE, ChangeKind.ADDED, f"+{HOSTILE}"),),
    }
    trials = (evolve(trial("new", 1, **run), grade=Grade(CheckResult(False, HOSTILE))), trial("none", 1, "P"))
    texts = dict.fromkeys(("rubric", "grants", "notes"), (HOSTILE,))
    case = verified_case(HOSTILE, trials=trials, prompt=HOSTILE, **texts)
    setup = RunSetup(HOSTILE, model=HOSTILE, image=HOSTILE, local_model=True)
    one = bundle(case, skill=HOSTILE, setup=setup, diff=HOSTILE, stopped=HOSTILE, notes=(HOSTILE,))
    return one, [analyse(one)], [leaderboard.UnrunSkill(HOSTILE, HOSTILE, HOSTILE, HOSTILE)]


def test_text_stays_text_in_pages():
    one, results, unrun = hostile()
    for html in (render.report(one, results[0]), render.leaderboard(leaderboard.build(results, unrun))):
        page = Page(html.encode().decode())
        assert "<script>x</script>" in page.text
        assert "<script" not in html
        assert not set("\x00\x1b\u202e") & set(html)
        assert any("default-src 'none'" in content for content in page.values("content"))
        assert all(re.fullmatch(r"data:,|#[\w-]+|[\w%.]+", link) for link in page.values("href"))


def test_text_stays_text_in_markdown_and_junit():
    _, results, unrun = hostile()
    markdown = render.markdown(results, unrun).encode().decode()
    assert not re.search(r"[@<\[`]|://|#1|^# ", re.sub(r"`[^`\n]+`", "", markdown), re.M)
    assert [line.count("|") for line in markdown.splitlines() if "|" in line] == [4] * 7
    root = ElementTree.fromstring(render.junit(results, unrun).encode())
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["3", "1", "2"]
    assert "<script>x</script>" in root.find(".//testcase").get("name")


def test_a_comment_fits_its_limit_and_keeps_the_worst_news():
    clean, red = (
        analyse(bundle(judged_case())),
        analyse(bundle(judged_case("a", "WWWWW", "LLLLL"), skill="z")),
    )
    markdown = render.markdown([clean] * 1000 + [red])
    assert len(markdown.encode()) <= 60_000
    assert "### `skills/z`" in markdown
    assert "The table leaves out" in markdown


def test_the_leaderboard_puts_what_needs_attention_first():
    skills = {
        "a clean #1": ("WWWWW", None),
        "B-clean": ("WWWWW", "TTTTT"),
        "fragile": ("WWWWW", "TTTTL"),
        "open": ("WWETT", None),
        "useless": ("TTTTT", "TTTTL"),
        "worse": ("WWWTT", "LLTTT"),
    }
    results = [analyse(bundle(judged_case("c", *pairs), skill=name)) for name, pairs in skills.items()]
    board = leaderboard.build(results, [leaderboard.UnrunSkill("unrun", "unrun", "unrun", "a bad case.md")])
    order = ["worse", "useless", "open", "unrun", "fragile", "a clean #1", "B-clean"]
    assert [row.skill for row in board.rows] == order
    assert results[-1].badges["efficacy"].chip.fragile
    assert [cell.chip for row in board.rows[:2] for cell in (row.efficacy, row.regression)] == [None] * 4
    page = Page(render.leaderboard(board))
    assert page.values("href")[-3:] == ["fragile.html", "a%20clean%20%231.html", "B-clean.html"]
    assert page.values("class").count("pill na") == 2
    assert page.values("class").count("chip fragile") == 1
    assert "a bad case.md" in page.shown


def test_the_command_renders_both_pages_and_refuses_bad_input_in_one_line(tmp_path):
    def run(line):
        return Repo(tmp_path, init=False).cli("render", *line.split())

    stored = codec.dumps(bundle(judged_case(efficacy="LLLLL")))
    (tmp_path / "b.json").write_text(stored)
    assert run("b.json --json r.json --html out/r.html").returncode == 0
    assert "answer 1 of new" in (tmp_path / "out/r.html").read_text(encoding="utf-8")
    board = json.loads(run("--leaderboard r.json --json - --html index.html").stdout)
    assert board["rows"][0]["standing"] == "efficacy failed"
    for line in ("r.json", "--leaderboard b.json", "absent.json", "b.json --json b.json"):
        done = run(line)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert (tmp_path / "b.json").read_text() == stored
