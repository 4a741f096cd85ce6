import pytest

from skilltrial.app.workflow import plan, planner
from skilltrial.ci import event
from skilltrial.errors import UserError
from skilltrial.reporter import SILENT
from skilltrial.sources.repository import Repository
from support.actions import Hub
from support.repos import skill_md

KEY = {"ANTHROPIC_API_KEY": "set"}


def skill(name, body="first"):
    return {
        f"skills/{name}/SKILL.md": skill_md(name, f"{name} {body}"),
        f"tests/skills/{name}/one/case.md": f"## Prompt\nDo {name}.\n\n## Rubric\n- Good.\n",
    }


@pytest.fixture
def hub(tmp_path):
    hub = Hub(tmp_path)
    hub.origin.write(skill("a") | skill("b") | {"skills/bare/SKILL.md": skill_md("bare", "x")}).commit()
    return hub


def planned(hub, clone=None, secrets=KEY, **choices):
    environ = hub.event | secrets
    defaults = {
        "gate": "regression",
        "run_options": "",
        "base_ref": None,
        "everything": False,
        "cases_per_job": 20,
    }
    return planner.make_plan(
        Repository((clone or hub.checkout()).root), event.read(environ), environ, SILENT, **defaults | choices
    )


def names(made):
    return [member.skill for job in made.jobs for member in job.members]


def test_a_pull_request_is_compared_with_the_commit_that_it_was_merged_into(hub):
    hub.branch().write(skill("a", "edited") | {"skills/bare/SKILL.md": skill_md("bare", "y")}).commit()
    hub.pull_request()
    base = hub.tip("main")
    hub.origin.write(skill("b", "main moves on")).commit()
    made = planned(hub)
    assert (names(made), made.base, made.without_cases) == (["a"], base, ("bare",))


def test_an_instruction_file_is_planned_if_it_has_cases_and_is_not_named_if_it_has_none(hub):
    case = {"tests/api/AGENTS.md/one/case.md": "## Prompt\nDo it.\n\n## Rubric\n- Good.\n"}
    hub.origin.write({"api/AGENTS.md": "Rules.\n@style.md\n", "api/style.md": "old"} | case).commit()
    hub.branch().write({"api/style.md": "new", "CLAUDE.md": "Other rules.\n"}).commit()
    hub.pull_request()
    made = planned(hub)
    assert (names(made), made.without_cases, made.unrun) == (["api/AGENTS.md"], (), ())


def test_history_is_fetched_until_the_bases_own_edits_are_told_apart(hub):
    hub.branch().write(skill("a", "edited")).commit()
    hub.origin.git("switch", "-q", "main")
    hub.origin.write(skill("b", "edited on main")).commit()
    hub.add_empty_commits(55)
    hub.start("push", "refs/heads/topic", before="0" * 40)
    made = planned(hub)
    assert (names(made), made.base) == (["a"], hub.tip("main"))


def test_a_push_to_the_default_branch_covers_all_of_its_commits(hub):
    before = hub.tip()
    hub.origin.write(skill("b", "edited")).commit().write({"README.md": "later"}).commit()
    hub.start("push", before=before)
    made = planned(hub)
    assert (names(made), made.base) == (["b"], before)


@pytest.mark.parametrize(
    ("name", "payload"), [("push", {"before": "0" * 40}), ("push", {"before": "1" * 40}), ("schedule", {})]
)
def test_with_no_known_change_every_skill_runs_against_its_own_commit(hub, name, payload):
    hub.start(name, **payload)
    hub.origin.write(skill("a", "pushed since")).commit()
    made = planned(hub)
    assert (names(made), made.base) == (["a", "b"], made.commit)


def test_a_merge_queue_names_its_own_base(hub):
    base = hub.tip()
    hub.branch().write(skill("b", "edited")).commit()
    hub.start("merge_group", "refs/heads/topic", merge_group={"base_sha": base})
    assert names(planned(hub)) == ["b"]


def test_outside_github_the_base_is_origins_default_branch_or_the_one_given(hub):
    hub.origin.git("tag", "old")
    hub.origin.write(skill("b", "edited on main")).commit()
    hub.branch().write(skill("a", "edited")).commit().git("switch", "-q", "main")
    assert names(planned(hub, hub.checkout("topic"))) == ["a"]
    assert names(planned(hub, hub.checkout("topic"), base_ref="old")) == ["a", "b"]
    with pytest.raises(UserError, match="cannot be fetched"):
        planned(hub, hub.checkout("topic"), base_ref="--upload-pack=false")


def test_a_renamed_skill_is_pointed_at_its_old_store(hub):
    hub.start("schedule")
    old = plan.job_matrix(planned(hub))["include"][0]
    hub.branch().git("mv", "skills/a", "skills/z")
    hub.origin.git("mv", "tests/skills/a", "tests/skills/z")
    hub.origin.write({"skills/z/SKILL.md": skill_md("z", "a first")}).commit()
    hub.pull_request()
    (row,) = plan.job_matrix(planned(hub))["include"]
    assert (row["name"], row["former_store"]) == ("z", old["store"])
    assert row["store"] != old["store"]


def test_a_missing_secret_skips_on_a_fork_and_is_an_error_at_home(hub):
    hub.branch().write(skill("a", "edited")).commit()
    hub.pull_request(fork=True)
    made = planned(hub, secrets={"ANTHROPIC_API_KEY": ""})
    assert (made.jobs, made.skipped) == ((), ("a",))
    hub.pull_request()
    assert planned(hub, secrets={"GITHUB_ACTOR": "dependabot[bot]"}).skipped == ("a",)
    with pytest.raises(UserError, match="no API key"):
        planned(hub, secrets={})


