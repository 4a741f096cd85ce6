"""Instruction files as subjects: finding them, their names and imports, their versions and their cases."""

import pytest

from skilltrial.errors import UserError
from skilltrial.sources import cases, subjects
from skilltrial.sources.branch import base_cases, changes
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import versions
from skilltrial_core.records.subjects import SubjectKind
from support.repos import skill_md

RULES = "Use tabs for indentation, and never commit to the main branch directly.\n"


def case_of(path, name="one", head=""):
    return {f"tests/{path}/{name}/case.md": f"{head}## Prompt\nDo {name}.\n\n## Rubric\n- It is done.\n"}


def link(repo, path, target):
    (repo.root / path).parent.mkdir(parents=True, exist_ok=True)
    (repo.root / path).unlink(missing_ok=True)
    (repo.root / path).symlink_to(target)
    return repo


def found(repo):
    return [subject.paths for subject in subjects.discover(Repository(repo.root))]


def select(repo, query, cwd="."):
    opened = Repository(repo.root)
    return opened, subjects.select(subjects.discover(opened), query, repo.root / cwd)


def installed(files):
    return {entry.path: entry.link or entry.data.decode() for entry in files.tree.entries}


def files_of(repo, query):
    opened, subject = select(repo, query)
    return subject.load_files(opened)


def cases_of(repo, query):
    opened, subject = select(repo, query)
    return cases.load(opened, subject, subjects.discover(opened))


def previous(repo, query):
    opened, subject = select(repo, query)
    return versions.previous(opened, subject, opened.base())


def changed(repo):
    opened = Repository(repo.root)
    return changes.changed_subjects(opened, subjects.discover(opened), opened.base())


# Discovery and selection.


def test_each_name_is_found_in_any_folder_but_not_in_skills_tests_or_dependencies(repo):
    wanted = [".claude/CLAUDE.md", "GEMINI.md", "api/AGENTS.md", "tests/AGENTS.md"]
    others = [
        "docs/agents.md",
        "skills/s/AGENTS.md",
        "node_modules/x/CLAUDE.md",
        "tests/GEMINI.md/one/fixture/CLAUDE.md",
        "evals/one/CLAUDE.md",
    ]
    repo.write(dict.fromkeys(wanted + others, RULES) | {"skills/s/SKILL.md": skill_md("s", "x")})
    assert found(repo) == [(path,) for path in sorted([*wanted, "skills/s"])]


def test_a_name_in_another_letter_case_counts_if_it_has_cases_and_is_installed_as_agents_spell_it(repo):
    repo.write({"Claude.md": RULES} | case_of("Claude.md"))
    assert found(repo) == [("Claude.md",)]
    files = files_of(repo, "Claude.md")
    assert (installed(files), files.main_file) == ({"CLAUDE.md": RULES}, "CLAUDE.md")
    assert "agents look for CLAUDE.md" in select(repo, "Claude.md")[1].warnings[0]


def test_a_path_is_taken_from_the_working_directory_before_the_root(repo):
    repo.write({"CLAUDE.md": RULES, "api/CLAUDE.md": RULES, "web/index.js": ""})
    assert select(repo, "CLAUDE.md", "api")[1].path == "api/CLAUDE.md"
    assert select(repo, "../CLAUDE.md", "api")[1].path == "CLAUDE.md"
    assert select(repo, "CLAUDE.md", "web")[1].path == "CLAUDE.md"
    assert select(repo, "api/CLAUDE.md", "web")[1].path == "api/CLAUDE.md"
    with pytest.raises(UserError, match="no instruction file at"):
        select(repo, "GEMINI.md")
    with pytest.raises(UserError, match="no skill is called"):
        select(repo, ".")


def test_a_report_key_is_unique_and_leaves_the_key_of_a_skill_as_it_was(repo):
    files = dict.fromkeys(["CLAUDE.md", "a/b/AGENTS.md", "a-b/AGENTS.md", "c/AGENTS.md"], RULES)
    repo.write(files | {"skills/x/SKILL.md": skill_md("claude.md", "x")})
    keys = {subject.path: subject.key for subject in subjects.discover(Repository(repo.root))}
    assert (keys["skills/x"], keys["c/AGENTS.md"]) == ("claude.md", "c-AGENTS.md")
    assert len({key.lower() for key in keys.values()}) == 5


