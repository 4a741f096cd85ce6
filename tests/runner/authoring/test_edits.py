"""The checks of a draft of `improve`, what its author may see, and its patch."""

import pytest
from attrs import evolve

from skilltrial.app.improvement import patches
from skilltrial.app.improvement.claims import ClaimLog
from skilltrial.app.improvement.evidence import EvidenceFilter, Observation, evidence_folder
from skilltrial.case import Case, Environment, Grading, Script, SubjectFiles, Task
from skilltrial.checks.copies import CaseIndex
from skilltrial.checks.edits import DraftChecker, DraftRejected
from skilltrial.engine.store import Store
from skilltrial.errors import UserError
from skilltrial.masking import SecretMask
from skilltrial.sources import subjects
from skilltrial.sources.formats.plugin_eval.checks import RegexGrader
from skilltrial.sources.repository import Repository
from skilltrial.tree import Entry, Tree
from skilltrial_core.analysis.questions.improvement.split import Split
from skilltrial_core.records.bundle import CheckResult, Ending, Grade, Run, Trial
from skilltrial_core.records.improvement import CopiedLine, DraftFate, DraftResult, ImproveTarget
from support.repos import Repo

SKILL = """\
---
name: hello
description: A skill for tests.
allowed-tools: Read, Bash(git *)
disallowed-tools: WebFetch
hooks:
  PreToolUse:
    - hooks: [{type: command, command: scripts/guard.sh}]
---
Do your best.
"""


def open_skill(root):
    files = {"SKILL.md": SKILL, "scripts/guard.sh": "exit 0\n", "notes.md": "a\r\nb", "logo.png": b"\0png"}
    repo = Repo(root).write({f"skills/hello/{path}": data for path, data in files.items()})
    repo.write({".gitignore": "*.log\n"}).commit()
    repository = Repository(root)
    (subject,) = subjects.discover(repository)
    current = subject.load_files(repository)
    return repo, subject, current, DraftChecker(repository, subject, current)


@pytest.fixture(scope="module")
def skill(tmp_path_factory):
    return open_skill(tmp_path_factory.mktemp("skill"))


def edited(files, changes):
    kept = files.tree.where(lambda entry: entry.path not in changes)
    return evolve(
        files, tree=kept | Tree.of({path: text for path, text in changes.items() if text is not None})
    )


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"SKILL.md": SKILL.replace("git *", "*")}, "now allows Bash"),
        ({"SKILL.md": SKILL.replace("disallowed-tools: WebFetch\n", "")}, "no longer has WebFetch"),
        ({"SKILL.md": SKILL.replace("PreToolUse", "Stop")}, "changes `hooks`"),
        ({"SKILL.md": SKILL + "Status: !`id`\n"}, "adds a command"),
        ({"scripts/guard.sh": "id\n"}, "a hook or a command runs"),
        ({"hooks/hooks.json": "{}"}, "may configure"),
        ({".mcp.json": "{}"}, "may configure"),
        ({"agents/helper.md": "---\ntools: Bash\n---\n"}, "changes `tools`"),
        ({"inner/SKILL.md": "text"}, "another skill"),
        ({"SKILL.md": None}, "deletes SKILL.md"),
        ({"logo.png": "text"}, "not UTF-8 text"),
        ({"notes.md": None, "notes.md/inner": "text"}, "has another file"),
        ({"SKILL.md": SKILL + "[Read](references/gone.md)\n"}, "fails `check`"),
        ({"notes.md": "line\n" * 101}, "not a small edit"),
        ({"notes.md": "x" * 9000}, "not a small edit"),
    ],
)
def test_a_draft_is_rejected_with_the_reason(skill, changes, reason):
    _, _, current, checker = skill
    with pytest.raises(DraftRejected, match=reason):
        checker.check(current, edited(current, changes))


def test_a_draft_loses_only_the_new_files_that_no_agent_would_get(skill):
    _, _, current, checker = skill
    wanted = edited(current, {"SKILL.md": SKILL.replace("git *", "git log *"), "scripts/new.py": "pass\n"})
    assert checker.check(current, edited(wanted, {"run.log": "x", "evals/evals.json": "[]"})) == wanted


def test_the_patch_and_apply_both_give_exactly_the_draft(tmp_path):
    for way in ("patch", "apply"):
        repo, subject, current, checker = open_skill(tmp_path / way)
        draft = edited(
            current, {"notes.md": "a\r\nc", "scripts/guard.sh": None, "empty": "", "é b.md": "x\n"}
        )
        executables = Entry("scripts/new.sh", b"id\n", True), Entry("SKILL.md", SKILL.encode(), True)
        draft = evolve(draft, tree=draft.tree | Tree(executables))
        if way == "patch":
            (tmp_path / "edit.patch").write_bytes(patches.make_patch(checker, current, draft).encode())
            repo.git("apply", tmp_path / "edit.patch")
        else:
            assert patches.apply_draft(repo.root, subject, checker, current, draft)
            assert not patches.apply_draft(repo.root, subject, checker, current, draft)
        assert subject.load_files(Repository(repo.root)) == draft


SHARED_RUBRIC = "Ends with one line that sums up what was changed and why."


def make_case(name, ticket, title, word):
    files = {
        "verify.sh": f'grep -q {word} "$ANSWER"\ngrep -q Branch "$ANSWER"\n',
        "table.txt": "all\nanswers",
    }
    task = Task(
        (f"Please name the git branch for this ticket, in UTF-8 text.\nTicket {ticket}:\n{title}",),
        fixture=Tree.of({"own.txt": f"input of {name}", "common.txt": "common input"}),
        environment=Environment(build=Tree.of({"Dockerfile": "COPY everything"})),
        setup=Script(Tree.of({"setup.sh": "make everything"}), "setup.sh"),
    )
    return Case(name, "", task, Grading((SHARED_RUBRIC,), verifier=Script(Tree.of(files), "verify.sh")))


