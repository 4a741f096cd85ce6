"""The commands that make results for other people: `eval`, `sign` and `rank`."""

from pathlib import Path

import click

from skilltrial.cli import options
from skilltrial.console import terminal

_PATH = click.Path(path_type=Path)
_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_TRUST_HELP = "A file of public keys. An eval that one of them signed is official. May be repeated."
_BASELINE_HELP = "An official eval, against which the trials without the skill are checked. May be repeated."


@options.command("eval")
@options.skill_argument
@options.grouped(
    click.option("--suite", required=True, metavar="ID", help="The ID or the path of the suite."),
    options.json_flag,
    advanced=[
        click.option("--baseline", "baselines", type=_EXISTING_FILE, multiple=True, help=_BASELINE_HELP),
        click.option("--trust", "keys", type=_EXISTING_FILE, multiple=True, help=_TRUST_HELP),
    ],
    shared=options.all_except(
        "accept-unmeasured", "changed", "confirm", "stop-early", "quick", "skip-none", "shard"
    ),
)
def eval_command(
    skill: str,
    suite: str,
    baselines: tuple[Path, ...],
    keys: tuple[Path, ...],
    as_json: bool,
    **shared: object,
) -> int:
    """Measure a skill's effect on a fixed suite of tasks.

    The suite runs with the skill and without it, and the changes in success and in tokens are saved. SKILL
    is a name, a folder, or a git URL with an optional #REF:FOLDER. The exit status says only whether the
    measurement is complete, so --gate has no effect.

    \b
    Example:
      skilltrial eval ./my-skill --suite bugfix --model claude-haiku-4-5
    """
    from skilltrial.app.commands.evaluate import evaluate
    from skilltrial.app.running import SavedDocument
    from skilltrial.console import answers, output

    outcome = evaluate(options.make_request(shared), skill, suite, baselines, keys)
    if not isinstance(outcome, SavedDocument):
        return output.show_dry_run(outcome, as_json=as_json)
    return answers.show_evaluation(outcome.document, outcome.path, as_json=as_json)


@options.command("sign")
@click.argument("paths", metavar="[EVAL]...", nargs=-1, type=_PATH)
@options.grouped(
    click.option(
        "--key",
        "key_file",
        type=_PATH,
        metavar="FILE",
        help="The Ed25519 private key to sign with, in OpenSSH or PEM format.",
    ),
    click.option(
        "--new-key", type=_PATH, metavar="FILE", help="Create a key in FILE and FILE.pub, and use it."
    ),
    options.json_flag,
)
def sign(paths: tuple[Path, ...], key_file: Path | None, new_key: Path | None, as_json: bool) -> None:
    """Sign evals, so that a ranking can treat them as official.

    EVAL is a file that `skilltrial eval` wrote, or a folder of them. Each file is signed in place. Whoever
    makes the ranking passes your public key to `skilltrial rank --trust`. If the key has a passphrase, set
    SKILLTRIAL_KEY_PASSPHRASE.

    \b
    Examples:
      skilltrial sign --new-key ~/.ssh/board
      skilltrial sign tests/.reports --key ~/.ssh/board
    """
    from attrs import asdict

    from skilltrial.app.commands.sign import sign
    from skilltrial.console.reporter import TerminalReporter
    from skilltrial.trust.keys import public_path

    report = sign(paths, TerminalReporter(), key_file=key_file, new_key=new_key)
    if as_json:
        terminal.show_json(asdict(report))
        return
    if new_key:
        terminal.show(
            f"Created {new_key}. Keep it secret, and give {public_path(new_key)} to the ranking's owner."
        )
    for path in report.signed:
        terminal.show(f"Signed {path} with {report.key}.")


@options.command("rank")
@click.argument("paths", metavar="[EVAL]...", nargs=-1, type=_PATH)
@options.grouped(
    click.option(
        "--popularity",
        type=_PATH,
        metavar="FILE",
        help="A JSON or CSV file with each skill's stars and installs.",
    ),
    click.option(
        "--github-stars",
        is_flag=True,
        help="Fetch the stars from GitHub, using GITHUB_TOKEN and GITHUB_API_URL.",
    ),
    click.option("--trust", "keys", type=_PATH, multiple=True, metavar="FILE", help=_TRUST_HELP),
    click.option("--baseline", "baselines", type=_PATH, multiple=True, metavar="EVAL", help=_BASELINE_HELP),
    click.option(
        "--out",
        type=click.Path(path_type=Path, file_okay=False),
        default="ranking",
        metavar="DIR",
        help="The folder for ranking.html and ranking.json. Default: ranking.",
    ),
    options.json_flag,
)
def rank(
    paths: tuple[Path, ...],
    popularity: Path | None,
    github_stars: bool,
    keys: tuple[Path, ...],
    baselines: tuple[Path, ...],
    out: Path,
    as_json: bool,
) -> None:
    """Rank skills by popularity and by measured effect.

    EVAL is a file that `skilltrial eval` wrote, or a folder of them. Each trust tier, suite, agent and model
    gets a table of its own. A skill that has popularity but no eval is listed as provisional.

    \b
    Example:
      skilltrial rank tests/.reports --popularity stars.csv --trust board.pub
    """
    from skilltrial.app.commands.rank import rank
    from skilltrial.console.reporter import TerminalReporter
    from skilltrial_core.records import codec
    from skilltrial_core.render import ranking_page

    ranking = rank(
        paths,
        TerminalReporter(),
        popularity=popularity,
        github_stars=github_stars,
        keys=keys,
        baselines=baselines,
        out=out,
    )
    if as_json:
        terminal.show_json(codec.to_data(ranking))
        return
    for title, rows in ranking_page.tables(ranking):
        terminal.show_paragraph(title, "heading")
        terminal.show_table(rows)
        terminal.show()
    terminal.show(f"Report: {out / 'ranking.html'}")


COMMANDS = [eval_command, sign, rank]
