"""How the replies of an author without tools become cases."""

import json
import random
import subprocess

import pytest

from skilltrial.authoring.cases import text_cases, text_prompts, unread_evals
from skilltrial.authoring.cases.assignment import Assignment, FaultyDraft
from skilltrial.authoring.cases.with_text import TextDrafter
from skilltrial.authoring.saving import save_new_files
from skilltrial.engine.author.jobs import AuthorResult
from skilltrial.sources.formats.case_md import sections
from skilltrial_core.records.bundle import Ending
from support.drafts import BODY, CASES, SKILL
from support.in_process import cli_in_process
from support.model_server import KEY, ModelServer
from support.repos import Repo
from support.sources import load, look
from support.trials import keyed


def reply_to(question):
    """Answer as a model would, with one prompt for each setting that a question names."""
    if "Write the assistant's reply" in question:
        return "Branch: `fix/PAY-7`"
    if "good reply" in question:
        return "1. The reply gives one short name.\n2. It follows the guide.\n"
    if "different requests" in question:
        wanted = "1. **Name it.**\n2. What do I call it?\n3. Merge that."
        return '1. "Merge this."' if "different job" in question else wanted
    if "or for something else" in question:
        return "The user asks for " + ("a merge of" if "Merge" in question else '"that job," which')
    if "one short request" in question:
        return 'User: "Please name it."'
    if "one new input" in question:
        setting = question.partition("job, about ")[2].partition(".")[0]
        return f"Input: Ticket PAY-7 of {setting}\nBranch: fix/PAY-7"
    setting = question.partition("works on ")[2].partition(".")[0]
    return f'User: "Ticket PAY-7 of {setting} needs a name."\nAssistant: fix/PAY-7'


class TextAuthor:
    name = "a-model"

    def __init__(self, reply=reply_to):
        self.reply, self.jobs = reply, []

    def run(self, jobs):
        self.jobs += jobs
        return [AuthorResult(ending=Ending.FINISHED, reply=self.reply(job.prompt)) for job in jobs], None


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path).write(SKILL)


def drafter(repo, author, wanted=4, **more):
    opened, (skill,) = look(repo)
    evals = unread_evals.collect(opened, skill, [], pytest.fail)
    return TextDrafter(
        author, Assignment(subject=skill, files=skill.load_files(opened), wanted=wanted, evals=evals, **more)
    )


def parsed(draft):
    return sections.parse(draft.files.get("case.md").data.decode(), "case.md")


def test_only_questions_for_the_body_show_the_body(repo):
    author = TextAuthor()
    drafts = drafter(repo, author).draft().to_check
    from_description = [draft.name for draft in drafts if draft.source == "description"]
    for job in author.jobs:
        if "description" in job.name or "queries" in job.name or job.name.split()[-1] in from_description:
            assert "kind of change" not in job.prompt
    assert sum(BODY.strip() in job.prompt for job in author.jobs) == 3 + 2 * 2
    assert [(draft.source, bool(draft.files.get("verifier/verify.sh"))) for draft in drafts] == [
        *[("description", False)] * 3,
        *[("body", True)] * 2,
        ("body", False),
    ]
    assert parsed(drafts[0]).rubric == ("The reply gives one short name.",)
    assert drafts[3].name == "ticket-pay-bank"
    assert parsed(drafts[3]).turns == ("Please name it.\n\nTicket PAY-7 of a bank's systems",)
    assert [parsed(each).settings.overdoing for each in drafts[3:]] == [False, False, True]


def test_without_a_judge_every_draft_has_a_verifier_or_is_faulty(repo):
    def reply(question):
        is_open_ended = "assistant's reply" in question and "video game" in question
        return "It depends on the team." if is_open_ended else reply_to(question)

    repo.write({"skills/branch-name/evals/list.csv": "input,expected\nName it.,short\n"})
    writing = drafter(repo, TextAuthor(reply), has_judge=False)
    drafts = writing.draft()
    assert [(each.source, parsed(each).rubric) for each in drafts.to_check] == [("body", ())] * 5
    assert all(each.files.get("verifier/verify.sh") for each in drafts.to_check)
    assert [(each.draft.source, "no judge" in each.reason) for each in drafts.faulty] == [
        ("converted", True),
        ("body", True),
    ]
    assert "--judge-model" in writing.notice()


