"""The files of a project that its skill depends on."""

import json

import pytest

from skilltrial.app import configuration
from skilltrial.app.planning import planner
from skilltrial.sources.project import search
from skilltrial_core.records.bundle import NEW, NONE, PREVIOUS
from support.in_process import cli_in_process
from support.repos import REUSING, skill_md
from support.sources import changed, contents, link, load, look

SKILL = ".claude/skills/a"
CASE = f"tests/{SKILL}/one"
STYLE = "docs/style.md"
FOLLOW = f"Follow `{STYLE}`."


def project(repo, body=FOLLOW, files=(), *, at=SKILL, front=""):
    """Commit a skill with one case, a style guide, and more files."""
    main_file = skill_md("a", body).replace("name: a\n", f"name: a\n{front}")
    own = {f"{at}/SKILL.md": main_file, STYLE: "good\n", "README.md": "About.\n"}
    return repo.write(own | case_files(f"tests/{at}/one") | dict(files)).commit()


def case_files(folder):
    return {f"{folder}/case.md": "## Prompt\nGo.\n", f"{folder}/verifier/verify.sh": 'grep -q good "$ANSWER"'}


def given(repo):
    return contents(load(repo, "a")[0].task.fixture)


def notes(repo):
    return " ".join(load(repo, "a")[0].notes)


def plan(repo):
    opened, found = look(repo)
    settings = configuration.resolve_settings({}, {}, opened.root)
    (experiment,) = planner.plan_run(opened, found, [], settings).experiments
    return experiment


def workspaces(experiment):
    return {arm.name: contents(arm.task(experiment.cases[0]).fixture) for arm in experiment.arms}


def test_each_way_to_name_a_file_is_understood(repo):
    ways = {
        "docs/code.md": "`docs/code.md`",
        "docs/link.md": "[the guide](docs/link.md#top)",
        "docs/rooted.md": "[the guide](/docs/rooted.md)",
        "docs/my notes.md": "[notes](docs/my%20notes.md)",
        "docs/two words.md": "`docs/two words.md`",
        "docs/at.md": "@docs/at.md",
        "docs/bare.md": "Read docs/bare.md.",
        "docs/bold.md": "**docs/bold.md**",
        "docs/line.md": "./docs/line.md:12",
        "docs/curly.md": "\u201cdocs/curly.md\u201d",
        "docs/chinese.md": "\u8bf7\u770bdocs/chinese.md\u3002",
        "docs/r\u00e8gles.md": "docs/r\u00e8gles.md",
        "docs/variable.md": "$CLAUDE_PROJECT_DIR/docs/variable.md",
        "docs/braces.md": '"${CLAUDE_PROJECT_DIR:-.}"/docs/braces.md',
        "docs/top.md": '"$(git rev-parse --show-toplevel)/docs/top.md"',
        "docs/command.md": "!`cat docs/command.md`",
        "CONTRIBUTING.md": "See CONTRIBUTING.md, first.",
        "Makefile": "`Makefile`",
        "rules/one.md": "`rules/`",
        "adr/2024/first.md": "`adr/**/*.md`",
    }
    others = "build https://example.com/docs/style.md ~/docs/style.md /docs/style.md $HOME/docs/style.md docs"
    unnamed = {"build": "x", "adr/picture.png": "x"}
    project(repo, "\n".join([*ways.values(), others]), dict.fromkeys(ways, "x") | unnamed)
    assert set(given(repo)) == set(ways)


def test_a_hook_gets_its_script_and_what_that_uses(repo):
    hook = """hooks:\n  Stop:\n  - hooks:\n    - command: "\\"$CLAUDE_PROJECT_DIR\\"/hooks/check.py"\n"""
    files = {
        "hooks/check.py": "from lib.rules import run\nopen('config/rules.json')",
        "hooks/beside.txt": "",
        "lib/rules.py": "from . import words",
        "lib/words.py": "",
        "config/rules.json": "{}",
        ".claude/agents/strict.md": "---\nname: reviewer\n---\nRead docs/style.md.",
    }
    project(repo, "Go.", files | {".claude/agents/idle.md": ""}, front=f"{hook}agent: reviewer\n")
    (repo.root / "hooks/check.py").chmod(0o755)
    assert set(given(repo)) == {*files, STYLE}
    assert load(repo, "a")[0].task.fixture.get("hooks/check.py").executable


