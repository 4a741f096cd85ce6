"""Connects a case's simulated user to its model for the length of one trial."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from attrs import frozen

from skilltrial.engine import redaction
from skilltrial.engine.trial.sandbox_setup import SandboxSetup
from skilltrial.gateway import Gateway, Upstream
from skilltrial.models.providers.access import ModelAccess
from skilltrial.sandboxes.protocol import SandboxProvider
from skilltrial.settings import Settings
from skilltrial_core.records.bundle import UserActivity

if TYPE_CHECKING:
    from skilltrial.gateway.session import GatewaySession
    from skilltrial.user.simulated_user import SimulatedUser


@frozen
class UserSession:
    """The simulated user of one trial, and the gateway session that its model calls use."""

    user: SimulatedUser
    gateway_session: GatewaySession

    @property
    def activity(self) -> UserActivity:
        """Return the record of the user's replies and of their cost."""
        return UserActivity(self.user.replies, self.user.cut_short, self.gateway_session.usage)


@frozen
class UserSessionFactory:
    """Opens a `UserSession` for each trial whose case has a simulated user."""

    gateway: Gateway
    upstream_for: Callable[[ModelAccess], Upstream]
    access: ModelAccess | None  # the judge's model, which also acts as the user
    sandbox_provider: SandboxProvider  # with a Claude subscription, the user's calls run in a sandbox
    settings: Settings

    @contextmanager
    def open(self, setup: SandboxSetup) -> Iterator[UserSession]:
        """Open a session for a `with` block.

        The user has its own gateway session, so its calls count neither in the arm's tokens nor as evidence
        that the skill was loaded.
        """
        # These are slow to import, and most cases have no simulated user.
        from skilltrial.user import model_calls
        from skilltrial.user.redactor import TranscriptRedactor
        from skilltrial.user.simulated_user import SimulatedUser

        access = self.access
        assert access and setup.user and setup.hidden_from_user
        with self.gateway.session(self.upstream_for(access), access.model) as session:
            ask_model: model_calls.AskModel
            if access.subscription:
                ask_model = partial(model_calls.ask_via_cli, self.sandbox_provider, session)
            else:
                ask_model = partial(model_calls.ask_via_api, session)
            mask = redaction.mask_for_tasks(self.settings, [setup.task], [setup.skill])
            redactor = TranscriptRedactor(setup.task, setup.user.brief, setup.hidden_from_user, mask)
            yield UserSession(SimulatedUser(setup.user, redactor, ask_model, small=access.local), session)
