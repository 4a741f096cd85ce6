"""`improve --target description`, as a user runs it, with the built-in agent on a scripted model."""

import json
import re

import jsonschema
import pytest

import skilltrial
from skilltrial_core import schemas
from skilltrial_core.records.improvement import ImproveResult
from support.agents import shell
from support.in_process import cli_in_process
from support.model_server import ModelServer
from support.pages import Page
from support.repos import REUSING, Repo
from support.trials import keyed

WANTED = [f"Count the {bird} on the pond, they are birds." for bird in ("egrets", "cranes", "storks", "ibis")]
UNWANTED = ["Write a poem about the weather."]
OF_TROUT = "How many fish swim in this lake?"
BODY = "Always count twice.\n"
SMALL = ("--agent", "builtin", "--sandbox", REUSING, "--trials", 1, "--rounds", 1)


def skill_files(name, description, wanted=(), unwanted=(), fields=""):
    queries = [{"query": text, "should_trigger": text in wanted} for text in (*wanted, *unwanted)]
    main = f"---\nname: {name}\ndescription: {description}\n{fields}---\n{name}: {BODY}"
    files = {"SKILL.md": main} | ({"evals/triggers.json": json.dumps(queries)} if queries else {})
    return {f"skills/{name}/{path}": text for path, text in files.items()}


def pond(root):
    repo = Repo(root).write(skill_files("herons", "Counts things.", WANTED, UNWANTED))
    return repo.write(skill_files("trout", "Counts what swims.", [OF_TROUT])).commit()


def agent(request):
    """Load `herons` if its description has the word that the query is about."""
    if request.turn:
        return "Done."
    line = re.search(r"herons\W.*", request.text)[0]
    topics = {"birds": WANTED, "fish": [OF_TROUT], "poem": UNWANTED}
    if any(word in line and query in request.text for word, texts in topics.items() for query in texts):
        return shell("builtin", "cat ../skills/herons/SKILL.md")
    return "I need no skill."


