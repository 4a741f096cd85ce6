"""The provider for `openai:NAME`, which lets a caller of the Messages API use a model behind an OpenAI API.

`adapter.py` chooses between the two OpenAI APIs. `chat.py` and `responses.py` translate to each of them, and
`messages.py` builds the translated reply.
"""

from collections.abc import Mapping

from attrs import evolve

from skilltrial.errors import UserError
from skilltrial.gateway import model_names
from skilltrial.models.providers import openai
from skilltrial.models.providers.access import ModelAccess
from skilltrial.models.providers.protocol import Provider

PREFIX = "openai"
DEFAULT_JUDGE = f"{PREFIX}:gpt-6-luna"

_DIALECT = "messages"


class OpenAICompatibleProvider(Provider):
    """Serves models at OpenAI, or at the server in OPENAI_BASE_URL, by translating each call."""

    dialects = (_DIALECT,)
    key_variables = (openai.KEY_VARIABLE,)
    url_variable = openai.URL_VARIABLE
    serves_claude = False

    @property
    def advice(self) -> str:
        """Return what the user must set to use this provider."""
        return f"set {openai.KEY_VARIABLE}, or set {openai.URL_VARIABLE} to a server that needs no key"

    def owns(self, model: str) -> bool:
        """Return whether the name starts with `openai:`."""
        return model_names.provider_prefix(model) == PREFIX

    def access(self, model: str | None, environ: Mapping[str, str]) -> ModelAccess | None:
        """Return access if the model's name has the prefix, and a key or a base URL is set."""
        if not model or not self.owns(model):
            return None
        upstream = openai.find_upstream(environ)
        if upstream is None:
            return None
        from skilltrial.models.providers.openai_compatible.adapter import OpenAIAdapter

        adapter = OpenAIAdapter(upstream.credential, upstream.headers)
        name = f"{PREFIX}:{model_names.without_prefix(model)}"
        return ModelAccess(name, evolve(upstream, api=_DIALECT, adapter=adapter))

    def fallback_judge(self, environ: Mapping[str, str]) -> ModelAccess | None:
        """Return `DEFAULT_JUDGE` if a key is set. Raises `UserError` if the key is for another server."""
        if not self.has_key(environ):
            return None
        if self.has_url(environ):
            raise UserError(
                f"a rubric needs a judge: name a model of the server at {openai.URL_VARIABLE} with "
                f"--judge-model {PREFIX}:NAME, or pass --judge-model local"
            )
        return self.access(DEFAULT_JUDGE, environ)
