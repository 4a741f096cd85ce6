"""A stand-in for a network plug-in that enforces policies, as nftables rules in the cluster's own network.

It knows egress rules with `matchLabels` alone, and passes over namespaces whose name starts with `open-`, so
that one cluster shows both kinds.
"""

import json
import ssl
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

TLS = ssl.create_default_context(cafile="cert.pem")
HEADERS = {"Authorization": f"Bearer {Path('tokens.csv').read_text().split(',')[0]}"}


def listed(path):
    request = urllib.request.Request(f"{sys.argv[1]}/{path}?resourceVersion=0", headers=HEADERS)
    with urllib.request.urlopen(request, context=TLS, timeout=10) as response:
        return json.load(response)["items"]


def addresses(pods, namespace, selector):
    return [
        pod["status"]["podIP"]
        for pod in pods
        if pod["metadata"]["namespace"] == namespace
        and pod["status"].get("podIP")
        and pod["status"]["phase"] in ("Pending", "Running")
        and selector.get("matchLabels", {}).items() <= pod["metadata"].get("labels", {}).items()
    ]


def rules(pods, policies):
    allowed, dropped = [], []
    for policy in policies:
        namespace, spec = policy["metadata"]["namespace"], policy["spec"]
        if namespace.startswith("open-") or "Egress" not in spec["policyTypes"]:
            continue
        peers = [peer for rule in spec.get("egress", ()) for peer in rule.get("to", ())]
        targets = [
            address
            for peer in peers
            if "podSelector" in peer
            for address in addresses(pods, namespace, peer["podSelector"])
        ]
        for source in addresses(pods, namespace, spec["podSelector"]):
            allowed += [f"ip saddr {source} ip daddr {target} accept" for target in targets]
            dropped.append(f"ip saddr {source} drop")
    return "\n".join(["ct state established accept", *allowed, *dropped])


def main():
    applied = None
    while True:
        time.sleep(0.4)
        try:
            wanted = rules(listed("api/v1/pods"), listed("apis/networking.k8s.io/v1/networkpolicies"))
        except OSError:
            continue
        if wanted != applied:
            chains = "".join(
                f"chain on_{hook} {{ type filter hook {hook} priority 0\n{wanted}\n}}\n"
                for hook in ("forward", "input")
            )
            script = f"table ip policies\ndelete table ip policies\ntable ip policies {{\n{chains}}}\n"
            subprocess.run(["nft", "-f", "-"], input=script, text=True, check=True)
            applied = wanted


if __name__ == "__main__":
    main()
