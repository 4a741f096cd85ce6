"""The provider for Anthropic's API, and for any server at ANTHROPIC_BASE_URL that is compatible with it."""

from collections.abc import Mapping

from skilltrial.gateway import Upstream
from skilltrial.models.providers import claude_names, env_vars
from skilltrial.models.providers.access import ModelAccess
from skilltrial.models.providers.protocol import Provider

_DIALECT = "messages"
_API_KEY = "ANTHROPIC_API_KEY"
_AUTH_TOKEN = "ANTHROPIC_AUTH_TOKEN"
_SUBSCRIPTION_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
_BASE_URL = "ANTHROPIC_BASE_URL"
_BOTH_SET_WARNING = (
    f"Both {_API_KEY} and {_AUTH_TOKEN} are set. This run uses {_API_KEY}, although Claude Code alone would "
    f"use {_AUTH_TOKEN}. Unset the one that you do not want to use."
)


class AnthropicProvider(Provider):
    """Serves Claude with an API key, an auth token or a subscription token, in that order of preference."""

    dialects = (_DIALECT,)
    key_variables = withheld_variables = (_API_KEY, _AUTH_TOKEN, _SUBSCRIPTION_TOKEN)
    url_variable = _BASE_URL

    @property
    def advice(self) -> str:
        """Return what the user must set to use this provider."""
        return f"set {_API_KEY} or {_SUBSCRIPTION_TOKEN}"

    def access(self, model: str | None, environ: Mapping[str, str]) -> ModelAccess | None:
        """Return access if a key is set. A named model at the user's own base URL needs no key."""
        custom_url = env_vars.get_url(environ, _BASE_URL)
        key_variable = env_vars.first_set(environ, self.key_variables)
        if not key_variable and not (model and custom_url):
            return None
        subscription = key_variable == _SUBSCRIPTION_TOKEN
        workspace_header = {} if subscription else {"anthropic-workspace-id": "ANTHROPIC_WORKSPACE_ID"}
        upstream = Upstream(
            _DIALECT,
            custom_url or "https://api.anthropic.com",
            env_vars.get_credential(environ, key_variable) if key_variable else None,
            bearer=key_variable in (_AUTH_TOKEN, _SUBSCRIPTION_TOKEN),
            headers=env_vars.get_headers(environ, "ANTHROPIC_CUSTOM_HEADERS", workspace_header),
        )
        both_set = key_variable == _API_KEY and env_vars.get(environ, _AUTH_TOKEN)
        return ModelAccess(
            claude_names.resolve(model or claude_names.DEFAULT_MODEL, environ),
            upstream,
            subscription=subscription,
            warning=_BOTH_SET_WARNING if both_set else None,
        )
