"""The settings of a run, after flags, environment variables and skilltrial.toml are combined."""

from pathlib import Path

from attrs import frozen

from skilltrial import sandboxes
from skilltrial.errors import UserError

DEFAULT_TIMEOUT = 600.0


@frozen(kw_only=True)
class Settings:
    """The value of every shared option. `app/options.py` describes each field, under its flag's name."""

    agent: str | None = None
    agent_command: str | None = None
    agent_env: tuple[str, ...] = ()
    model: str | None = None
    judge_model: str | None = None
    author_agent: str | None = None
    author_command: str | None = None
    author_model: str | None = None
    author_timeout: float | None = None
    case: tuple[str, ...] = ()
    trials: int = 5
    invoke: str = "forced"
    base: str | None = None
    jobs: int | None = None
    timeout: float | None = None
    sandbox: str = sandboxes.DEFAULT
    image: str | None = None
    gate: str = "regression"
    accept_unmeasured: tuple[str, ...] = ()
    changed: bool = False
    budget: float | None = None
    price: tuple[str, ...] = ()
    dry_run: bool = False
    fresh: bool = False
    store: Path | None = None
    max_age: float = 30
    confirm: bool = False
    stop_early: bool = False
    quick: bool = False
    skip_none: bool = False
    shard: tuple[int, int] | None = None
    out: Path | None = None
    allow_root: bool = False
    allow_network: bool = False
    allow_open_network: bool = False
    allow_skill_commands: bool = False

    def __attrs_post_init__(self) -> None:
        if self.skip_none and self.gate == "helps":
            raise UserError(
                "--gate helps needs trials without the skill, but --skip-none leaves those out. "
                "Give only one of the two options."
            )

    @property
    def confirming(self) -> bool:
        """Return whether a suspected regression is tested again on fresh trials."""
        return self.confirm or self.gate == "regression"

    @property
    def open_network(self) -> bool:
        """Return whether trials may run in a sandbox that cannot block their network access."""
        return self.allow_open_network and sandboxes.traits(self.sandbox).network_may_be_open

    def seconds_for(self, case_timeout: float | None) -> float:
        """Return a trial's timeout: --timeout if it is given, else the case's own, else the default."""
        return self.timeout or case_timeout or DEFAULT_TIMEOUT