CASES = [
    make_case("pay", "PAY-481", "refunds are sent twice", "walrus"),
    make_case("app", "APP-92", "add a dark mode", "heron"),
    make_case("sdk", "SDK-305", "remove all unused files", "badger"),
]


@pytest.mark.parametrize(
    ("text", "cases"),
    [
        ("For pay 481, answer bug/PAY-481.", {"pay"}),
        ("REFUNDS are\nsent, twice", {"pay"}),
        ("Say heron.", {"app"}),
        ("The reply ends with one line that sums up what was done.", {"pay", "app", "sdk"}),
        ("Please name the git branch for this ticket, in UTF-8 text.\nTicket NEW-1: fix a typo", set()),
        ("Start with Branch, and leave the herons out.", set()),
        ("The skill already says badger.", set()),
    ],
)
def test_a_copy_is_what_belongs_to_a_case_and_not_the_form_that_cases_share(text, cases):
    matches = CaseIndex(CASES, known=["Mind the badger."]).find(text.split("\n"))
    assert {case for match in matches for case in match.cases} == cases


def test_a_line_that_all_prompts_have_is_shared():
    first_line, *own_lines = CASES[0].task.prompt.split("\n")
    assert list(map(CaseIndex(CASES).is_shared_line, [first_line, *own_lines])) == [True, False, False]


def test_the_pattern_of_an_imported_grader_is_a_check_and_its_settings_are_not():
    grader = RegexGrader("mentions", "blue whale", target="files")
    index = CaseIndex([*CASES, Case("imported", "", Task(("Go.",)), Grading(graders=(grader,)))])
    matches = index.find(["It mentions the files.", "Say Blue Whale."])
    assert [(match.lines, match.sources) for match in matches] == [(range(1, 2), {("imported", "check")})]


def test_the_evidence_has_nothing_of_a_held_out_case():
    split = Split(training=("app", "pay"), held_out=("sdk",))
    evidence = EvidenceFilter(CASES, split, CaseIndex(CASES), SecretMask.of([("TOKEN", "tok-123456789")]))
    run = Run("id", "", Ending.FINISHED, "I listed the tickets with tok-123456789:\nPAY-481\nSDK-305")
    failed = Observation(
        Trial("new", 1, run, Grade(CheckResult(False, "See: remove all unused files"))), True
    )
    copy = CopiedLine(file="SKILL.md", line=1, text="x", cases=("sdk",))
    earlier = DraftResult(number=1, round=1, parent=0, reason="Why.", fate=DraftFate.DROPPED, copies=(copy,))
    folder = evidence_folder(evidence.cases({"pay": [failed], "sdk": [failed]}), [earlier])

    assert [path for path in folder.by_path if "/app/" not in path] == [
        "README.md",
        "cases/pay/case.md",
        "cases/pay/fixture/own.txt",
        "cases/pay/trials/1-failed.txt",
        "cases/pay/verifier/verify.sh",
        "drafts/1.txt",
    ]
    assert b"[masked TOKEN]:\n  PAY-481\n[line removed]" in folder.get("cases/pay/trials/1-failed.txt").data
    everything = b"".join(entry.data for entry in folder.entries).lower()
    assert [word for word in (b"sdk", b"unused", b"badger", b"everything") if word in everything] == []

    files = {"SKILL.md": "text", "a.txt": "input of sdk", "b.txt": "common input", ".env": "A=1"}
    withheld = evidence.withheld_files(SubjectFiles("hello", Tree.of(files), "SKILL.md"))
    assert list(withheld.by_path) == [".env", "a.txt"]


def test_a_case_keeps_its_side_and_a_resumed_test_is_one_claim(tmp_path):
    log = ClaimLog(Store(tmp_path, 30), "hello", ImproveTarget.BODY)
    log.save_split(Split(training=("a", "b"), held_out=("c",)))
    log.save_split(Split(training=("d",), held_out=("b",)))
    assert log.split() == Split(training=("a", "d"), held_out=("b", "c"))

    log.add_claim(["b", "c"], ["run 1"], "checks")
    log.add_claim(["b", "c"], ["run 1", "run 2"], "checks")
    with_one_case_less = log.add_claim(["c"], ["run 1"], "checks")
    assert [log.count_claims(cases) for cases in (["a"], ["b"], ["c"])] == [0, 1, 2]
    assert log.count_claims(["c"], except_for=with_one_case_less) == 1

    next(tmp_path.glob("splits/*.json")).write_text("{")
    with pytest.raises(UserError, match="damaged"):
        log.split()


def test_a_draft_of_an_instruction_file_may_import_only_its_own_files(tmp_path):
    Repo(tmp_path).write(
        {"CLAUDE.md": "See @package.json\n", "package.json": "{}", "README.md": "x"}
    ).commit()
    repository = Repository(tmp_path)
    subject = subjects.select(subjects.discover(repository), "CLAUDE.md", tmp_path)
    current = subject.load_files(repository)
    checker = DraftChecker(repository, subject, current)
    own = edited(
        current, {"CLAUDE.md": "See @package.json\n@docs/style.md\n", "docs/style.md": "Be brief.\n"}
    )
    assert checker.check(current, own) == own
    for target in ("README.md", "~/notes.md"):
        with pytest.raises(DraftRejected, match="imports"):
            checker.check(current, edited(current, {"CLAUDE.md": f"See @package.json\n@{target}\n"}))
