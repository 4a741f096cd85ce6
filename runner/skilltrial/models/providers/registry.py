"""Lists the providers, and chooses the one that serves a model.

To add a provider, write a module with a subclass of `Provider` and list it in `_PROVIDERS`.
"""

from collections.abc import Collection, Iterable, Mapping

from skilltrial.errors import UserError
from skilltrial.gateway import model_names
from skilltrial.models.providers import anthropic, clouds, env_vars, local, openai, openai_compatible
from skilltrial.models.providers.access import ModelAccess
from skilltrial.models.providers.protocol import Provider

# The first provider that can serve a model is used. Error messages recommend the first one of a dialect.
_PROVIDERS: tuple[Provider, ...] = (
    anthropic.AnthropicProvider(),
    clouds.BedrockProvider(),
    clouds.VertexProvider(),
    openai_compatible.OpenAICompatibleProvider(),
    openai.OpenAIProvider(),
    local.LocalProvider(),
)
CREDENTIAL_VARIABLES = tuple(name for provider in _PROVIDERS for name in provider.withheld_variables)
CLIENT_DIALECTS = ("messages",)  # The dialects in which `ModelClient` makes the runner's own calls.
# Claude Code's variables that select a cloud for which skilltrial has no provider.
_UNSUPPORTED_CLOUDS = ("CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_MANTLE", "CLAUDE_CODE_USE_ANTHROPIC_AWS")


def hosted_providers(dialects: Collection[str] = CLIENT_DIALECTS) -> list[Provider]:
    """Return the providers of hosted models that speak any of these dialects, the preferred one first."""
    return [provider for provider in _PROVIDERS if _speaks(provider, dialects) and not provider.keyless]


def find_access(
    model: str | None, environ: Mapping[str, str], dialects: Collection[str]
) -> ModelAccess | None:
    """Return access to the model in one of these dialects, or None if no provider is set up for it.

    The model's name chooses the provider first, then a variable that selects one, and then any key.
    """
    if model and not model_names.api_name(model).strip():
        raise UserError(f"`{model}` names no model; write the model's name after the colon")
    hosted = hosted_providers(dialects)
    selected = [provider for provider in hosted if provider.is_selected(environ)]
    for provider in _owners(model) or selected or hosted:
        if _speaks(provider, dialects) and (access := provider.access(model, environ)):
            return access
    return None


def serves_claude(model: str | None, environ: Mapping[str, str], dialects: Collection[str]) -> bool:
    """Return whether the model's name, or else a key in the environment, selects a provider of Claude."""
    claude_providers = [provider for provider in hosted_providers(dialects) if provider.serves_claude]
    if owners := _owners(model):
        return any(provider in claude_providers for provider in owners)
    return any(provider.has_key(environ) for provider in claude_providers)


def setup_advice(model: str | None, environ: Mapping[str, str], dialects: Collection[str]) -> str:
    """Return what the user must do to use this model, as a clause for an error message."""
    hosted = hosted_providers(dialects)
    for owner in _owners(model):
        if owner in hosted:
            return owner.advice
    others = [provider for provider in hosted_providers() if not provider.serves_claude]
    if model and any(provider.has_key(environ) or provider.has_url(environ) for provider in others):
        return f"{hosted[0].advice}, write {openai_compatible.PREFIX}:{model} to use an OpenAI API"
    return hosted[0].advice


def refuse_unsupported_clouds(environ: Mapping[str, str]) -> None:
    """Raise `UserError` if the environment selects a cloud that has no provider.

    That user expects Claude, and must not get the local model without asking for it.
    """
    for name in _UNSUPPORTED_CLOUDS:
        if env_vars.is_enabled(environ, name):
            raise UserError(
                f"{name} is not supported; set ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY to that cloud's "
                "URL and key, or pass --model local"
            )


def keyless_access(dialects: Collection[str]) -> ModelAccess | None:
    """Return the model to use when no key is set, or None if there is none in these dialects."""
    for provider in _PROVIDERS:
        if provider.keyless and _speaks(provider, dialects):
            return provider.access(None, {})
    return None


def is_local(model_name: str | None) -> bool:
    """Return whether the name is that of a model that the runner serves on this machine."""
    return any(provider.keyless for provider in _owners(model_name))


def judge_access(model: str | None, environ: Mapping[str, str]) -> ModelAccess:
    """Return access to the judge's model, or raise `UserError`.

    If no model is named, a hosted one is preferred. The local model is the last choice, and never in CI.
    """
    if access := find_access(model, environ, CLIENT_DIALECTS):
        return access
    advice = f"{setup_advice(model, environ, CLIENT_DIALECTS)}, or pass --judge-model local"
    if model:
        raise UserError(f"the judge {model} needs a key: {advice}")
    for provider in hosted_providers():
        if access := provider.fallback_judge(environ):
            return access
    refuse_unsupported_clouds(environ)
    if env_vars.in_ci(environ):
        raise UserError(
            f"a rubric or a simulated user needs a judge model, and this CI job has no API key: {advice}"
        )
    access = keyless_access(CLIENT_DIALECTS)
    assert access
    return access


def secrets_to_withhold(agents: Iterable[ModelAccess | None], judge: ModelAccess | None) -> set[str]:
    """Return the credentials of the run's models, which --agent-env must not pass to an agent.

    An OpenAI key that only the judge uses is left out, because the user's own agent may need it.
    """
    accesses = list(agents)
    if judge and model_names.provider_prefix(judge.model) != openai_compatible.PREFIX:
        accesses.append(judge)
    secrets: set[str] = set()
    for access in accesses:
        if access and access.upstream:
            secrets |= access.upstream.secrets
    return secrets


def default_key_variable() -> str:
    """Return the name of the variable to recommend to a user who has set no key."""
    return hosted_providers()[0].key_variables[0]


def check_ready(
    accesses_by_role: Mapping[str, ModelAccess], *, budget: float | None, dry_run: bool
) -> list[str]:
    """Check that the models can be used, without calling them, and return the warnings to show.

    Raises `UserError` if a library is missing, or if there is a budget and a model has no price.
    """
    warnings = []
    for access in accesses_by_role.values():
        if budget is not None:
            _require_price(access)
        if access.require_libraries and not dry_run:
            access.require_libraries()
        if access.local_model and not dry_run:
            access.local_model.require_libraries(f"set {default_key_variable()}")
        if access.warning:
            warnings.append(access.warning)
    return warnings


def _require_price(access: ModelAccess) -> None:
    """Raise `UserError` unless the model has a price, which a budget needs."""
    if access.upstream and access.upstream.has_price(access.model):
        return
    if access.local:
        advice = "run without --budget"
    else:
        advice = f"give its price in dollars per million tokens with --price '{access.model}=INPUT,OUTPUT'"
    raise UserError(f"--budget cannot be enforced, because no price is known for {access.model}; {advice}")


def _owners(model: str | None) -> list[Provider]:
    """Return the providers that the model's name alone selects."""
    return [provider for provider in _PROVIDERS if model and provider.owns(model)]


def _speaks(provider: Provider, dialects: Collection[str]) -> bool:
    """Return whether the provider supports at least one of these dialects."""
    return any(dialect in dialects for dialect in provider.dialects)
