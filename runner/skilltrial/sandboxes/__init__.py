"""Where trials run. A new sandbox is one module, and one line in `_SANDBOXES`."""

import importlib
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING

from skilltrial.errors import UserError

if TYPE_CHECKING:
    from skilltrial.sandboxes.protocol import Sandbox

_SANDBOXES = {
    "docker": "DockerSandbox",
    "worktree": "WorktreeSandbox",
    "kubernetes": "KubernetesSandbox",
}
NAMES = tuple(_SANDBOXES)


def create(
    name: str,
    *,
    image: str | None = None,
    say: Callable[[str], None],
    allow_open_network: bool = False,
) -> "Sandbox":
    """Starts nothing yet. A sandbox is given those of the options that its class names."""
    if name not in _SANDBOXES:
        raise UserError(f"there is no sandbox called {name!r}; choose one of {', '.join(NAMES)}")
    kind: Callable[..., Sandbox] = getattr(importlib.import_module(f"{__name__}.{name}"), _SANDBOXES[name])
    options = {"image": image, "say": say, "allow_open_network": allow_open_network}
    return kind(**{key: value for key, value in options.items() if key in inspect.signature(kind).parameters})
