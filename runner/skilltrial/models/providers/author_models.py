"""Chooses the author's default model, which is more capable than the model under test where one is known."""

import re
from collections.abc import Collection, Mapping

from skilltrial.errors import UserError
from skilltrial.gateway import model_names
from skilltrial.models.providers import claude_names, env_vars, openai, openai_compatible, registry

LOCAL = "SmolLM3-3B"

_OPENAI = "gpt-6-sol"
_SMALLER_OPENAI_MODEL = re.compile(r"gpt-.*-(?:luna|terra|mini|nano)\b")
_NEXT_CLAUDE = {"haiku": "sonnet", "sonnet": "opus"}


def default_model(
    under_test: str | None, environ: Mapping[str, str], dialects: Collection[str], *, allow_local: bool
) -> str | None:
    """Return the author's model, given the value of --model and the dialects of the author's agent.

    Without `allow_local`, return None if there is no hosted model. Raises `UserError` if the user seems to
    expect a hosted model and has none.
    """
    if registry.is_local(under_test):
        if allow_local:
            return LOCAL
    elif under_test and can_reach(under_test, dialects):
        return _more_capable(under_test, environ)
    model = default_hosted_model(environ, dialects)
    if model or not allow_local:
        return model
    registry.refuse_unsupported_clouds(environ)
    if env_vars.in_ci(environ):
        raise UserError(
            "there is no API key, and the local model is not the default when the variable CI is set; "
            f"set {registry.default_key_variable()}, or pass --author-model {LOCAL}"
        )
    return LOCAL


def default_hosted_model(
    environ: Mapping[str, str], dialects: Collection[str] = registry.CLIENT_DIALECTS
) -> str | None:
    """Return the author's model for the credentials in the environment, or None if they give no model."""
    if access := registry.find_access(None, environ, dialects):
        return _more_capable(access.model, environ)
    if env_vars.get(environ, openai.KEY_VARIABLE) and _uses_official_openai(environ):
        return f"{openai_compatible.PREFIX}:{_OPENAI}"
    return None


def can_reach(model: str, dialects: Collection[str]) -> bool:
    """Return False if the model is served by a provider of Claude, and none has one of these dialects."""
    return not _is_claude(model) or any(each.serves_claude for each in registry.hosted_providers(dialects))


def _more_capable(model: str, environ: Mapping[str, str]) -> str:
    """Return the next larger model of the same provider, or the same model if none is known."""
    name = model_names.api_name(model).lower()
    provider = model_names.provider_prefix(model)
    prefix = f"{provider}:" if provider else ""
    if _SMALLER_OPENAI_MODEL.match(name) and _uses_official_openai(environ):
        return prefix + _OPENAI
    if _is_claude(model):
        for family, larger in _NEXT_CLAUDE.items():
            if family in name:
                return prefix + larger
    return model


def _is_claude(model: str) -> bool:
    """Return whether the model is Claude. An OpenAI-compatible server has its own names, and never counts."""
    if model_names.provider_prefix(model) == openai_compatible.PREFIX:
        return False
    return model_names.is_claude(model) or model_names.api_name(model).lower() in claude_names.ALIASES


def _uses_official_openai(environ: Mapping[str, str]) -> bool:
    """Return whether calls to an OpenAI API go to OpenAI itself."""
    url = env_vars.get_url(environ, openai.URL_VARIABLE)
    return not url or openai.is_official_api(url)
