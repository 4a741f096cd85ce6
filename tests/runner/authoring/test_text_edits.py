"""How the reply of an author without tools edits the text of a subject."""

import pytest

from skilltrial.app.improvement.body import BodyTarget
from skilltrial.authoring import text_edits
from skilltrial.case import SubjectFiles
from skilltrial.tree import Tree

BODY = "\n# Names\n\n- Always add the title.\n- Use lower case. Never use a slash.\n"
LONG_BODY = BODY + "More text.\n" * 100


@pytest.mark.parametrize(
    ("reply", "reason", "added"),
    [
        ("Problem: Too long.\nRule: Be brief.  \n\nExample", "Too long.", "\nRule: Be brief.\n\nExample\n"),
        ("**Problem:** Too long. **Rule:** Be brief.", "Too long.", "\n**Rule:** Be brief.\n"),
        ("Problem:\nToo long.\n\nRule: Be brief.", "Too long.", "\nRule: Be brief.\n"),
        ("```text\nBe brief.\n```", "", "\nBe brief.\n"),
        ("Problem: Too long.", "Too long.", ""),
    ],
)
def test_a_rule_is_added_at_the_end(reply, reason, added):
    assert text_edits.apply_reply(BODY, reply) == (reason, BODY + added)


@pytest.mark.parametrize(
    ("wrong", "new", "body"),
    [
        ("- Always add the title.", "- Leave it out.", BODY.replace("Always add the title", "Leave it out")),
        ('"Never use a slash."', '"Use a slash."\n\nThis helps.', BODY.replace("Never use", "Use")),
        ("Always add the title.", "NONE", BODY.replace("- Always add the title.\n", "")),
        ("always add the titles", "None.", BODY.replace("- Always add the title.\n", "")),
        ("Never use a slash.", "NONE", BODY.replace("Never use a slash.", "")),
        ("A line that it made up.", "Be brief.", BODY),
        ("se ", "Be brief.", BODY),  # It occurs several times.
        ("Always add the title.", "", BODY),
    ],
)
def test_the_line_that_the_author_quotes_is_replaced_or_removed(wrong, new, body):
    reply = f"Problem: Misled.\n**Wrong line:** {wrong}\nNew line: {new}"
    assert text_edits.apply_reply(BODY, reply) == ("Misled.", body)


def test_only_a_short_text_is_rewritten():
    reply = "Problem: Vague.\nNew instructions:\nBe brief.\nExamples: none"
    assert text_edits.apply_reply(BODY, reply).body == "\nBe brief.\nExamples: none\n"
    assert text_edits.apply_reply(LONG_BODY, reply).body == f"{LONG_BODY}\nBe brief.\nExamples: none\n"
    assert text_edits.apply_reply(BODY, "Problem: Vague.\nNew instructions:").body == BODY


@pytest.mark.parametrize(
    ("body", "labels"),
    [
        ("One line.", ["Rule", "Rule", "New instructions"]),
        (BODY, ["Rule", "Wrong line", "New instructions"]),
        (LONG_BODY, ["Rule", "Wrong line", "Rule"]),
    ],
)
def test_the_drafts_of_a_round_are_asked_for_the_kinds_of_edit_that_suit_the_text(body, labels):
    prompts = [text_edits.prompt(body, [], [], number) for number in (1, 2, 3)]
    assert [prompt.split("does wrong.\n")[1].split(":")[0] for prompt in prompts] == labels
    assert len(set(prompts)) == 3


def test_an_edit_keeps_the_front_matter_the_bom_and_the_line_ends():
    start = "\ufeff---\r\nname: hello\r\n---\r\n"
    skill = SubjectFiles("hello", Tree.of({"SKILL.md": f"{start}One.\r\nTwo.\r\n"}), "SKILL.md")
    edit = BodyTarget(None, None).edit_from_reply(skill, "Problem: Bad.\nWrong line: One.\nNew line: NONE")
    assert edit.files.main_entry.data.decode() == f"{start}Two.\r\n"


EXAMPLES = """\
Problem: No type.
Rule: Write type/TICKET.
For example, bug/PAY-481.

1. Task: Name it: bug PAY-481
Wrong answer: pay
Why it is wrong: It has no type.
**Correct answer:**
bug/PAY-481

Rule: Write type/TICKET.

Task:
Name it: chore
"""


def test_an_example_keeps_only_its_task_and_its_right_answer():
    added = text_edits.apply_reply(BODY, EXAMPLES).body.removeprefix(BODY)
    assert added.endswith("bug/PAY-481.\n\nTask:\nName it: bug PAY-481\nAnswer: bug/PAY-481\n")


def test_a_reply_that_goes_back_starts_with_its_lines_that_copy_nothing():
    copies = ["For example, bug/PAY-481.", "Name it: bug PAY-481", "Answer: bug/PAY-481"]
    prompt = text_edits.retry_prompt(EXAMPLES, copies, ["Name it: bug PAY-481", "Name it: bump SDK-305"])
    assert prompt.opening == "Problem: No type.\nRule: Write type/TICKET.\n\nTask:\nName it:"

    without_examples = text_edits.retry_prompt(EXAMPLES.split("1. Task")[0], copies[:1], ["Name it."])
    assert without_examples.opening == "Problem:"
    assert f"not allowed:\n\n{copies[0]}\n" in without_examples.text