def test_files_are_followed_in_turn_but_a_document_brings_no_folder(repo):
    files = {STYLE: "See [words](words.md) and ../NOTES.md. Code is in src/.", "docs/words.md": STYLE}
    project(repo, files=files | {"NOTES.md": "", "src/app.c": ""})
    assert set(given(repo)) == {STYLE, "docs/words.md", "NOTES.md"}
    assert "depends on: NOTES.md, docs/style.md, docs/words.md." in notes(repo)


def test_source_code_that_a_document_names_is_given_but_not_searched(repo):
    files = {STYLE: "Copy src/good.py.", "src/good.py": "import other", "src/other.py": ""}
    assert set(given(project(repo, files=files))) == {STYLE, "src/good.py"}


def test_a_submodule_that_is_not_checked_out_is_named_and_a_new_commit_of_it_does_not_pass(repo):
    project(repo, "Follow shared/style.md.")
    (repo.root / "shared").mkdir()
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},shared")
    repo.git("commit", "-qm", "add")
    assert "not checked out: shared." in notes(repo)
    repo.git("update-index", "--cacheinfo", f"160000,{'2' * 40},shared")
    assert changed(repo) == {SKILL}
    assert "The edit to shared was not measured" in plan(repo).messages.uncompared[0]


def test_no_arm_gets_what_must_stay_hidden(repo, tmp_path):
    evals = {"evals": [{"prompt": "Go.", "expected_output": "docs/answer.md"}]}
    hidden = {
        "docs/ignored.md": "",
        "docs/.env": "TOKEN=1",
        "docs/a.results.json": "{}",
        "docs/answer.md": "",
        "docs/test-prompts.json": json.dumps(evals),
        "evals/key.md": "",
        ".claude/settings.json": "{}",
        ".agents/skills/a/notes.md": "",
    }
    body = f"Read docs/, {CASE}/verifier/verify.sh, {SKILL}/SKILL.md, docs/quote.md, {', '.join(hidden)}."
    (tmp_path / "outside.md").write_text("outside")
    link(repo, "docs/outside.md", tmp_path / "outside.md")
    link(repo, "docs/token.md", ".env")
    link(repo, "docs/grader.md", f"../{CASE}/verifier/verify.sh")
    link(repo, "docs/skill-link.md", f"../{SKILL}/SKILL.md")
    more = {
        ".gitignore": "ignored.md",
        "docs/quote.md": f"The skill says:\n\n{body}\n\nThat is all.",
        ".agents/skills/a/SKILL.md": skill_md("a", "An older version."),
        f"{SKILL}/evals/evals.json": json.dumps(evals),
    }
    project(repo, body, hidden | more)
    for case in load(repo, f"./{SKILL}"):
        assert set(contents(case.task.fixture)) == {STYLE}
        assert "named like a secret: docs/.env." in " ".join(case.notes)


def test_only_the_arms_with_the_skill_get_its_own_files_at_their_path_in_the_project(repo):
    script = f"{SKILL}/scripts/go.sh"
    project(repo, f"Run {script}.", {script: "old"}).write({script: "new"})
    assert workspaces(plan(repo)) == {NEW: {script: "new"}, PREVIOUS: {script: "old"}, NONE: {}}


def test_a_skill_for_other_projects_gets_no_files_until_the_project_links_to_it(repo):
    project(repo, at="skills/a")
    assert given(repo) == {}
    assert f"no trial gets them: {STYLE}." in notes(repo)
    link(repo, ".claude/skills", "../skills")
    assert given(repo) == {STYLE: "good\n"}


def test_an_edit_draws_previous_with_the_version_of_the_base(repo):
    project(repo).write({"README.md": "edited"})
    assert (changed(repo), set(workspaces(plan(repo)))) == (set(), {NEW, NONE})
    experiment = plan(repo.write({STYLE: "bad\n"}))
    assert changed(repo) == {SKILL}
    assert workspaces(experiment) == {
        NEW: {STYLE: "bad\n"},
        PREVIOUS: {STYLE: "good\n"},
        NONE: {STYLE: "bad\n"},
    }
    assert f"+++ b/(project)/{STYLE}" in experiment.git.diff
    assert experiment.messages.warnings == (f"The edit changes {STYLE}, which the skill depends on.",)


