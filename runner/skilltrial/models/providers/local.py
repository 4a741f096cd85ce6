"""The provider for the small open models that the runner serves on this machine. They need no key."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from skilltrial import extras
from skilltrial.models.local import pins
from skilltrial.models.providers.access import LocalModelSpec, ModelAccess
from skilltrial.models.providers.protocol import Provider
from skilltrial.tree import digest_of

if TYPE_CHECKING:
    from skilltrial.models.local.runtimes import LlamaRuntime

MODEL = pins.DEFAULT.name

_REQUIRED_MODULES = ("gguf", "huggingface_hub", "ml_dtypes", "rattler", "safetensors")
_DIALECT = "messages"


class LocalProvider(Provider):
    """Serves the models in `pins.MODELS` on loopback, in the Messages API."""

    dialects = (_DIALECT,)
    keyless = True

    def owns(self, model: str) -> bool:
        """Return whether the name is `local` or that of a pinned model."""
        return pins.find_model(model) is not None

    def access(self, model: str | None, environ: Mapping[str, str]) -> ModelAccess:
        """Return access to a local model. Nothing is downloaded or started yet."""
        pinned = pins.find_model(model or "local")
        assert pinned
        return ModelAccess(pinned.name, local_model=_spec(pinned, pins.cache_folder()))


@cache
def _spec(model: pins.PinnedModel, folder: Path) -> LocalModelSpec:
    """Choose the model's runtime and return its spec. It is cached, so the agent and the judge share it."""
    # These are slow to import, and a run on a hosted model does not need them.
    from skilltrial.models.local import runtimes
    from skilltrial.models.local.server import LlamaServer

    runtime = runtimes.choose(folder)
    make_server = partial(LlamaServer, model=model, runtime=runtime)
    return LocalModelSpec(
        _DIALECT, identity(model, runtime), require_libraries, make_server, model.can_call_tools
    )


def identity(model: pins.PinnedModel, runtime: LlamaRuntime) -> str:
    """Return a text that names everything that affects the model's answers.

    It is part of the keys of stored trials, so any change to its format makes those trials run again.
    """
    settings = [f"context={model.context}"]
    settings += [f"{name}={value}" for name, value in pins.SAMPLING.items()]
    if model.template_path:
        settings.append(f"template={digest_of(model.template_path.read_text())}")
    # Builds differ in how they parse a tool call, and trials on a slow build can run out of time.
    if runtime.build:
        settings.append(f"runtime={runtime.build}")
    return f"{model.repository}@{model.revision} {model.quantization} {' '.join(settings)}"


def require_libraries(alternative: str) -> None:
    """Raise `UserError` unless the `local` extra is installed. The message also suggests `alternative`."""
    extras.require("local", _REQUIRED_MODULES, "the local model's runtime", alternative)
