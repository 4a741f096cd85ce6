"""Defines the base class of the providers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from skilltrial.models.providers import env_vars
from skilltrial.models.providers.access import ModelAccess


class Provider(ABC):
    """A place that serves models, such as Anthropic's API, Amazon Bedrock or this machine."""

    dialects: tuple[str, ...]  # Keys of the gateway's `dialects.BY_NAME`.
    key_variables: tuple[str, ...] = ()  # The variables that may hold its credential, the usual one first.
    withheld_variables: tuple[str, ...] = ()  # --agent-env never passes these, whichever provider a run uses.
    url_variable: str | None = None  # The variable that overrides its base URL.
    keyless = False  # It needs no key, so it is the fallback when none is set.
    serves_claude = True

    # Messages use this to name its models, as in "needs the name of {a_model}".
    a_model = "a model"

    @property
    def advice(self) -> str:
        """Return what the user must do to use this provider, as a clause for an error message."""
        return f"set {self.key_variables[0]}"

    def owns(self, model: str) -> bool:
        """Return whether the model's name alone selects this provider, as a `bedrock:` prefix does."""
        return False

    def is_selected(self, environ: Mapping[str, str]) -> bool:
        """Return whether the environment selects this provider for every model that no provider owns."""
        return False

    def fallback_judge(self, environ: Mapping[str, str]) -> ModelAccess | None:
        """Return a judge to prefer to the local model. Only a provider with no default model needs one."""
        return None

    def has_key(self, environ: Mapping[str, str]) -> bool:
        """Return whether the environment has a credential for this provider."""
        return any(env_vars.get(environ, name) for name in self.key_variables)

    def has_url(self, environ: Mapping[str, str]) -> bool:
        """Return whether the environment overrides this provider's base URL."""
        return bool(self.url_variable and env_vars.get(environ, self.url_variable))

    @abstractmethod
    def access(self, model: str | None, environ: Mapping[str, str]) -> ModelAccess | None:
        """Return access to the model, or to the default model. Return None if the provider is not set up."""
