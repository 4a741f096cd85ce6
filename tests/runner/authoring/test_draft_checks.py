"""The checks of a drafted case that run nothing, and how its provenance is written."""

import pytest
from attrs import evolve

from skilltrial.app import pilot
from skilltrial.checks import leaks
from skilltrial.checks.drafts import fairness, repeats, safety
from skilltrial.errors import UserError
from skilltrial.sources import subjects
from skilltrial.sources.cases import drafts
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects.coverage import SectionIndex
from skilltrial.tree import Entry, Tree
from skilltrial_core.records.provenance import CaseSource, KeptAs, Provenance
from support.drafts import BODY, CASES, SKILL, checked, draft
from support.repos import Repo

PROMPT = "Name a branch for the crash."


class Skill:
    def __init__(self, root):
        self.repo = Repository(root)
        (self.subject,) = subjects.discover(self.repo)
        self.files = self.subject.load_files(self.repo)

    def load(self, drafted, shared=None):
        return drafts.load(self.repo, self.subject, [self.subject], drafted, Tree.of(shared or {}))

    def faults(self, drafted):
        case = self.load(drafted)
        return " ".join(
            [
                *safety.faults(case, drafted.files),
                *fairness.faults(case, drafted.files, self.subject, self.files),
                *fairness.prompt_faults(case, self.subject, self.files),
            ]
        )


@pytest.fixture(scope="module")
def skill(tmp_path_factory):
    existing = {f"{CASES}/a/case.md": "Not a case.", f"{CASES}/a/fixture/old.txt": "old"}
    return Skill(Repo(tmp_path_factory.mktemp("drafts")).write(SKILL | existing).commit().root)


def with_dockerfile(source):
    return draft("a", PROMPT, files={"Dockerfile": source})