def test_a_trigger_query_is_kept_only_if_the_model_confirms_its_label(repo):
    writing = drafter(repo, TextAuthor(), wanted=1)
    writing.draft()
    labels = {each.query: each.should_trigger for each in writing.triggers}
    assert labels == {"Name it.": True, "What do I call it?": True, "Merge this.": False}


def test_the_cases_of_a_long_skill_are_spread_over_its_sections(repo):
    repo.write({path: text + "More words. " * 200 for path, text in SKILL.items()})
    drafts = drafter(repo, TextAuthor()).draft().to_check
    assert [parsed(each).settings.sections for each in drafts[3:]] == [("Format",), ("Tickets",), ()]


def test_an_answer_copied_from_the_skills_examples_makes_a_draft_faulty_until_it_is_rewritten(repo):
    def reply(question):
        if "was rejected" in question:
            return "Input: PROJ-12"
        return "feat/PROJ-12" if "assistant's reply" in question else reply_to(question)

    writing = drafter(repo, TextAuthor(reply), wanted=1)
    (faulty,) = writing.draft().faulty
    assert "needs PROJ-12" in faulty.reason
    (repaired,) = writing.repair([faulty]).to_check
    assert any(faulty.reason in job.prompt for job in writing.author.jobs)
    assert repaired.files.get("verifier/expected.txt").data == b"feat/PROJ-12\n"


@pytest.mark.parametrize(
    ("answer", "invented"),
    [("feat/SPORTS-45", []), ("feat/sports-45", []), ("feat/Sports-45", ["Sports-45"])],
)
def test_an_answer_may_change_the_case_of_an_identifier_but_not_misspell_it(answer, invented):
    assert text_cases.invented_identifiers(answer, "Ticket: SPORTS-45, add a page") == invented


def test_a_converted_eval_keeps_its_prompt_and_is_never_rewritten(repo):
    evals = 'input,expected\n"Name it,\n  twice.",short\n'
    repo.write(
        {"skills/branch-name/evals/list.csv": evals, "skills/branch-name/evals/a/input.txt": "Read data.bin."}
    )
    repo.write({"skills/branch-name/evals/a/data.bin": "x"})
    writing = drafter(repo, TextAuthor(), wanted=1)
    drafts = writing.draft()
    assert parsed(drafts.to_check[0]).turns == ("Name it,\n  twice.",)
    assert [(each.draft.name, "author that has tools" in each.reason) for each in drafts.faulty] == [
        ("a", True)
    ]
    returned = FaultyDraft(drafts.to_check[0], "No.")
    assert writing.repair([returned]).faulty == (returned,)


def test_any_reply_gives_a_faulty_draft_or_a_case_with_only_a_prompt_and_our_own_scripts(repo):
    pieces = [
        "a b c",
        "é",
        "/",
        "..",
        "\n",
        "\n## Hard assertion\n",
        "\n```sh\n",
        "\n1. ",
        "<!--",
        '"',
        "$(x)",
        "7",
    ]
    generator = random.Random(5)
    author = TextAuthor(lambda question: "".join(generator.choices(pieces, k=generator.randint(0, 7))))
    drafts = drafter(repo, author, wanted=100).draft()
    assert drafts.to_check and drafts.faulty
    scripts = text_cases.case_files("p", answer="a").where(lambda entry: entry.path.endswith(".sh"))
    for draft in drafts.to_check:
        assert "/" not in draft.name and not draft.name.startswith((".", "_"))
        assert parsed(draft).hard_assertion is None
        for entry in draft.files.entries:
            assert entry.path in ("case.md", "verifier/expected.txt") or entry in scripts.entries