def test_a_file_that_git_ignores_can_be_named_and_has_no_previous_version(repo):
    repo.write({".gitignore": "CLAUDE.md\n", "CLAUDE.md": "@a.md\nx\n", "a.md": RULES}).commit()
    assert found(repo) == []
    assert installed(files_of(repo, "CLAUDE.md")) == {"CLAUDE.md": "@a.md\nx\n", "a.md": RULES}
    assert previous(repo, "CLAUDE.md").is_new


# Two names for one file.


def test_a_link_is_another_name_and_either_name_may_have_the_cases(repo):
    link(repo.write({"AGENTS.md": RULES}), "CLAUDE.md", "AGENTS.md")
    assert found(repo) == [("AGENTS.md", "CLAUDE.md")]
    repo.write(case_of("CLAUDE.md"))
    assert found(repo) == [("CLAUDE.md", "AGENTS.md")]
    repo.write(case_of("AGENTS.md", "two"))
    for name in ("CLAUDE.md", "AGENTS.md"):
        files = files_of(repo, name)
        assert installed(files) == {"AGENTS.md": RULES, "CLAUDE.md": "AGENTS.md"}
        assert (files.main_file, files.kind) == ("AGENTS.md", SubjectKind.INSTRUCTION_FILE)
        assert [case.name for case in cases_of(repo, name)] == ["one", "two"]


@pytest.mark.parametrize(
    ("files", "groups"),
    [
        ({"CLAUDE.md": "@AGENTS.md\n"}, [("AGENTS.md", "CLAUDE.md")]),
        ({"CLAUDE.md": "\ufeffRead @AGENTS.md.\r\n\r\nUse plan mode.\r\n"}, [("AGENTS.md", "CLAUDE.md")]),
        ({".claude/CLAUDE.md": "@../AGENTS.md\nMore.\n"}, [("AGENTS.md", ".claude/CLAUDE.md")]),
        ({"api/CLAUDE.md": "# API\n\n@../AGENTS.md\n"}, [("AGENTS.md", "api/CLAUDE.md")]),
        ({"api/CLAUDE.md": "@../AGENTS.md\nMore.\n"}, [("AGENTS.md",), ("api/CLAUDE.md",)]),
        ({"CLAUDE.md": "Do not write `@AGENTS.md`.\n"}, [("AGENTS.md",), ("CLAUDE.md",)]),
        ({"CLAUDE.md": "@AGENTS.md\n", "AGENTS.md": "@CLAUDE.md\nx\n"}, [("AGENTS.md", "CLAUDE.md")]),
        (
            {"CLAUDE.md": "@docs/ai.md\n", "GEMINI.md": "@./docs/ai.md\n", "docs/ai.md": RULES},
            [("AGENTS.md",), ("CLAUDE.md", "GEMINI.md")],
        ),
    ],
)
def test_an_import_is_another_name_in_the_same_folder_or_in_a_file_with_no_other_text(repo, files, groups):
    assert found(repo.write({"AGENTS.md": RULES} | files)) == groups


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("missing.md", "leads to no file"),
        ("../outside.md", "leads to no file"),
        ("CLAUDE.md", "leads to no file"),
        (".env", "must not see"),
        ("tests/CLAUDE.md/one/case.md", "must not see"),
    ],
)
def test_a_link_to_a_file_that_no_agent_may_get_is_refused(repo, target, message):
    link(repo.write({".env": "A=b\n", "../outside.md": RULES} | case_of("CLAUDE.md")), "CLAUDE.md", target)
    with pytest.raises(UserError, match=message):
        files_of(repo, "CLAUDE.md")


# Imports and the project's files.


@pytest.fixture
def project(repo):
    text = (
        "@docs/style.md\nSee @README.md and @package.json. Follow docs/testing.md, and run scripts/lint.sh.\n"
        "The code is in src/, and starts in src/main.py. Ask @alice.\n@tests/CLAUDE.md/one/case.md\n"
    )
    others = ["docs/more.md", "docs/testing.md", "docs/other.md", "README.md", "package.json", "src/main.py"]
    files = {"CLAUDE.md": text, "docs/style.md": "@more.md\n", "scripts/lint.sh": "true\n"}
    return repo.write(dict.fromkeys(others, "x\n") | files | case_of("CLAUDE.md")).commit()


def test_imported_instructions_belong_to_the_file_and_every_arm_gets_the_project_files(project):
    assert list(installed(files_of(project, "CLAUDE.md"))) == ["CLAUDE.md", "docs/more.md", "docs/style.md"]
    (case,) = cases_of(project, "CLAUDE.md")
    assert list(case.task.fixture.by_path) == [
        "README.md",
        "docs/testing.md",
        "package.json",
        "scripts/lint.sh",
    ]