@pytest.mark.parametrize(
    ("drafted", "reason"),
    [
        (draft("a", PROMPT, head="network: ['*']"), "asks for the network"),
        (draft("a", PROMPT, head="image: private/app"), "names an image"),
        (draft("a", PROMPT, head="env: {TOKEN: '${TOKEN}'}"), "the variable TOKEN"),
        (draft("a", PROMPT, head="env: {OPENAI_ORG: x}"), "the variable OPENAI_ORG"),
        (draft("a", PROMPT, head="timeout: 7200"), "`timeout` is over"),
        (with_dockerfile("FROM private/app\n"), "a FROM other"),
        (
            with_dockerfile("FROM skilltrial-base\nRUN cat <<A\nFROM private/app\nA\n"),
            "a FROM other",
        ),
        (with_dockerfile("FROM skilltrial-base\nFR\\\nOM private/app\n"), "within a word"),
        (with_dockerfile("ARG A\nFROM ${A:+private/app}\n"), "a FROM other"),
        (with_dockerfile("FROM 7\n"), "a FROM other"),
        (
            with_dockerfile("FROM skilltrial-base\n# a \\\nRUN\t\\\n--mount=type=ssh true\n"),
            "an option of RUN",
        ),
        (with_dockerfile("FROM skilltrial-base\nCOPY --chown=1 --from=app / /\n"), "a COPY from"),
        (with_dockerfile("FROM skilltrial-base\nadd https://example.invalid/a /\n"), "an ADD"),
        (with_dockerfile("FROM skilltrial-base\nRUN \\\n# a\n --network=host true\n"), "an option of RUN"),
        (with_dockerfile("# syntax=example.invalid/a\nFROM skilltrial-base\n"), "a parser directive"),
        (draft("a", "Use the `branch-name` skill for the crash."), "names the skill"),
        (draft("a", "With the Branch Name skill, name one."), "names the skill"),
        (draft("a", "Run /branch-name for the crash."), "names the skill"),
        (draft("a", "Name a branch, following your naming skill."), "names the skill"),
        (draft("a", "Use branch-name on the crash."), "names the skill"),
        (draft("a", "Read SKILL.md and name a branch."), "names the skill"),
        (draft("a", "Name it. START every name with the kind of\nchange."), "repeats the skill's words"),
        (draft("a", PROMPT, files={"fixture/rules.md": BODY}), "fixture/rules.md repeats the skill"),
        (draft("a", PROMPT, files={"setup.sh": f"cat > a <<'A'\n{BODY[:160]}\nA"}), "setup.sh repeats"),
        (draft("a", PROMPT, head="arguments: say fix/it"), "`arguments` say more"),
        (checked("a", "Answer fix/it."), "copying it would pass"),
        (checked("a", "Answer FIX/IT.", verify='grep -qi fix/it "$ANSWER"'), "copying it would pass"),
        (checked("a", PROMPT, files={"fixture/expected.txt": "fix/it"}), "copying it would pass"),
        (checked("a", PROMPT, verify='test -n "$SKILL_DIR"'), "verify.sh looks for the skill"),
        (checked("a", PROMPT, verify='grep -q SKILL.md "$TRANSCRIPT"'), "verify.sh looks for the skill"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unsafe_or_leaking_draft_is_rejected(skill, drafted, reason):
    assert reason in skill.faults(drafted)


@pytest.mark.parametrize(
    "drafted",
    [
        draft("a", "I want a good name for a new git branch. What branch name fits the crash?"),
        draft("a", "Name a branch for the page that lists each skill of a player, with the skill level."),
        draft("a", "Fill in `git switch -c <branch-name>` for src/branch-name/a.py."),
        draft("a", PROMPT, head="env: {LANG: C}\ntimeout: 60\narguments: the crash"),
        with_dockerfile("FROM skilltrial-base\nCOPY --chmod=755 a /a\nRUN git \\\n --version\n"),
        checked("a", PROMPT, files={"fixture/notes.md": "Start every name with care."}),
        checked("a", "Put FIX/IT in lower case.", files={"verifier/expected.txt": "fix/it"}),
    ],
)
def test_a_sound_draft_has_no_fault(skill, drafted):
    assert skill.faults(drafted) == ""


@pytest.mark.parametrize(
    ("prompt", "answer", "is_dictated"),
    [
        ("Save six times seven. The answer is 42.", "42", True),
        ("Save the slug of Hot Tea. It should be `hot_tea`", "hot_tea", True),
        ("Write the word BANANA into out.txt.", "BANANA", True),
        ("Write the word banana in capitals.", "BANANA", False),
        ("Save the largest of 3, 42 and 8.", "42", False),
        ("Write 421 divided by ten, rounded.", "42", False),
        ("Reply 'yes' or 'no'.", "yes", False),
        ("Write VALID if it parses.", "VALID", False),
        ("Write: nothing.", "", False),
    ],
)
def test_a_prompt_that_dictates_a_short_answer_gives_it_away(skill, prompt, answer, is_dictated):
    visible = leaks.VisibleText(skill.load(draft("a", prompt)), match_case=True)
    assert bool(visible.locate_dictated(answer)) is is_dictated


def test_a_draft_gets_the_shared_files_and_nothing_of_a_folder_with_its_name(skill):
    drafted = draft("a", PROMPT, files={"fixture/new.txt": "new"})
    case = skill.load(drafted, {"Dockerfile": "FROM the-users-own\n"})
    assert case.task.fixture == Tree.of({"new.txt": "new"})
    assert case.task.environment.build == Tree.of({"Dockerfile": "FROM the-users-own\n"})
    assert not list(safety.faults(case, drafted.files))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([Entry("prompt.md")], "has no case.md"),
        ([Entry("case.md", link="../b/case.md")], "this is a link"),
        ([Entry("case.md", b"\xff\x00\x01")], "case.md"),
        ([*draft("a", PROMPT).files.entries, Entry("setup.sh/a")], "this is not a file"),
        ([*draft("a", PROMPT, head="source: me").files.entries], "`source`"),
    ],
)
def test_a_draft_that_cannot_be_read_is_refused_with_the_cause(skill, entries, message):
    with pytest.raises(UserError, match=message):
        skill.load(evolve(draft("a", PROMPT), files=Tree(entries)))


LONG = (
    "Our team reviews every change on its own branch, and the release manager reads all names. Name one for"
)


@pytest.mark.parametrize(
    ("first", "second", "is_repeat"),
    [
        (draft("a", PROMPT), checked("b", "Could you name the branch for a CRASH, please?"), True),
        (checked("a", f"{LONG} the crash."), checked("b", f"{LONG} that crash today."), True),
        (checked("a", f"{LONG} the crash."), checked("b", f"{LONG} search.", solve="echo search"), False),
        (checked("a", f"{LONG} ticket 1."), checked("b", f"{LONG} ticket 2."), False),
        (draft("a", PROMPT), draft("b", PROMPT, files={"fixture/crash.log": "error"}), False),
        (draft("a", "Turn JSON into YAML."), draft("b", "Turn YAML into JSON."), False),
        (draft("a", "What is x + y?"), draft("b", "What is x * y?"), False),
    ],
)
def test_a_repeat_asks_for_the_same_thing_in_the_same_workspace(skill, first, second, is_repeat):
    assert bool(repeats.find_original(skill.load(second), [skill.load(first)])) is is_repeat


@pytest.mark.parametrize(
    "head",
    [
        "",
        "# a comment",
        "env: {MODE: 010, VERSION: 1.10, FLAG: yes}\nWritten-By: a person\nKept_As: guard",
        "{timeout: 30, source: description}",
        "  timeout: 30\n  arguments: |+\n    the crash\n",
    ],
)
def test_writing_provenance_replaces_the_authors_claims_and_changes_no_key_of_the_store(skill, head):
    drafted = draft("a", PROMPT, head=head)
    saved_on_windows = b"\xef\xbb\xbf" + drafted.files.entries[0].data.replace(b"\n", b"\r\n")
    drafted = evolve(drafted, files=Tree.of({"Case.md": saved_on_windows}))
    provenance = Provenance(
        source=CaseSource.BODY, written_by="a: b", kept_as=KeptAs.HARD, overdoing=True, sections=("#1", "---")
    )
    case = skill.load(evolve(drafted, files=drafts.with_provenance(drafted.files, provenance)))
    assert case.provenance == provenance
    assert case.digest == skill.load(drafted).digest


def test_a_case_exercises_a_section_whose_inline_code_its_grading_uses(skill):
    case = skill.load(draft("a", PROMPT, rest="## Rubric\n- Looks like feat/PROJ-12-search.\n"))
    assert SectionIndex(skill.files).unexercised([case]) == ("Format",)


def test_the_pilot_has_no_arm_with_the_skill_and_pairs_only_the_cases_with_a_rubric(skill):
    cases = [skill.load(checked("verified", PROMPT)), skill.load(draft("judged", PROMPT))]
    planned = pilot.plan(skill.subject, skill.files, cases, has_judge=True)
    assert [(each.cases[0].name, len(each.arms), each.trials) for each in planned] == [
        ("verified", 1, 4),
        ("judged", 2, 2),
    ]
    assert {(arm.skill, arm.replicate) for each in planned for arm in each.arms} == {(None, "pilot")}
