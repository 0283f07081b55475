"""A policy engine: each namespace that a QuotaPolicy names must have a ResourceQuota.

Usage: python controller.py NAMESPACE, where NAMESPACE is the one in which the agent keeps policies.
"""

import sys
from datetime import UTC, datetime
from typing import Any

from kubernetes import client, config, watch

GROUP, VERSION, PLURAL = "example.com", "v1", "quotapolicies"


def judge(core: client.CoreV1Api, spec: dict[str, Any]) -> tuple[str, str]:
    try:
        lacking = [
            name for name in sorted(set(spec["namespaces"])) if not core.list_namespaced_resource_quota(name).items
        ]
        if lacking and spec["remediationAction"].lower() != "enforce":
            return "NonCompliant", f"no ResourceQuota in {', '.join(lacking)}"
        for name in lacking:
            core.create_namespaced_resource_quota(name, {"metadata": {"name": "quota"}, "spec": {"hard": spec["hard"]}})
    except client.ApiException as error:
        return "Unknown", f"the API server answered {error.status}; check the namespaces and the controller's rights"
    return "Compliant", "every namespace has a ResourceQuota"


def report(custom: client.CustomObjectsApi, policy: dict[str, Any], state: str, text: str) -> None:
    metadata, status, message = policy["metadata"], policy.get("status", {}), f"{state}; {text}"
    history = status.get("history", [])
    if status.get("observedGeneration") == metadata["generation"] and history and history[0]["message"] == message:
        return  # No change, no write. Our own write comes back as an event, and ends here.
    entry = {"lastTimestamp": datetime.now(UTC).isoformat(), "message": message}
    status = {"compliant": state, "observedGeneration": metadata["generation"], "history": [entry, *history][:10]}
    try:
        custom.replace_namespaced_custom_object_status(
            GROUP, VERSION, metadata["namespace"], PLURAL, metadata["name"], policy | {"status": status}
        )
    except client.ApiException as error:
        if error.status not in (404, 409):  # It has gone or changed, and the watch will say so.
            raise


def main(namespace: str) -> None:
    config.load_config()
    core, custom = client.CoreV1Api(), client.CustomObjectsApi()
    while True:
        # A new watch starts with every policy, so each is judged again every 30 seconds.
        listing = custom.list_namespaced_custom_object
        events = watch.Watch().stream(
            listing, GROUP, VERSION, namespace, PLURAL, resource_version="0", timeout_seconds=30
        )
        for event in events:
            if event["type"] != "DELETED":
                report(custom, event["object"], *judge(core, event["object"]["spec"]))


if __name__ == "__main__":
    main(sys.argv[1])
