"""Prints one trial for `skilltrial show`."""

from pathlib import Path

from skilltrial.app.commands.export import ExportedFiles
from skilltrial.app.commands.show import SelectedTrial, to_document
from skilltrial.console import terminal
from skilltrial.paths import display_path
from skilltrial_core.records import codec
from skilltrial_core.render import formatting
from skilltrial_core.render.trial_text import trial_text
from skilltrial_core.text import join_names, plural

_MAX_PATHS = 3  # in one warning


def show_trial(
    selected: SelectedTrial, exported: ExportedFiles | None, folder: Path | None, *, as_json: bool
) -> None:
    """Print a trial and, if its files were exported to `folder`, what was written and what was not."""
    if as_json:
        terminal.show_json(codec.to_data(to_document(selected, exported.written if exported else None)))
    else:
        side = selected.side
        title = f"{selected.bundle.skill}, {selected.case.name}, trial {selected.row.number} of {side.arm}"
        terminal.show_paragraph(f"{title}: {side.label}", "title")
        terminal.show_paragraph(", ".join(_run_details(selected)), "detail")
        text = trial_text(selected.case, side, selected.pairs, selected.bundle.invocation.subject_kind)
        for line in ["", *text.split("\n")]:
            is_heading = bool(line) and not line.startswith(" ")
            terminal.show(line, "heading" if is_heading else None)
    if exported and folder:
        for reason, paths in exported.left_out.items():
            terminal.warn(f"not written, because {reason}: {join_names(paths, _MAX_PATHS)}")
        terminal.say(f"Wrote {plural(len(exported.written), 'file')} to {display_path(folder)}.")


def _run_details(selected: SelectedTrial) -> list[str]:
    """Return who ran the trial and, as far as they are known, its time, duration, tokens and cost."""
    details = [str(selected.bundle.solver(selected.side.arm))]
    run = selected.side.trial.run if selected.side.trial else None
    if run is None:
        return details
    details.append(formatting.timestamp(run.finished_at))
    if run.seconds is not None:
        details.append(formatting.duration(run.seconds))
    if run.usage.tokens:
        details.append(plural(run.usage.tokens.total, "token"))
    if run.usage.cost_usd is not None:
        details.append(formatting.usd(run.usage.cost_usd))
    return details
