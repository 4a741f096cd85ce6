"""The command line. Each command imports what it needs only when it runs, so that `--help` is fast."""

import atexit
import gc
import os
import platform
import sys
import traceback
from typing import NoReturn

import click

from skilltrial import interrupts
from skilltrial.cli import everyday, improve, investigate, options, plumbing, publish
from skilltrial.cli.help import SectionedGroup
from skilltrial.console import terminal
from skilltrial.errors import ExitCode, RunStopped, SandboxError, UserError
from skilltrial.version import __version__


@click.group(
    cls=SectionedGroup,
    sections={
        "Everyday commands": [*everyday.COMMANDS, improve.improve],
        "Investigate a result": investigate.COMMANDS,
        "Publish a result": publish.COMMANDS,
        "Plumbing, for scripts and CI": plumbing.COMMANDS,
    },
    context_settings={"help_option_names": ["-h", "--help"]},
)
@options.verbose_flag
@click.version_option(__version__, prog_name="skilltrial")
def skilltrial() -> None:
    """Find out whether an agent skill helps, and whether your edit broke it.

    Run `skilltrial COMMAND --help` for a command's options.

    \b
    Example:
      skilltrial init my-skill
      skilltrial run my-skill
    """


def _fail(message: str, status: ExitCode) -> NoReturn:
    terminal.error(message)
    sys.exit(status)


def main() -> NoReturn:
    """Run the command line, and exit with the status that the command returns, or 0 if it returns None.

    Every error is printed as one line, without a traceback.
    """
    if platform.system() == "Windows":
        _fail("skilltrial does not run on Windows itself: use WSL 2 and install it there.", ExitCode.USAGE)
    # Most objects that a command creates live until it ends, so frequent garbage collection only costs time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # The interpreter would otherwise collect every object as it exits.
    interrupts.install_handlers()
    try:
        sys.exit(skilltrial.main(prog_name="skilltrial", standalone_mode=False) or ExitCode.PASSED)
    except click.ClickException as error:
        error.show()
        sys.exit(ExitCode.USAGE)
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted", ExitCode.INTERRUPTED)
    except (UserError, SandboxError) as error:
        _fail(str(error), ExitCode.USAGE)
    except RunStopped as error:
        _fail(str(error), ExitCode.INCONCLUSIVE)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), ExitCode.USAGE)
    except Exception as error:
        import logging

        logging.getLogger(__name__).debug("unexpected error:", exc_info=True)
        if os.environ.get("SKILLTRIAL_DEBUG"):
            traceback.print_exc()
        _fail(
            f"this is a bug in skilltrial: {error!r}. Run with --verbose to see the traceback.",
            ExitCode.FAULT,
        )
