"""Compares what the API servers hold of a chaos run with what the pure decisions say that they should."""

import json

from e2e.chaos.git import CLUSTERS
from e2e.chaos.policies import CLUSTER, SITE, TIER
from muster_common import clock
from muster_common.api import names
from muster_common.api.revision import StoredRevision
from muster_common.objects import Key
from muster_hub.fleet.replica import ReplicaKey
from muster_hub.fleet.routes import PlacementKey
from muster_hub.preview.apply import object_id
from muster_hub.preview.simulation import SimulatedHub

_AUTHORED = ("Policy", "PolicySet", "PlacementBinding", "Placement", "ManagedClusterSetBinding")


class Snapshot:
    """The run's objects on the hub and the clusters at one moment."""

    def __init__(self, proxied, namespace):
        hub, self.namespace = proxied.hub, namespace
        self._inputs = [obj for kind in _AUTHORED for obj in hub.list(kind, namespace)]
        self._inputs += hub.list("ManagedCluster") + hub.list("ManagedClusterSet")
        self._decisions = hub.list("PlacementDecision", namespace)
        self._revisions = hub.list("ControllerRevision", namespace, labels=names.REVISION_OF)
        self._orders = [o for o in hub.list("RemovalOrder") if o["spec"]["policy"].startswith(f"{namespace}.")]
        self._site = hub.get("ConfigMap", "site", namespace)["data"]["value"]
        self.held = {}
        """By role, cluster and name: `replica` on the hub, and `mirror`, `template` and `object` on the cluster."""
        for cluster in CLUSTERS:
            server = proxied.servers[cluster]
            self._take("replica", cluster, hub.list("Policy", cluster), f"{namespace}.")
            self._take("mirror", cluster, server.list("Policy", cluster), f"{namespace}.")
            self._take("template", cluster, server.list("ConfigurationPolicy", cluster), f"{namespace}-")
            self._take("object", cluster, server.list("ConfigMap", namespace), "")
        self.uids = {which: obj["metadata"]["uid"] for which, obj in self.held.items()}
        self.roots = self._of_kind("Policy")

    @property
    def may_have_orphans(self):
        reported = (c.get("status", {}).get("orphanedPolicies", ()) for c in self._of_kind("ManagedCluster"))
        return any(orphan["name"].startswith(f"{self.namespace}.") for found in reported for orphan in found) or any(
            names.ORPHANED in obj["metadata"].get("labels", {}) for obj in self.held.values()
        )

    def save(self, path):
        held = {" ".join(which): obj for which, obj in self.held.items()}
        path.write_text(json.dumps({"hub": [*self._inputs, *self._orders], **held}, indent=1))

    def differences(self):
        """Lists what is not yet as it should be. It is empty once the fleet has converged."""
        # It schedules afresh, so the stored decisions are checked, not trusted.
        fleet = SimulatedHub({object_id(obj): obj for obj in self._inputs}, clock.now()).fleet
        for revision in self._revisions:
            fleet.observe(None, StoredRevision.read(revision))
        found = [*self._wrong_decisions(fleet)]
        found += [
            f"{c['metadata']['name']} is tainted" for c in self._of_kind("ManagedCluster") if c["spec"].get("taints")
        ]
        allowed = set()
        for root in self.roots:
            key = Key(self.namespace, root["metadata"]["name"])
            found += [f"{key.name}: {difference}" for difference in self._wrong_with(root, key, fleet)]
            for cluster in (cluster for cluster in CLUSTERS if fleet.is_placed(ReplicaKey(key, cluster))):
                allowed |= {("replica", cluster, key.name), ("mirror", cluster, key.name)}
                allowed |= {("template", cluster, self._name_of(t)) for t in root["spec"]["policy-templates"]}
        for role, cluster, name in self.held:
            if role != "object" and (role, cluster, name) not in allowed:
                found.append(f"{name}: its {role} is still there for {cluster}")
        found += [f"the order {order['metadata']['name']} is still there" for order in self._orders]
        return found

    def _name_of(self, template):
        return template["objectDefinition"]["metadata"]["name"].removeprefix(f"{self.namespace}-")

    def _take(self, role, cluster, objects, prefix):
        for obj in objects:
            if (name := obj["metadata"]["name"]).startswith(prefix):
                self.held[role, cluster, name.removeprefix(prefix)] = obj

    def _of_kind(self, kind):
        return [obj for obj in self._inputs if obj["kind"] == kind]

    def _wrong_decisions(self, fleet):
        for name in (obj["metadata"]["name"] for obj in self._of_kind("Placement")):
            pages = (page for page in self._decisions if page["metadata"]["name"].startswith(f"{name}-"))
            stored = {entry["clusterName"] for page in pages for entry in page.get("status", {}).get("decisions", ())}
            if stored != (scheduled := set(fleet.listed(PlacementKey("Placement", self.namespace, name)))):
                yield f"Placement {name} lists {stored}, not {scheduled}"

    def _wrong_with(self, root, key, fleet):
        status, expected = root.get("status", {}), {}
        if status.get("observedGeneration") != root["metadata"]["generation"]:
            yield "its status is of an earlier generation"
            return
        for cluster in CLUSTERS:
            if wanted := fleet.wanted(replica := ReplicaKey(key, cluster)):
                spec = self._rendered(wanted.spec, cluster)
                yield from self._undelivered(key.name, cluster, spec, reserved=_reserved_by(root))
                violations = [*self._violations(cluster, spec)]
                if spec["remediationAction"] == "enforce":
                    yield from (f"{name} is not enforced on {cluster}" for name, possible in violations if possible)
                green = "Compliant" if fleet.version(replica) is fleet.roots[key] else "Unknown"
                expected[cluster] = "NonCompliant" if violations else green
            elif fleet.is_placed(replica):
                expected[cluster] = "Unknown"
        entries = (entry for entry in status.get("status", ()) if entry.get("reason") != "Excluded")
        if (shown := {entry["clustername"]: entry["compliant"] for entry in entries}) != expected:
            yield f"its status shows {shown}, not {expected}: {status.get('status')}"
        phase = status.get("rollout", {}).get("phase")
        if phase == "Progressing" and any(group.clusters for group in fleet.groups(key)) and expected:
            yield f"its rollout has not ended: {status['rollout']}"
        verdicts = set(expected.values())
        verdict = "Compliant" if verdicts == {"Compliant"} else None
        if "NonCompliant" in verdicts:
            verdict = "NonCompliant"
        elif phase in ("Halted", "RolledBack"):
            verdict = "Pending"
        if status.get("compliant") != verdict:
            yield f"it is {status.get('compliant')}, not {verdict}: {status.get('conditions')}"

    def _rendered(self, spec, cluster):
        [labels] = (
            c["metadata"]["labels"] for c in self._of_kind("ManagedCluster") if c["metadata"]["name"] == cluster
        )
        text = json.dumps(spec)
        for template, value in ((SITE, self._site), (CLUSTER, cluster), (TIER, labels["tier"])):
            text = text.replace(json.dumps(template), json.dumps(value))
        return json.loads(text)

    def _undelivered(self, name, cluster, spec, *, reserved):
        for role in ("replica", "mirror"):
            if self.held.get((role, cluster, name), {}).get("spec") != spec:
                yield f"its {role} for {cluster} is not as wanted"
        for template in spec["policy-templates"]:
            which, definition = ("template", cluster, self._name_of(template)), template["objectDefinition"]
            stored = self.held.get(which, {}).get("spec", {})
            wanted = (spec["remediationAction"], _objects_in(definition["spec"]))
            if (stored.get("remediationAction"), _objects_in(stored)) != wanted:
                yield f"its template {which[2]} on {cluster} is not as wanted"
            # Until its record has passed on, a moved object may yet be pruned.
            related = self.held.get(which, {}).get("status", {}).get("relatedObjects", ())
            pending = (entry for entry in related if entry.get("compliant") == "Pending")
            if waiting := [entry for entry in pending if entry["object"]["metadata"]["name"] not in reserved]:
                yield f"its template {which[2]} on {cluster} is waiting to prune: {waiting}"

    def _violations(self, cluster, spec):
        """The name of each object that is not as the policy wants, and whether it could be."""
        for template in spec["policy-templates"]:
            for wanted in _objects_in(template["objectDefinition"]["spec"]):
                name, possible = wanted["metadata"]["name"], wanted["metadata"]["namespace"] == self.namespace
                stored = self.held.get(("object", cluster, name), {}).get("data", {})
                if not (possible and wanted["data"].items() <= stored.items()):
                    yield name, possible


def _reserved_by(root):
    """The names of the objects that a stopped rollout wants. One that is older than it stays until the next edit."""
    if root["status"].get("rollout", {}).get("phase") not in ("Halted", "RolledBack"):
        return set()
    specs = (template["objectDefinition"]["spec"] for template in root["spec"]["policy-templates"])
    return {obj["metadata"]["name"] for spec in specs for obj in _objects_in(spec)}


def _objects_in(spec):
    return [entry["objectDefinition"] for entry in spec.get("object-templates", ())]