def test_a_skill_that_a_fork_did_not_change_does_not_block_it(hub):
    hub.branch().write(skill("a", "edited") | {"skills/bare/SKILL.md": skill_md("bare", "y")}).commit()
    hub.pull_request(fork=True)
    made = planned(hub, secrets={}, everything=True)
    assert (made.skipped, [row.key for row in made.unrun], made.without_cases) == (("a",), ["a"], ("bare",))


def test_a_maintainers_run_measures_only_the_reviewed_commit_and_only_in_containers(hub):
    hub.branch().write(skill("a", "edited")).commit()
    hub.pull_request(fork=True)
    reviewed, merge = plan.ReviewedCommit(7, hub.tip("topic")), "refs/pull/7/merge"
    hub.start("workflow_dispatch")
    made = planned(hub, hub.checkout(merge), reviewed=reviewed)
    assert (names(made), made.base, made.reviewed) == (["a"], hub.tip("main"), reviewed)
    with pytest.raises(UserError, match="read the secrets"):
        planned(hub, hub.checkout(merge), reviewed=reviewed, run_options="--sandbox worktree")
    with pytest.raises(UserError, match="full id"):
        planned(hub, hub.checkout(merge), reviewed=plan.ReviewedCommit(7, reviewed.commit[:12]))

    hub.origin.git("switch", "-q", "topic")
    hub.origin.write(skill("a", "pushed after the review")).commit()
    hub.pull_request(fork=True)
    hub.start("workflow_dispatch")
    with pytest.raises(UserError, match="newer commits"):
        planned(hub, hub.checkout(merge), reviewed=reviewed)


def test_the_plan_holds_the_budget_from_any_source(hub):
    hub.start("schedule")
    clone = hub.checkout()
    plans = {
        "options": planned(hub, clone, KEY | {"SKILLTRIAL_BUDGET": ""}, run_options="--budget 0.3"),
        "environment": planned(hub, clone, KEY | {"SKILLTRIAL_BUDGET": "0.3"}),
        "file": planned(
            hub, clone.write({"skilltrial.toml": "budget = 0.3"}), KEY | {"SKILLTRIAL_BUDGET": ""}
        ),
    }
    for source, made in plans.items():
        shares = [(len(job.members), job.share) for job in made.jobs]
        assert (made.budget, shares) == (0.3, [(2, 1)]), source


@pytest.mark.parametrize("budget", [0.3, 5, 20, 100, 1e6])
@pytest.mark.parametrize("counts", [[3], [3, 20, 21, 68], [68] * 300 + [1] * 700])
def test_the_jobs_shares_add_up_to_the_budget_and_a_skill_keeps_its_store(counts, budget):
    members = [plan.JobSkill(f"s{n}", f"skills/s{n}", f"s{n}", count) for n, count in enumerate(counts)]

    def store_of_the_first(jobs):
        rows = plan.job_matrix(plan.WorkflowPlan(commit="c", base="b", gate="none", jobs=jobs))["include"]
        assert len({row["store"] for row in rows}) == len(jobs)
        return [row["store"] for row, job in zip(rows, jobs, strict=True) if members[0] in job.members]

    jobs = plan.with_budget_shares(plan.group_for_budget(members, 20, budget))
    assert sum(job.share for job in jobs) == pytest.approx(1)
    assert {member for job in jobs for member in job.members} == set(members)
    assert len(jobs) <= (1 if budget < 10 else min(256, 2 * budget / 5))
    if counts[0] <= 20:
        assert store_of_the_first(jobs) == store_of_the_first(
            plan.group_for_budget([*members[:0:-2], members[0]], 20, budget)
        )


def test_a_fork_still_runs_what_needs_no_secret(hub):
    verified = {
        "tests/skills/b/one/case.md": "## Prompt\nGo.\n",
        "tests/skills/b/one/verifier/verify.sh": "true",
    }
    hub.branch().write(skill("a", "edited") | verified).commit()
    hub.pull_request(fork=True)
    made = planned(hub, secrets={}, run_options="--agent-command 'cat -'")
    assert (names(made), made.skipped, made.options) == (["b"], ("a",), ("--agent-command", "cat -"))


def test_bad_options_fail_the_plan_and_not_every_job(hub):
    hub.start("schedule")
    clone = hub.checkout()
    for words in ("--trails 3", "--out elsewhere", "--trials 0", "a", "--model 'open"):
        with pytest.raises(UserError, match="--options: "):
            planned(hub, clone, run_options=words)


def test_the_event_that_checks_out_the_base_is_refused():
    with pytest.raises(UserError, match="Trigger the workflow on pull_request"):
        event.read({"GITHUB_EVENT_NAME": "pull_request_target"})


@pytest.mark.parametrize("counts", [[], [3, 20, 21, 68], [68] * 100, [68] * 256, [1] * 257, [30] * 1000])
def test_every_skill_is_dealt_once_and_the_matrix_stays_within_its_limit(counts):
    members = [plan.JobSkill(f"s{n}", f"skills/s{n}", f"s{n}", count) for n, count in enumerate(counts)]
    jobs = plan.split_into_jobs(members, 20)
    assert len(jobs) <= 256
    shards = {member: [] for member in members}
    for job in jobs:
        for member in job.members:
            shards[member].append(job.shard)
    for dealt in shards.values():
        assert dealt in ([None], [f"{n}/{len(dealt)}" for n in range(1, max(2, len(dealt)) + 1)])
    if len(counts) == 4:
        assert [len(dealt) for dealt in shards.values()] == [1, 1, 2, 4]
    rows = plan.job_matrix(plan.WorkflowPlan(commit="c", base="b", gate="none", jobs=jobs))["include"]
    assert len({row["store"] for row in rows}) == len(jobs)