def improve(repo, server, *options):
    done = cli_in_process(
        repo, "improve", "herons", "--target", "description", *SMALL, *options, env=keyed(server)
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def server():
    with ModelServer(agent) as server:
        yield server


@pytest.fixture(scope="module")
def search(tmp_path_factory, server):
    """One search with a draft of each kind. The author saves what it was given in the folder `seen`."""
    folder = tmp_path_factory.mktemp("description")
    repo, seen = pond(folder / "repo"), folder / "seen"
    repo.write(skill_files("otters", "Watches otters.")).commit()
    author = f"""
        copy=$(mkdir -p {seen} && mktemp -d {seen}/$DRAFT.XXXX)
        cat > $copy/stdin; cp -r . $copy/workspace; cp -rL "$EVIDENCE/." $copy/evidence; chmod -R u+w $copy
        describe() {{ sed -i "s/^description:.*/description: $1/" SKILL.md; }}
        case $DRAFT in
        1) describe "For birds and fish." ;;
        2) describe "Use when: the user asks about birds."; echo More. >> SKILL.md; echo x > notes.txt ;;
        3) echo "For birds." >> SKILL.md ;;
        esac"""
    done = improve(repo, server, "--author-command", author, "--apply")
    return repo, seen, done, repo.report("herons.improve.json")


def texts(result, names):
    return [query["text"] for query in result["queries"] if query["name"] in names]


def test_a_draft_that_takes_another_skills_query_loses_to_a_longer_one_that_does_not(search):
    *_, result = search
    jsonschema.validate(result, schemas.schema(ImproveResult))
    assert [(draft["fate"], draft["detail"]) for draft in result["drafts"]] == [
        ("rejected", "It takes a query from the skill `trout`."),
        ("final", None),
        ("rejected", "It changes nothing that `--target description` edits."),
    ]
    assert (result["finding"], result["target"], result["losses"]) == ("better", "description", 0)
    assert texts(result, result["training"] + result["held_out"]) == WANTED + UNWANTED
    assert result["inquiry"]["notices"][1:] == [
        "It cannot be checked whether a draft takes queries from otters. A skill needs a trigger set or "
        "cases for that."
    ]


def test_the_patch_changes_only_the_description(search):
    repo, *_ = search
    assert repo.git("status", "--porcelain") == " M skills/herons/SKILL.md\n"
    expected = skill_files("herons", '"Use when: the user asks about birds."')["skills/herons/SKILL.md"]
    assert (repo.root / "skills/herons/SKILL.md").read_text() == expected


def test_the_author_sees_the_training_queries_and_the_other_descriptions_but_no_other_query(search):
    _, seen, _, result = search
    everything = "".join(path.read_text() for path in seen.rglob("*") if path.is_file())
    for text in texts(result, result["training"]):
        assert (
            f"{text}\n\n## Expected result\nThe agent should {'not ' * (text in UNWANTED)}load" in everything
        )
    assert "This trial failed.\n\nThe agent loaded no skill." in everything
    assert "- trout: Counts what swims." in everything
    assert [text for text in [*texts(result, result["held_out"]), OF_TROUT] if text in everything] == []


def test_the_terminal_and_the_page_show_each_query_by_its_text(search):
    repo, _, done, result = search
    page = Page((repo.root / "tests/.reports/herons.improve.html").read_text()).shown
    for shown in (" ".join(done.stdout.split()), " ".join(page.split())):
        assert all(text in shown for text in texts(result, result["held_out"]))
        assert "is about 5 tokens longer" in shown
        assert "gate on all 6 queries, including 1 of other skills" in shown
        assert "query-" not in shown


def test_triggers_reuses_the_first_look_and_no_trial_of_the_chosen_draft(search, server):
    repo, *_, result = search
    earlier = len(server.requests)
    options = "--agent", "builtin", "--sandbox", REUSING, "--collection", "--runs", 1, "--json"
    arms = json.loads(cli_in_process(repo, "triggers", "herons", *options, env=keyed(server)).stdout)["arms"]
    assert [arm["verdict"] for arm in arms.values()] == ["pass", "fail"]
    first_calls = [request.text for request in server.requests[earlier:] if not request.turn]
    assert not any("Counts things." in text for text in first_calls)
    assert all(any(query in text for text in first_calls) for query in texts(result, result["training"]))


def test_an_author_without_tools_gets_a_copied_query_back_and_its_second_reply_is_tested(tmp_path):
    prompts = []

    def respond(request):
        if "It copies a request" in request.text:
            return "Problem: It names no animal.\nDescription: Use for birds.\n\nI hope this helps!"
        if "Write a better description" in request.text:
            prompts.append(request.text)
            copied = next(text for text in WANTED if text in request.text)
            return f"Problem: It is vague.\nDescription: {copied}"
        return agent(request)

    repo = pond(tmp_path)
    with ModelServer(respond) as server:
        result = json.loads(improve(repo, server, "--author-agent", "text", "--drafts", 1, "--json").stdout)
    assert (result["finding"], result["drafts"][0]["copies"]) == ("better", [])
    assert "-description: Counts things.\n+description: Use for birds.\n" in result["diff"]
    assert "trout: Counts what swims." in prompts[0]
    assert [text for text in [*texts(result, result["held_out"]), OF_TROUT] if text in prompts[0]] == []
    assert repo.git("status", "--porcelain") == ""


def herons(wanted=WANTED, unwanted=UNWANTED, fields=""):
    return skill_files("herons", "Counts things.", wanted, unwanted, fields)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (herons(), {"agent": None, "agent_command": "cat"}, "the command agent does not choose which skills"),
        (herons(), {"model": "local"}, "this local model cannot call tools"),
        (herons([], []), {}, "has no trigger set"),
        (herons(unwanted=[]), {}, "a description that is always chosen would look best"),
        (herons(wanted=[]), {}, "a description that is never chosen would look best"),
        (herons() | skill_files("twin", "Other.", WANTED), {}, "should load both this skill and another"),
        (herons(fields="disable-model-invocation: true\n"), {}, "not to load this skill by itself"),
        (herons() | {"skills/herons/SKILL.md": BODY}, {}, "the description cannot be replaced"),
        (
            herons() | skill_files("trout", "Fish.") | {"skills/trout/evals/triggers.json": "[{"},
            {},
            "The queries of the skill trout cannot be read: skills/trout/evals/triggers.json",
        ),
        ({"AGENTS.md": BODY}, {}, "AGENTS.md has no triggers"),
    ],
)
def test_what_cannot_be_measured_is_refused_before_any_model_call(
    files, options, message, tmp_path, monkeypatch
):
    repo = Repo(tmp_path).write(files).commit()
    subject = "AGENTS.md" if "AGENTS.md" in files else "herons"
    options = {"agent": "builtin", "sandbox": "worktree", "author_command": "false"} | options
    with ModelServer(agent) as server:
        for name, value in keyed(server).items():
            monkeypatch.setenv(name, value)
        with pytest.raises(ValueError, match=message):
            skilltrial.improve(subject, repo=repo.root, target="description", **options)
    assert server.requests == []
