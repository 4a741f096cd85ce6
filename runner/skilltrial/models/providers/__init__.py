"""The providers, which turn a model's name and the environment variables into access to that model."""

from skilltrial.models.providers.access import LocalServers
from skilltrial.models.providers.registry import (
    CREDENTIAL_VARIABLES,
    check_ready,
    default_key_variable,
    is_local,
    judge_access,
    secrets_to_withhold,
)

__all__ = [
    "CREDENTIAL_VARIABLES",
    "LocalServers",
    "check_ready",
    "default_key_variable",
    "is_local",
    "judge_access",
    "secrets_to_withhold",
]
