"""A pod for each box, in the namespace of the user's kubeconfig. Kubernetes does the scheduling."""

from importlib.util import find_spec

from skilltrial.errors import UserError

if find_spec("kubernetes") is None:
    raise UserError(
        "--sandbox kubernetes needs the Kubernetes client; install skilltrial with its `kubernetes` extra: "
        "pip install 'skilltrial[kubernetes]'"
    )

from skilltrial.sandboxes.kubernetes.sandbox import KubernetesSandbox

__all__ = ["KubernetesSandbox"]
