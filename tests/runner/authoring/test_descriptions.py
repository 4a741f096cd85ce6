"""Editing a skill's description, and choosing the queries that measure it."""

import json
import random

import pytest
import yaml

from skilltrial.app.improvement.description import DescriptionTarget
from skilltrial.app.improvement.queries import plan_queries
from skilltrial.app.planning.triggers import TriggerPlanner
from skilltrial.authoring import description_prompts, descriptions
from skilltrial.case import SubjectFiles
from skilltrial.checks.edits import DraftRejected
from skilltrial.settings import Settings
from skilltrial.sources import subjects
from skilltrial.sources.repository import Repository
from skilltrial.tree import Tree
from support.repos import Repo, skill_md


def skill(text):
    return SubjectFiles("herons", Tree.of({"SKILL.md": text.encode()}), "SKILL.md")


@pytest.mark.parametrize(
    "old",
    [
        "description: Old.\n",
        "description: Use when: it is not quoted\n",
        '"description" : "Old\n  and long."\n',
        "description: >-\n  Old.\n\n  # Still old.\n",
        "description:\n",
    ],
)
@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_only_the_lines_of_the_description_change(old, start, newline):
    def file(field):
        text = f"---\nname: herons\n{field}\n# A note.\nmetadata:\n  description: Mine.\n---\ndescription: x"
        return skill(start + text.replace("\n", newline))

    assert descriptions.replace(file(old), "For birds.") == file("description: For birds.\n")


def test_a_missing_description_is_added():
    edited = descriptions.replace(skill("---\nname: herons\n---\nBody."), "For birds.")
    assert edited == skill("---\nname: herons\ndescription: For birds.\n---\nBody.")


@pytest.mark.parametrize(
    "text",
    ["Body.", "---\nname: a\n", "---\n{description: a}\n---\n", "---\ndescription: &a b\nc: *a\n---\n"],
)
def test_front_matter_that_cannot_be_edited_safely_is_left_alone(text):
    assert descriptions.replace(skill(text), "For birds.") is None


def test_any_description_is_read_back_as_the_same_text_and_adds_no_field():
    rng = random.Random(1)
    words = ["a", "no", "é", "1", ":", "#", "---", "'", '"', "\\", "[", "&", "!", "hooks:", "true", "😀", "-"]
    for _ in range(300):
        description = " ".join(rng.choices(words, k=rng.randint(1, 4)))
        edited = descriptions.replace(skill("---\ndescription: Old.\n---\n"), description)
        _, head, _ = edited.main_entry.data.decode().split("---")
        assert yaml.safe_load(head) == {"description": description}


@pytest.mark.parametrize(
    ("reply", "reason", "description"),
    [
        ("Problem: Vague.\nDescription: For birds.\nAnd herons.\n\nBye.", "Vague.", "For birds. And herons."),
        ('**Problem:** Vague.\n\n**New description:**\n"For birds."', "Vague.", "For birds."),
        ("Problem: Vague. Description: For birds.\nProblem: More.", "Vague.", "For birds."),
        ("Problem: The old description: it is vague.", "The old description: it is vague.", ""),
        ("```\nDescription: For birds.\n```", "", "For birds."),
    ],
)
def test_the_reply_of_an_author_without_tools_gives_a_reason_and_a_description(reply, reason, description):
    assert description_prompts.parse_reply(reply) == (reason, description)


def trigger_file(name, wanted, unwanted=()):
    queries = [{"query": text, "should_trigger": text in wanted} for text in (*wanted, *unwanted)]
    return {f"skills/{name}/evals/triggers.json": json.dumps(queries)}


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    files = {f"skills/{name}/SKILL.md": skill_md(name, "Count.") for name in ("herons", "many", "trout")}
    files |= trigger_file("herons", ["Count herons.", "Count all."], ["Count trout."])
    files |= trigger_file(
        "many", ["Count all.", *(f"Request {number}." for number in range(60))], ["Not mine."]
    )
    files |= trigger_file("trout", ["Count trout."])
    files |= {
        f"tests/skills/{name}/a/case.md": f"## Prompt\nA case of {name}.\n## Rubric\n- Good.\n"
        for name in ("herons", "trout")
    }
    repo = Repository(Repo(tmp_path_factory.mktemp("queries")).write(files).commit().root)
    found = subjects.discover(repo)
    planner = TriggerPlanner(repo, found[0], found, Settings(agent="builtin"), collection=True)
    return DescriptionTarget(plan_queries(planner, planner.load_queries(20)), {})


def test_the_trigger_set_is_split_and_the_prompts_of_cases_and_other_skills_are_protected(target):
    by_text = {query.text: query for query in target.plan.queries.values()}
    split = [target.plan.queries[name].text for name in target.experiment.selection.planned_cases]
    assert split == ["Count herons.", "Count trout."]
    assert by_text["Count herons."].name not in target.protected
    assert by_text["A case of herons."].should_load
    assert "one of its cases" in target.protected[by_text["A case of herons."].name]
    for text in ("Count trout.", "A case of trout."):
        assert target.protected[by_text[text].name] == "It takes a query from the skill `trout`."
    assert {"Not mine.", "Count all."}.isdisjoint(by_text)


def test_the_queries_that_are_not_checked_are_reported(target):
    disputed, limited = target.plan.warnings
    assert disputed.startswith("The query `Count all.` should load both this skill and another")
    assert limited.startswith("A draft is checked on 41 of the other skills' 62 queries")


@pytest.mark.parametrize(
    ("value", "message"), [("", "is missing"), ("[a, b]", "is not a text"), ("a" * 1025, "more than 1,024")]
)
def test_a_draft_without_a_usable_description_is_rejected(target, value, message):
    with pytest.raises(DraftRejected, match=message):
        target.restrict(skill(f"---\ndescription: {value}\n---\n"))