def test_an_edit_counts_if_an_agent_gets_the_file(project):
    for path in (
        "CLAUDE.md",
        "docs/more.md",
        "package.json",
        "docs/testing.md",
        "tests/CLAUDE.md/one/case.md",
    ):
        with (project.root / path).open("a") as file:
            file.write("edited\n")
        assert changed(project) == {"CLAUDE.md"}, path
        project.git("checkout", ".")
    assert changed(project.write({"src/main.py": "edited\n", "docs/other.md": "edited\n"})) == set()
    (project.root / "docs/more.md").unlink()
    assert changed(project) == {"CLAUDE.md"}


def test_an_import_that_no_trial_can_get_has_a_warning(repo):
    text = "@gone.md @~/.claude/mine.md @private.md @types/node\n"
    repo.write({"CLAUDE.md": text, ".gitignore": "private.md\n", "private.md": "x"})
    assert list(installed(files_of(repo, "CLAUDE.md"))) == ["CLAUDE.md"]
    gone, home, private = select(repo, "CLAUDE.md")[1].warnings
    assert '"gone.md", which is missing' in gone
    assert "is outside the repository" in home
    assert "ignored by git" in private


def test_a_copy_in_a_fixture_is_removed_without_its_folder(repo):
    fixture = {"api/CLAUDE.md": RULES, "api/app.py": "x", "web/CLAUDE.md": "Other rules.\n"}
    repo.write({f"tests/CLAUDE.md/one/fixture/{path}": text for path, text in fixture.items()})
    (case,) = cases_of(repo.write({"CLAUDE.md": RULES} | case_of("CLAUDE.md")), "CLAUDE.md")
    assert list(case.task.fixture.by_path) == ["api/app.py", "web/CLAUDE.md"]


# Cases.


def test_the_cases_get_a_suffix_where_tests_has_an_instruction_file_of_its_own(repo):
    repo.write({"CLAUDE.md": RULES, "tests/CLAUDE.md": "Use pytest.\n"})
    assert cases.default_folder(select(repo, "CLAUDE.md")[1]) == "tests/CLAUDE.md.cases"
    assert [case.name for case in cases_of(repo.write(case_of("CLAUDE.md.cases")), "CLAUDE.md")] == ["one"]


def test_an_instruction_file_shares_nothing_with_the_plugin_or_the_root_skill_around_it(repo):
    repo.write(
        {
            "CLAUDE.md": RULES,
            ".claude-plugin/plugin.json": '{"name": "kit"}',
            "hooks/hooks.json": '{"hooks": {}}',
            "skills/s/SKILL.md": skill_md("s", "x"),
            "evals/shared/prompt.md": "Do it.",
            "evals/shared/graders/good.md": "---\ntype: llm\n---\nIt is good.",
        }
        | case_of("CLAUDE.md")
    )
    (own,) = cases_of(repo, "CLAUDE.md")
    assert (own.name, own.task.plugin.subject_folder, bool(own.task.plugin.hooks)) == ("one", None, False)
    (shared,) = cases_of(repo, "s")
    assert shared.task.plugin.sibling_folders == ()


def test_a_skill_at_the_root_does_not_take_the_cases_of_an_instruction_file(repo):
    repo.write({"SKILL.md": skill_md("top", "x"), "CLAUDE.md": RULES} | case_of("CLAUDE.md"))
    opened, skill = select(repo, "top")
    assert cases.read(opened, skill, subjects.discover(opened)) == cases.LoadedCases()


def test_an_instruction_file_can_have_a_companion_but_cannot_be_one(repo):
    repo.write({"CLAUDE.md": RULES, "skills/s/SKILL.md": skill_md("s", "x")})
    repo.write(case_of("CLAUDE.md", head="---\nskills: [s]\n---\n"))
    repo.write(case_of("skills/s", head="---\nskills: [CLAUDE.md]\n---\n"))
    assert [companion.name for companion in cases_of(repo, "CLAUDE.md")[0].task.companions] == ["s"]
    with pytest.raises(UserError, match="no skill is called"):
        cases_of(repo, "s")


# Versions.


def test_the_previous_version_has_the_imports_of_the_base(repo):
    old = {"CLAUDE.md": "Rules.\n@a.md\n", "a.md": "old\n"}
    assert previous(repo.write(old).commit(), "CLAUDE.md") == versions.PreviousVersion()
    repo.write({"CLAUDE.md": "Rules.\n@b.md\n", "a.md": "new\n", "b.md": "b\n"})
    assert installed(previous(repo, "CLAUDE.md").files) == old