@pytest.mark.parametrize("body", [FOLLOW, "Follow `docs/`.", "Follow docs/*.md."])
def test_a_deletion_draws_previous(repo, body):
    project(repo, body).git("rm", "-q", STYLE)
    assert changed(repo) == {SKILL}
    assert workspaces(plan(repo)) == {NEW: {}, PREVIOUS: {STYLE: "good\n"}, NONE: {}}


def test_a_link_that_points_elsewhere_is_an_edit(repo):
    link(repo, "guide.md", STYLE)
    project(repo, "Follow guide.md.").git("rm", "-q", "guide.md")
    link(repo, "guide.md", "README.md")
    assert changed(repo) == {SKILL}
    assert workspaces(plan(repo))[PREVIOUS] == {"guide.md": "good\n"}


def test_converted_line_ends_are_no_edit(repo):
    project(repo, files={".gitattributes": "docs/* text eol=crlf"})
    repo.write({STYLE: "good\r\n", "README.md": "edited"})
    assert (changed(repo), set(workspaces(plan(repo)))) == (set(), {NEW, NONE})


def test_an_edit_on_the_base_alone_is_not_blamed_on_the_branch(repo):
    project(repo).git("branch", "feature")
    repo.write({STYLE: "better\n"}).commit().git("checkout", "-q", "feature")
    experiment = plan(repo)
    assert (set(workspaces(experiment)), experiment.messages.uncompared) == ({NEW, NONE}, ())


def test_a_companion_gets_its_files_too(repo):
    files = {".claude/skills/b/SKILL.md": skill_md("b", FOLLOW)}
    project(repo, "Use b.", files | {f"{CASE}/case.md": "---\nskills: [b]\n---\n## Prompt\nGo.\n"})
    repo.write({STYLE: "bad\n"})
    assert changed(repo) == {SKILL, ".claude/skills/b"}
    assert workspaces(plan(repo))[PREVIOUS] == {STYLE: "good\n"}


@pytest.mark.parametrize(
    "own",
    [
        {f"fixture/{STYLE}": "own"},
        {"fixture/docs": "a file where the project has a folder"},
        {"setup.sh": f"echo own > {STYLE}"},
        {"Dockerfile": f"FROM skilltrial-base\nRUN echo own > /workspace/{STYLE}"},
    ],
)
def test_an_edit_to_a_file_that_every_case_replaces_does_not_pass(repo, own):
    project(repo, files={f"{CASE}/{path}": content for path, content in own.items()}).write({STYLE: "bad\n"})
    experiment = plan(repo)
    assert (changed(repo), set(workspaces(experiment))) == ({SKILL}, {NEW, NONE})
    assert f"The edit to {STYLE} was not measured" in experiment.messages.uncompared[0]

    experiment = plan(repo.write(case_files(f"tests/{SKILL}/two")))
    assert (PREVIOUS in workspaces(experiment), experiment.messages.uncompared) == (True, ())
    assert "their own files there: one." in experiment.messages.warnings[0]


def test_a_folder_that_the_fixture_has_too_is_not_mixed_with_the_projects(repo):
    project(repo, "The code is in `src/`.", {"src/app.c": "", f"{CASE}/fixture/src/task.c": ""})
    experiment = plan(repo.write({"src/app.c": "edited"}))
    assert workspaces(experiment) == {NEW: {"src/task.c": ""}, NONE: {"src/task.c": ""}}
    assert "The edit to src/app.c is not measured" in experiment.messages.warnings[0]


def test_a_large_folder_gives_its_markdown_and_a_large_file_is_reported(repo, monkeypatch):
    monkeypatch.setattr(search, "MAX_FILE_BYTES", 100)
    pictures = {f"docs/{number}.png": "" for number in range(search.MAX_FOLDER_FILES)}
    project(repo, "Read docs/ and data.csv.", pictures | {"data.csv": "x" * 101})
    assert set(given(repo)) == {STYLE}
    assert "only Markdown files can be given" in notes(repo)
    repo.write({"data.csv": "y" * 101})
    assert changed(repo) == {SKILL}
    assert "The edit to data.csv was not measured" in plan(repo).messages.uncompared[0]


