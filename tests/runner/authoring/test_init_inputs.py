"""An author's trigger set, the unread evals that it converts, and the commit that its cases are pinned to."""

import json

import pytest

from skilltrial.app.drafting import own_code
from skilltrial.authoring.cases import trigger_set, unread_evals
from skilltrial.authoring.cases.unread_evals import UnreadEvals
from skilltrial.errors import UserError
from skilltrial.sources import cases
from skilltrial.sources.formats.protocol import TriggerQuery
from skilltrial.tree import Tree
from support.drafts import SKILL, draft
from support.repos import Repo
from support.sources import look


@pytest.mark.parametrize(
    "source", ["{", "{}", "[1]", '[{"query": "a"}]', '[{"query": "a", "should_trigger": "no"}]']
)
def test_a_trigger_set_with_a_mistake_is_refused(source):
    with pytest.raises(UserError, match=r"triggers\.json"):
        trigger_set.parse(source.encode())


def test_queries_that_are_known_contradict_each_other_or_invoke_a_skill_are_left_out():
    labels = [
        ("New.", True),
        ("new", True),
        ("OLD!", False),
        ("both", True),
        ("Both", False),
        ("/tidy it", True),
    ]
    queries = [TriggerQuery(*each) for each in (*labels, ("/etc/hosts is wrong", False))]
    assert [each.query for each in trigger_set.select_new(queries, ["old"])] == [
        "New.",
        "/etc/hosts is wrong",
    ]


def test_near_misses_come_from_the_most_similar_skills_and_not_from_a_copy(tmp_path):
    descriptions = {
        "a": "Merge PDF files.",
        "b": "Bake bread.",
        "c": "Split PDF files.",
        "d": "Merge PDF files.",
    }
    files = {f"{name}/SKILL.md": f"---\ndescription: {text}\n---\nB" for name, text in descriptions.items()}
    _, found = look(Repo(tmp_path).write(files))
    assert [skill.name for skill in trigger_set.similar_skills(found[0], found)] == ["c", "b"]


EVALS = {
    "a.json": '[{"ask": "Fix the \\"caf\\u00e9\\" bug.\\nThen test.", "want": "x"}]',
    "b.yaml": "prompts: ['Translate {{text}} now.']\ntests:\n- vars: {text: good day}\n",
    "run.yaml": "arguments: Look at {url}.\nurl: example.test/7\n",
    "c.csv": '\ufeffq,a\r\n"Add one, then two.",3\r\n',
    "d.md": '# Evals\n\n1. **Prompt:** "Sort my\n   imports."\n\n| Count the lines. | 3 |\n',
    "e/task.md": "---\nid: 1\n---\nWrite a poem.\n\nKeep it short.\n",
}


@pytest.mark.parametrize(
    ("prompt", "is_there"),
    [
        ('Fix the "café" bug. Then test.', True),
        ('Fix the "café" bug.', False),
        ('fix the "café" bug. Then test.', False),
        ("Translate good day now.", True),
        ("Translate anything now.", False),
        ("Look at example.test/7.", True),
        ("Add one, then two.", True),
        ("Sort my imports.", True),
        ("Sort my", False),
        ("my imports.", False),
        ("Count the lines.", True),
        ("Count the lines. Please.", False),
        ("Write a poem.\nKeep it short.", True),
        ("Write a poem.", False),
    ],
)
def test_a_converted_prompt_must_be_whole_and_word_for_word(prompt, is_there):
    assert UnreadEvals((".",), Tree.of(EVALS)).has_prompt(prompt) is is_there


def test_refused_evals_are_collected_with_their_inputs_but_no_secret_or_ignored_file(tmp_path):
    listed = {"evals": [{"prompt": "Go.", "expectations": ["Goes."]}, {"prompt": "Run.", "odd_key": 1}]}
    files = {"evals.json": json.dumps(listed), "files/a.txt": "a", ".env": "KEY=1", "mine.txt": "private"}
    repo = Repo(tmp_path).write(SKILL | {".gitignore": "mine.txt\n"})
    opened, found = look(
        repo.write({f"skills/branch-name/evals/{name}": text for name, text in files.items()})
    )
    evals = unread_evals.collect(opened, found[0], cases.read(opened, found[0], found).refused, pytest.fail)
    assert [path.rpartition("evals/")[2] for path in evals.files.by_path] == ["evals.json", "files/a.txt"]
    assert [each.prompt for each in evals.without_case(["Go."])] == ["Run."]


def test_a_judges_prompt_and_another_skills_evals_are_not_converted(tmp_path):
    evals = "judges: [{prompt: Rate it.}]\nruns: [{vars: {prompt: %s}, assert: [a]}]\n"
    files = {"evals/branch-name.yaml": evals % "Mine.", "evals/other.yaml": evals % "Theirs."}
    opened, found = look(Repo(tmp_path).write(SKILL | files | {"skills/other/SKILL.md": "B"}))
    collected = unread_evals.collect(opened, found[0], [], pytest.fail)
    assert [each.prompt for each in collected.found] == ["Mine."] and not collected.has_prompt("Theirs.")


@pytest.mark.parametrize(
    ("head", "pinned"),
    [
        ("timeout: 5\nrepository: true # yes", "timeout: 5\nrepository: COMMIT # yes"),
        ("{Repository: other-branch}", "{Repository: COMMIT}"),
        ("repository: false", "repository: false"),
        ("repository: [", "repository: ["),
    ],
)
def test_a_case_on_the_repository_is_pinned_to_the_base_commit(tmp_path, head, pinned):
    repo = Repo(tmp_path).write(SKILL).commit()
    commit = json.dumps(repo.git("rev-parse", "HEAD").strip())
    expected = draft("a", "Go.", head=pinned.replace("COMMIT", commit))
    assert own_code.with_pinned_commit(draft("a", "Go.", head=head), look(repo)[0]) == expected
