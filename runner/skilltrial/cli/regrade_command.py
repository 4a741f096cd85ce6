import click

from skilltrial.cli import options


@click.command("regrade")
@click.argument("names", metavar="[SKILL]...", nargs=-1, shell_complete=options.complete_skill)
@options.add(but=("case", "changed", "dry-run", "fresh", "stop-early", "shard", "max-age"))
@options.json_flag
def command(names: tuple[str, ...], as_json: bool, **_: object) -> int:
    """Apply today's rubric, verifier and judge to the trials of the last run.

    No agent runs, so the agent, its model and the number of trials are those of that run, whatever
    the options say. With no SKILL, every skill that has a report is regraded.

    \b
    Example:
      skilltrial regrade axi-review --judge-model claude-sonnet-4-5
    """
    from skilltrial.cli import regrading

    return regrading.regrade(names, as_json=as_json)
