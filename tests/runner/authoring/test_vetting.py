"""Drafted cases are checked, piloted and chosen, with a scripted agent."""

from types import SimpleNamespace

import pytest

import skilltrial
from skilltrial.app.request import make_request
from skilltrial.app.running import open_run_context
from skilltrial.app.vetting import Vetter
from skilltrial.engine.plan import ArmPlan
from skilltrial.reporter import SILENT
from skilltrial.sources import cases, subjects
from skilltrial.sources.repository import Repository
from skilltrial_core.analysis.case_choice import PilotResult
from skilltrial_core.records.provenance import CaseSource, KeptAs, Provenance
from support.drafts import BODY, CASES, SKILL, checked, draft
from support.in_process import use_folder_sandboxes
from support.model_server import ModelServer, known_winner, verdict
from support.repos import Repo
from support.trials import reuse_worktree_trials

# The agent logs each run. It succeeds only at a task that says "easy", with or without the skill.
AGENT = 'read task; echo "${SKILL_DIR:-none} $task" >> %s; case $task in *easy*) echo fix/it;; esac'

SOUND = [
    checked("old", "Name a branch for the new search page.", source=CaseSource.DESCRIPTION),
    checked("crash", "Name a branch for the crash.", head="sections: ['## format', Nope]\nkept_as: guard"),
    checked("easy", "Name a branch for an easy task."),
    checked("overdone", "Do an easy rename.", head="overdoing: true"),
    checked("theirs", "Use the branch-name skill on an easy task.", source=CaseSource.CONVERTED),
]
FAULTY = {
    "passes when nothing was done": checked("vacuous", "Name one.", verify="true"),
    "fails on the reference solution": checked("unsolved", "Name two.", solve="echo other"),
    "exited with status 3": checked("broken-solution", "Name three.", solve="exit 3"),
    "only repeats the prompt": checked("told", "Call it fix/it.", verify='grep -qE "fix/(it)" "$ANSWER"'),
    "appears in the prompt": checked(
        "told-file", "Save a name. It should be fix/it.", verify="grep -q fix out", solve="echo fix/it > out"
    ),
    "set-up": draft("bad-setup", "Name four.", files={"setup.sh": "exit 1"}),
    "repeats the case crash": checked("again", "Please name a branch for the crash!"),
    "repeats the case old": checked("old-again", "Name a branch for the old case."),
    "asks for the network": checked("online", "Name five.", head="network: [example.invalid]"),
    "Add verifier/solve.sh": checked("unproven", "Name seven.", solve=None),
    "does not get input.txt": draft("misplaced", "Name eight.", files={"input.txt": "eight"}),
    "hard assertion cannot run": draft(
        "typo", "Name six.", rest="## Rubric\n- Good.\n## Hard assertion\n`fi`"
    ),
    "has no prompt": draft("unreadable", "", files={"case.md": "## Rubric\n- Good.\n"}),
}


def save(repo, name, files):
    repo.write({f"{CASES}/{name}/{entry.path}": entry.data for entry in files.entries})


def vetting(repo, drafts, wanted, needs_judge=False, **options):
    request = make_request({"sandbox": "worktree", **options}, SILENT, repo.root)
    (skill,) = subjects.discover(request.repo)
    with open_run_context(request, [ArmPlan("none", None)], needs_judge=needs_judge) as context:
        vetter = Vetter(context, request.repo, skill, [skill])
        faulty = {each.draft.name: each.reason for each in vetter.check(drafts)}
        return faulty, vetter.select(wanted)


@pytest.fixture(scope="module")
def vetted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vetting")
    repo, log = Repo(folder / "repo").write(SKILL), folder / "log"
    save(repo, "old", checked("old", "Name a branch for the old case.").files)
    repo.commit()
    with pytest.MonkeyPatch.context() as patch:
        use_folder_sandboxes(patch)
        faulty, selection = vetting(repo, [*SOUND, *FAULTY.values()], 4, agent_command=AGENT % log)
    return SimpleNamespace(repo=repo, faulty=faulty, selection=selection, log=log.read_text().splitlines())


@pytest.mark.parametrize("reason", FAULTY)
def test_a_faulty_draft_is_dropped_with_its_reason(vetted, reason):
    assert reason in vetted.faulty[FAULTY[reason].name]


def test_no_sound_draft_is_called_faulty(vetted):
    assert set(vetted.faulty) == {each.name for each in FAULTY.values()}


def test_hard_cases_and_one_guard_are_kept_and_a_converted_case_needs_no_pilot(vetted):
    assert {case.name: (case.provenance.kept_as, case.pilot) for case in vetted.selection.kept} == {
        "old-2": (KeptAs.HARD, PilotResult(0, 4)),
        "crash": (KeptAs.HARD, PilotResult(0, 4)),
        "overdone": (KeptAs.GUARD, PilotResult(4, 0)),
        "theirs": (None, None),
    }
    (dropped,) = vetted.selection.dropped
    assert dropped.draft.name == "easy"
    assert "passed every trial of its pilot" in dropped.reason


def test_the_pilot_never_has_the_skill(vetted):
    assert [line.split()[0] for line in vetted.log] == ["none"] * 16