def test_a_nested_project_gives_its_own_file_where_the_root_has_one_too(repo):
    project(repo, f"{FOLLOW} See README.md.", {f"web/{STYLE}": "web"}, at=f"web/{SKILL}")
    assert given(repo) == {STYLE: "web", "README.md": "About.\n"}
    assert "a file nearer to the skill" in plan(repo.write({STYLE: "bad"})).messages.uncompared[0]


def test_blame_names_the_hunk_of_the_projects_file(repo):
    project(repo, files={STYLE: "good\n\n\n\nEnd.\n"})
    repo.write({STYLE: "bad\n\n\n\nThe end.\n", f"{SKILL}/SKILL.md": skill_md("a", f"{FOLLOW} Be brief.")})
    done = cli_in_process(
        repo, "blame", "a", "--agent-command", f"cat {STYLE}", "--sandbox", REUSING, "--json"
    )
    assert done.returncode == 0, done.stderr
    hunks = [(hunk["file"], hunk["guilty"]) for hunk in json.loads(done.stdout)["hunks"]]
    assert hunks == [("SKILL.md", False), (STYLE, True), (STYLE, False)]


def test_the_files_are_not_among_the_agents_changes(repo):
    project(repo).write({STYLE: "good too\n"})
    agent = f"cat {STYLE}; echo done > out.txt"
    options = ("--agent-command", agent, "--sandbox", "worktree", "--trials", 1)
    done = cli_in_process(repo, "run", "a", *options, real_sandboxes=True)
    assert done.returncode == 0, done.stderr
    (case,) = repo.report("a.bundle.json")["cases"]
    runs = [trial["run"] for trial in case["trials"]]
    assert sorted(run["answer"].strip() for run in runs) == ["good", "good too", "good too"]
    assert {change["path"] for run in runs for change in run["changes"]} == {"out.txt"}
    assert STYLE in (repo.root / "tests/.reports/a.html").read_text()


PLUGIN = {
    "kit/.claude-plugin/plugin.json": '{"name": "kit"}',
    "kit/hooks/hooks.json": '{"hooks": {"Stop": [{"command": "${CLAUDE_PLUGIN_ROOT}/bin/stop.sh"}]}}',
    "kit/bin/stop.sh": "",
    "kit/agents/reviewer.md": "",
    "kit/lib/rules.py": "",
    "kit/lib/.env": "TOKEN=1",
    "kit/evals/key.md": "",
    "kit/README.md": "",
    "kit/skills/b/SKILL.md": skill_md("b", "Idle."),
}


def test_a_plugins_skill_gets_its_subagent_and_the_scripts_of_the_hooks(repo):
    project(repo, "Go.", PLUGIN, at="kit/skills/a", front="agent: reviewer\n")
    assert set(contents(load(repo, "a")[0].task.plugin.files)) == {"agents/reviewer.md", "bin/stop.sh"}
    assert "kit/skills/a" in changed(repo.write({"kit/bin/stop.sh": "exit 2"}))
    assert PREVIOUS in workspaces(plan(repo))


def test_a_script_that_can_compute_a_path_gets_all_that_the_plugins_skills_share(repo):
    script = {"kit/skills/a/go.py": "sys.path.append(Path(__file__).parents[2] / 'lib')"}
    project(repo, "Run go.py.", PLUGIN | script, at="kit/skills/a")
    files = contents(load(repo, "a")[0].task.plugin.files)
    assert set(files) == {"agents/reviewer.md", "bin/stop.sh", "lib/rules.py"}
    assert changed(repo.write({"kit/README.md": "edited"})) == set()
    for edit in (lambda: repo.write({"kit/lib/rules.py": "edited"}), (repo.root / "kit/lib/rules.py").unlink):
        edit()
        assert (changed(repo), PREVIOUS in workspaces(plan(repo))) == ({"kit/skills/a"}, True)
