import click

from skilltrial import terminal
from skilltrial.cli import options
from skilltrial.errors import Exit


@click.command("doctor")
@options.add("agent", "agent-command", "model", "judge-model", "image", "base")
@options.json_flag
def command(as_json: bool, **_: object) -> int:
    """Check git, Docker, the images, the key and the model, and give the fix for each.

    With a key, each model gets one call of a few tokens. Nothing is built or downloaded.

    \b
    Example:
      skilltrial doctor --model claude-sonnet-4-5
    """
    from attrs import asdict

    from skilltrial import doctor

    repo = options.repository_if_any()
    findings = list(doctor.examine(repo, options.settings(repo)))
    if as_json:
        terminal.show_json({"format": 1, "checks": [asdict(finding) for finding in findings]})
    else:
        terminal.show(terminal.table([["ok" if f.ok else "FAILED", f.name, f.detail] for f in findings]))
    return Exit.PASSED if all(finding.ok for finding in findings) else Exit.FAILED