@pytest.mark.parametrize(
    ("replies", "answer"),
    [
        (["Branch: bug/A-1", "```\nbug/A-1\n```"], "bug/A-1"),
        (["**Reply:** Branch: `bug/A-1`.", '"bug/A-1"'], "bug/A-1"),
        (["bug/A-1", "bug/A-2"], None),
        (["yes", "yes"], None),
        (["Here it is.\nbug/A-1"] * 2, None),
        (["The name of it is bug/A-1"] * 2, None),
        (["", ""], None),
    ],
)
def test_only_a_short_answer_that_the_model_repeats_is_required_exactly(replies, answer):
    assert text_cases.exact_answer(replies) == answer


@pytest.mark.parametrize(
    ("expected", "answer", "passes"),
    [
        ("bug/A-1", "bug/A-1", True),
        ("bug/A-1", "Use\n`bug/A-1`.", True),
        ("bug/A-1", "Branch: bug/A-1.\n", True),
        ("bug/A-1", "bug/A-1-refunds", False),
        ("bug/A-1", "bug/A-12", False),
        ("bug/A-1", "debug/A-1", False),
        ("1.2", "1.2.3", False),
        ("1.2", "1x2", False),
        ("$(touch x).*", "anything", False),
        ("$(touch x).*", "$(touch x).*", True),
    ],
)
def test_the_verifier_looks_for_the_whole_answer_and_runs_none_of_it(tmp_path, expected, answer, passes):
    save_new_files(text_cases.case_files("p", answer=expected), tmp_path)
    (tmp_path / "answer").write_text(answer)
    variables = {"VERIFIER": "verifier", "ANSWER": "answer", "PATH": "/usr/bin:/bin"}
    done = subprocess.run(["verifier/verify.sh"], cwd=tmp_path, env=variables, capture_output=True)
    assert (done.returncode == 0, (tmp_path / "x").exists()) == (passes, False)


@pytest.mark.parametrize(
    ("reply", "ending", "message"),
    [
        ('User: "Name "it" now."\n\nAssistant: cut o', Ending.OUT_OF_TOKENS, 'Name "it" now.'),
        ('User: "Name it.\nTicket 7\n**Assistant:** a', Ending.OUT_OF_TOKENS, "Name it.\nTicket 7"),
        ('User: "Name it.', Ending.FINISHED, "Name it."),
        ('User: "Name the bra', Ending.OUT_OF_TOKENS, None),
        ("", Ending.ERROR, None),
    ],
)
def test_a_message_that_was_cut_off_is_not_used(reply, ending, message):
    assert text_prompts.read_request(AuthorResult(ending=ending, reply=reply)) == message


def test_init_stops_at_the_budget_and_then_goes_on_without_asking_again(repo):
    options = ["--author-agent", "text", "--agent-command", "echo no", "--sandbox", "worktree", "--json"]
    arguments = ["init", "branch-name", "--cases", 1, *options]
    with ModelServer(lambda request: reply_to(request.body["messages"][0]["content"]), key=KEY) as server:
        stopped = repo.cli(*arguments, "--budget", 0.001, env=keyed(server))
        assert (stopped.returncode, load(repo, "branch-name")) == (3, []), stopped.stderr
        first_question = server.requests[0].text
        done = cli_in_process(repo, *arguments, env=keyed(server))
    assert done.returncode == 0, done.stderr
    assert [request.text for request in server.requests].count(first_question) == 1
    report = json.loads(done.stdout)
    (skill,) = report["skills"]
    assert ([case["graded_by"] for case in skill["kept"]], skill["triggers"]) == ([["verifier"]], 3)
    assert report["cost_usd"] > 0 and skill["next_run"]["cost_usd_high"] > 0
    assert (
        f"written_by: {report['model']}"
        in (repo.root / CASES / skill["kept"][0]["name"] / "case.md").read_text()
    )