def test_a_checkout_with_crlf_is_not_an_edit(repo):
    repo.write(
        {".gitattributes": "*.md text eol=crlf\n", "CLAUDE.md": "a\r\n@b.md\r\n", "b.md": "b\r\n"}
    ).commit()
    assert (previous(repo, "CLAUDE.md").files, changed(repo)) == (None, set())


def test_text_that_moves_behind_a_link_is_compared_with_the_old_file(repo):
    repo.write({"CLAUDE.md": RULES} | case_of("CLAUDE.md")).commit()
    link(repo.write({"AGENTS.md": "New rules.\n"}), "CLAUDE.md", "AGENTS.md")
    version = previous(repo, "AGENTS.md")
    assert (installed(version.files), version.files.main_file) == ({"CLAUDE.md": RULES}, "CLAUDE.md")
    assert version.former_key is None


@pytest.mark.parametrize(
    ("path", "text"), [("api/AGENTS.md", "All new.\n"), ("web/CLAUDE.md", f"{RULES}More.\n")]
)
def test_a_renamed_or_moved_file_keeps_its_previous_version(repo, path, text):
    repo.write({"api/CLAUDE.md": RULES}).commit()
    (repo.root / "api/CLAUDE.md").unlink()
    version = previous(repo.write({path: text}), path)
    assert (installed(version.files), version.former_key) == ({"api/CLAUDE.md": RULES}, "api-CLAUDE.md")


def test_removing_a_name_is_a_change_and_its_cases_are_lost(repo):
    repo.write({"AGENTS.md": RULES} | case_of("CLAUDE.md") | case_of("AGENTS.md", "two"))
    link(repo, "CLAUDE.md", "AGENTS.md").commit()
    (repo.root / "CLAUDE.md").unlink()
    assert changed(repo) == {"AGENTS.md"}
    opened, subject = select(repo, "AGENTS.md")
    assert changes.cases_changed(opened, subject, [subject], opened.head())
    result = base_cases.compare_cases(opened, subject, cases_of(repo, "AGENTS.md"), opened.head())
    assert (result.lost, result.left_behind_in) == (("one",), "tests/CLAUDE.md")


def test_cases_that_stay_after_their_file_is_removed_are_reported(repo):
    repo.write({"CLAUDE.md": RULES, "api/AGENTS.md": "x\n"} | case_of("CLAUDE.md")).commit()
    repo.git("rm", "-q", "CLAUDE.md", "api/AGENTS.md")
    opened = Repository(repo.root)
    orphans = base_cases.orphaned_cases(opened, opened.head())
    assert [(subject.path, folder) for subject, folder in orphans] == [("CLAUDE.md", "tests/CLAUDE.md")]


# Drafts.


def test_a_draft_is_a_file_or_a_folder_and_brings_its_own_imports(repo, tmp_path):
    link(repo.write({"api/AGENTS.md": RULES, "docs/a.md": "a\n"}), "api/CLAUDE.md", "AGENTS.md")
    text = "Short.\n@../docs/a.md\n"
    drafts = {"short.md": text, "beside/CLAUDE.md": text, "whole/api/AGENTS.md": text, "empty/x.txt": ""}
    repo.write({f"../{path}": content for path, content in drafts.items()})
    opened, subject = select(repo, "api/CLAUDE.md")
    for name in ("short.md", "beside", "whole"):
        assert subject.is_draft(tmp_path / name)
        files = subject.load_draft(opened, tmp_path / name)
        assert installed(files) == {"api/AGENTS.md": text, "api/CLAUDE.md": "AGENTS.md", "docs/a.md": "a\n"}
    assert not subject.is_draft(tmp_path / "empty")
    with pytest.raises(UserError, match="the folder has no AGENTS"):
        subject.load_draft(opened, tmp_path / "empty")
    assert subject.editable_files(opened, subject.load_files(opened).tree) == {
        "api/AGENTS.md": "api/AGENTS.md"
    }


@pytest.mark.parametrize(
    ("encoding", "warned"), [("utf-8", False), ("utf-8-sig", False), ("utf-16", True), ("latin-1", True)]
)
def test_a_file_that_is_not_utf8_gets_a_warning(repo, encoding, warned):
    (repo.root / "CLAUDE.md").write_text("Spell it caf\u00e9.\n", encoding=encoding)
    warning = "CLAUDE.md: some of its text is not UTF-8; save it as UTF-8"
    assert select(repo, "CLAUDE.md")[1].warnings == ((warning,) if warned else ())