def test_sections_that_no_case_exercises_are_named(vetted):
    assert vetted.selection.unexercised == ("Tickets",)


def test_a_kept_case_is_read_back_as_it_was_tried_with_the_provenance_that_was_observed(vetted):
    assert vetted.repo.git("status", "--porcelain") == ""
    for kept in vetted.selection.kept:
        save(vetted.repo, kept.name, kept.files)
    repo = Repository(vetted.repo.root)
    (skill,) = subjects.discover(repo)
    loaded = {case.name: case for case in cases.load(repo, skill, [skill])}
    assert all(loaded[kept.name] == kept.case for kept in vetted.selection.kept)
    assert loaded["crash"].provenance == Provenance(
        source=CaseSource.BODY, written_by="a-model", kept_as=KeptAs.HARD, sections=("Format",)
    )


def test_run_reuses_no_trial_of_the_pilot_but_a_second_pilot_does(tmp_path, monkeypatch):
    use_folder_sandboxes(monkeypatch)
    reuse_worktree_trials(monkeypatch)
    repo, log = Repo(tmp_path / "repo").write(SKILL).commit(), tmp_path / "log"
    for _ in range(2):
        _, selection = vetting(repo, SOUND[1:2], 1, agent_command=AGENT % log)
        assert len(log.read_text().splitlines()) == 4
    save(repo, "crash", selection.kept[0].files)
    skilltrial.run(["branch-name"], repo=repo.root, trials=2, sandbox="worktree", agent_command=AGENT % log)
    assert len(log.read_text().splitlines()) == 8


@pytest.mark.docker
def test_a_drafted_image_is_built_without_the_network(tmp_path):
    # The comment makes the step new, so that it is not taken from Docker's cache.
    only_loopback = f"RUN ! grep -q eth0 /proc/net/dev # {tmp_path}"
    drafts = [
        draft(name, f"Name a {name} branch.", files={"Dockerfile": f"FROM skilltrial-base\n{step}\n"})
        for name, step in {"offline": only_loopback, "broken": "RUN exit 7"}.items()
    ]
    repo = Repo(tmp_path).write(SKILL).commit()
    faulty, selection = vetting(repo, drafts, 2, sandbox="docker", agent_command="true")
    assert list(faulty) == ["broken"]
    assert "did not build" in faulty["broken"] and "--allow-network" in faulty["broken"]
    # Without a judge, nothing shows how hard a case with only a rubric is.
    assert [(case.name, case.provenance.kept_as) for case in selection.kept] == [("offline", None)]


def test_the_judge_decides_the_pilot_of_a_case_with_a_rubric(tmp_path, monkeypatch):
    def judge(request):
        if winner := known_winner(request):
            return verdict(request, winner)
        return verdict(request, "tie", held=[["easy" in request.text]] * 2)

    use_folder_sandboxes(monkeypatch)
    repo = Repo(tmp_path).write(SKILL).commit()
    drafts = [draft("plain", "Name an easy branch."), draft("tricky", "Name a tricky branch.")]
    with ModelServer(judge) as server:
        monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-made-up")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        _, selection = vetting(repo, drafts, 4, needs_judge=True, agent_command="echo $$")
        assert [case.pilot for case in selection.kept] == [PilotResult(4, 0), PilotResult(0, 4)]
        _, short = vetting(repo, drafts, 4, needs_judge=True, agent_command="echo $$", budget=1e-6)
    assert "budget" in short.stopped
    assert not short.kept and not short.dropped


def test_the_drafts_of_an_instruction_file_are_vetted_without_the_file(tmp_path, monkeypatch):
    use_folder_sandboxes(monkeypatch)
    repo = Repo(tmp_path).write({"AGENTS.md": BODY}).commit()
    drafts = [
        checked("sound", "Name a branch for the crash.", head="sections: Format"),
        checked("named", "Follow AGENTS.md, and name a branch."),
        checked("supplied", "Name a branch.", files={"fixture/AGENTS.md": "Be brief."}),
    ]
    faulty, selection = vetting(repo, drafts, 2, agent_command="test ! -e AGENTS.md || echo fix/it")
    assert "names the instruction file" in faulty["named"]
    assert "fixture has AGENTS.md" in faulty["supplied"]
    assert [(case.name, case.pilot) for case in selection.kept] == [("sound", PilotResult(0, 4))]
    assert "Tickets" in selection.unexercised and "Format" not in selection.unexercised


def test_a_draft_on_the_repository_is_tried_in_a_checkout(tmp_path):
    repo = Repo(tmp_path).write(SKILL | {"app.py": "old\n"}).commit()
    options = {"head": "repository: true", "solve": "sed -i s/old/new/ app.py"}
    drafts = [
        checked("sound", "Update the app.", verify="grep -q new app.py", **options),
        checked("vacuous", "Tidy the app.", verify="test -f app.py", **options),
    ]
    faulty, selection = vetting(repo, drafts, 2, agent_command="true")
    assert list(faulty) == ["vacuous"] and "passes when nothing was done" in faulty["vacuous"]
    assert [case.provenance.kept_as for case in selection.kept] == [KeptAs.HARD]
