"""The agent's side of membership. Agents that join and leave are extra ones, so the sandbox's own stay members."""

import asyncio
import json
import secrets
import subprocess
import threading
from base64 import b64decode
from contextlib import ExitStack, aclosing
from dataclasses import replace
from urllib.request import ProxyHandler, build_opener

import pytest

from e2e.harness import MUSTER, condition, config_map, config_policy, current, eventually, place, policy, states, unique
from e2e.harness.background import in_background, wait_for
from e2e.harness.network import HttpProxy
from muster_agent.registration.controller import IdentityController
from muster_agent.registration.hub_transport import open_hub_transport
from muster_agent.registration.identity import Identity, IdentitySecret
from muster_agent.registration.kubeconfig import Kubeconfig
from muster_cli.sandbox.ports import reserve_address
from muster_common.api import membership
from muster_common.api.cluster import ACCEPTED, AVAILABLE, JOINED
from muster_common.api.manifests import managed_api
from muster_common.errors import Forbidden
from muster_common.kube import connect
from muster_common.kube.credentials import inline_credentials
from muster_common.objects import NAMESPACES

GROUP = "policy.open-cluster-management.io"
CSR = "CertificateSigningRequest"


def manifest(kind, name, namespace=None, api_version="v1", **body):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def annotate(cluster, kind, name, namespace, key, value):
    cluster.patch(kind, name, namespace, {"metadata": {"annotations": {key: value}}})


def uid(obj):
    return obj["metadata"]["uid"]


def identity_in(cluster, namespace):
    secret = cluster.get("Secret", membership.IDENTITY_SECRET, namespace)
    return Kubeconfig.read(b64decode(secret["data"]["kubeconfig"]).decode())


def rotate(cluster, namespace):
    """Return the credentials before and after."""

    def settled():
        secret = cluster.get("Secret", membership.IDENTITY_SECRET, namespace)
        return membership.ROTATE not in secret["metadata"].get("annotations", {})

    eventually(settled)
    old = identity_in(cluster, namespace)
    annotate(cluster, "Secret", membership.IDENTITY_SECRET, namespace, membership.ROTATE, "now")
    eventually(settled)
    return old, identity_in(cluster, namespace)


def enforce(hub, namespace, cluster_name, **data):
    """Place a policy that keeps the ConfigMap `kept`, and return the root once it is compliant."""
    kept = config_map("kept", namespace, **data)
    template = config_policy(namespace, kept, remediation="enforce", pruneObjectBehavior="DeleteIfCreated")
    root = policy("p", namespace, template)
    hub.apply(root, place(root, [cluster_name]))
    eventually(lambda: states(hub, root) == {cluster_name: "Compliant"})
    return root


def repairs_drift(cluster, namespace):
    cluster.delete("ConfigMap", "kept", namespace)
    return eventually(lambda: cluster.get("ConfigMap", "kept", namespace))


class ExtraAgent:
    """An agent process that starts with no hub, in a namespace of its own."""

    def __init__(self, hub, cluster, log, stack):
        self.hub, self.cluster, self.log, self.stack = hub, cluster, log, stack
        self.name, self.home, self.health = unique("edge"), unique("agent"), reserve_address()
        cluster.create(manifest("Namespace", self.home))
        stack.callback(self._leave)
        self.start()

    def start(self):
        flags = [f"--kubeconfig={self.cluster.kubeconfig}", f"--namespace={self.home}", "--no-leader-elect"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen([*MUSTER, "agent", *flags, f"--health-address={self.health}"], stderr=log)
        eventually(self.is_ready)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def is_ready(self):
        try:
            build_opener(ProxyHandler({})).open(f"http://{self.health}/readyz", timeout=5).close()
        except OSError:
            return False
        return True

    def write_bootstrap_secret(self, auth="certificate", expiration="2999-01-01T00:00:00Z"):
        name, secret = secrets.token_hex(3), secrets.token_hex(8)
        fields = {
            "token-id": name,
            "token-secret": secret,
            "expiration": expiration,
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": membership.BOOTSTRAP_GROUP,
        }
        token = manifest("Secret", f"bootstrap-token-{name}", "kube-system", type="bootstrap.kubernetes.io/token")
        self.hub.create(token | {"stringData": fields})
        self.stack.callback(self.hub.delete, "Secret", f"bootstrap-token-{name}", "kube-system")
        self.token = f"{name}.{secret}"
        access = Kubeconfig.read(self.hub.kubectl("config", "view", "--flatten")).signed_in(token=self.token)
        data = {"kubeconfig": access.dump(), "cluster-name": self.name, "auth": auth}
        self.bootstrap = self.cluster.apply(manifest("Secret", membership.BOOTSTRAP_SECRET, self.home, stringData=data))

    def wait_for_phase(self, phase, text=""):
        """Waits for the agent to report this phase for the latest bootstrap Secret, and returns the agent's name."""
        version = self.bootstrap["metadata"]["resourceVersion"] if hasattr(self, "bootstrap") else ""

        def status():
            data = self.cluster.get("ConfigMap", membership.AGENT_STATUS, self.home)["data"]
            assert (data["phase"], data["bootstrap-version"]) == (phase, version), data
            assert text in data["message"]
            return data

        return eventually(status)["agent-name"]

    def requests(self):
        found = self.hub.list(CSR, labels=f"open-cluster-management.io/cluster-name={self.name}")
        return {request["metadata"]["name"]: uid(request) for request in found}

    def condition(self, kind):
        return condition(self.hub.get("ManagedCluster", self.name), kind)

    def join(self, muster, *flags, auth="certificate"):
        self.write_bootstrap_secret(auth)
        agent = self.wait_for_phase("WaitingForApproval", "awaits approval")
        muster("accept", self.name, "--agent", agent, *flags)
        assert self.wait_for_phase("Joined") == agent
        return agent

    def _leave(self):
        self.stop()
        print(self.log.read_text())
        self.hub.delete("ManagedCluster", self.name)
        for name in self.requests():
            self.hub.delete(CSR, name)
        for left in self.cluster.list("ConfigurationPolicy", self.name):
            self.cluster.patch(left["kind"], left["metadata"]["name"], self.name, {"metadata": {"finalizers": None}})
        for namespace in (self.home, self.name):
            self.cluster.delete("Namespace", namespace)


@pytest.fixture
def extra_agent(hub, namespace, tmp_path):
    with ExitStack() as stack:
        yield lambda cluster: ExtraAgent(hub, cluster, tmp_path / "agent.log", stack)


def test_an_agent_joins_is_locked_out_joins_again_and_leaves(extra_agent, muster, hub, cluster1, namespace):
    agent = extra_agent(cluster1)
    agent.wait_for_phase("WaitingForBootstrap")
    agent.write_bootstrap_secret(expiration="2001-01-01T00:00:00Z")
    agent.wait_for_phase("Failed", "token has expired")
    agent.write_bootstrap_secret()
    denied = agent.wait_for_phase("WaitingForApproval", f"muster accept {agent.name}")
    hub.kubectl("certificate", "deny", *agent.requests())
    agent.wait_for_phase("Failed", "was denied")

    agent.write_bootstrap_secret()
    first = agent.wait_for_phase("WaitingForApproval")
    assert first != denied
    requests = agent.requests()
    agent.stop()
    agent.write_bootstrap_secret()
    agent.start()
    assert agent.wait_for_phase("WaitingForApproval") == first
    hub.kubectl("certificate", "approve", membership.join_request_name(agent.name, first))  # This grants no roles.
    agent.wait_for_phase("WaitingForApproval", "roles")
    muster("accept", agent.name)
    agent.wait_for_phase("Joined")
    agent.write_bootstrap_secret()
    assert (agent.wait_for_phase("Joined"), agent.requests()) == (first, requests)
    root = enforce(hub, namespace, agent.name, size="1")
    assert [agent.condition(kind)["status"] for kind in (ACCEPTED, JOINED, AVAILABLE)] == ["True"] * 3
    assert "forbidden" not in agent.log.read_text()

    agent.stop()
    hub.patch("ManagedCluster", agent.name, {"spec": {"hubAcceptsClient": False}})
    eventually(lambda: hub.get("ClusterRoleBinding", f"muster:cluster:{agent.name}") is None)
    agent.start()
    agent.wait_for_phase("WaitingForApproval", "does not accept")
    kept = repairs_drift(cluster1, namespace)

    assert agent.join(muster, "--replace", auth="token") != first
    old, new = rotate(cluster1, agent.home)
    assert "" != old.token != new.token != ""
    enforce(hub, namespace, agent.name, size="2")
    assert uid(eventually(lambda: current(cluster1, kept)["data"] == {"size": "2"} and current(cluster1, kept))) == uid(
        kept
    )

    cluster1.patch("ConfigMap", "kept", namespace, {"metadata": {"finalizers": ["example.com/hold"]}})
    annotate(hub, "ManagedCluster", agent.name, None, membership.DETACHING, "prune")
    hub.delete("Policy", root["metadata"]["name"], namespace)
    eventually(lambda: agent.condition("PoliciesRemoved")["message"].endswith(f": ConfigurationPolicy {namespace}."))
    cluster1.patch("ConfigMap", "kept", namespace, {"metadata": {"finalizers": None}})
    eventually(lambda: agent.condition("PoliciesRemoved")["status"] == "True")
    assert current(cluster1, kept) is None
    assert not any(
        text in agent.log.read_text() for text in (agent.token, old.token, new.token, "PRIVATE", "Traceback")
    )


class PausedProxy(HttpProxy):
    """Opens no tunnel until `released` is set."""

    def __init__(self, url):
        super().__init__(url)
        self.dialled, self.released = threading.Event(), threading.Event()

    async def _admit(self, reader, writer):
        self.dialled.set()
        await asyncio.to_thread(self.released.wait, 60)
        return await super()._admit(reader, writer)


def test_a_bootstrap_secret_deleted_while_the_hub_is_asked_brings_no_cluster_back(hub, cluster1, namespace):
    name, controllers = unique("detached"), []
    admin = Kubeconfig.read(hub.kubectl("config", "view", "--flatten"))
    refused = Identity(identity_in(cluster1, membership.AGENT_NAMESPACE), name, "agent")
    cluster1.create(manifest("Secret", membership.IDENTITY_SECRET, namespace, data=IdentitySecret(refused).data()))

    async def run():
        async with (
            connect(cluster1.kubeconfig) as local,
            open_hub_transport(local) as transport,
            open_hub_transport(local) as candidate,
        ):
            controllers.append(IdentityController(local, namespace, transport, candidate, None))
            await controllers[0].run()

    with PausedProxy(admin.server) as proxy, ExitStack() as stack:
        stack.callback(hub.delete, "ManagedCluster", name)
        data = {"kubeconfig": replace(admin, proxy=f"http://127.0.0.1:{proxy.port}").dump(), "cluster-name": name}
        cluster1.create(manifest("Secret", membership.BOOTSTRAP_SECRET, namespace, stringData=data))
        with in_background(run()):
            eventually(proxy.dialled.is_set)
            cluster1.delete("Secret", membership.BOOTSTRAP_SECRET, namespace)
            eventually(lambda: controllers[0]._store.bootstrap_secret is None)
            proxy.released.set()
            status = eventually(lambda: cluster1.get("ConfigMap", membership.AGENT_STATUS, namespace))["data"]
        assert hub.get("ManagedCluster", name) is None
        assert "does not accept" in status["message"]


def test_a_certificate_rotates_with_no_restart(sandbox, hub, cluster1, namespace):
    pid = sandbox.processes.pid("agent/cluster1")
    old, new = rotate(cluster1, membership.AGENT_NAMESPACE)
    assert (old.certificate != new.certificate, old.key != new.key) == (True, True)
    hub.delete("Policy", enforce(hub, namespace, "cluster1", size="1")["metadata"]["name"], namespace)
    assert sandbox.processes.pid("agent/cluster1") == pid
    eventually(lambda: hub.get(CSR, "muster-cluster1") is None)


def test_watches_and_connections_move_to_new_credentials(hub, cluster1):
    weaker = inline_credentials(**vars(identity_in(cluster1, membership.AGENT_NAMESPACE)))

    async def scenario():
        async with connect(hub.kubeconfig) as client, asyncio.timeout(30):
            version = await client.current_version(NAMESPACES)
            async with aclosing(client.watch(NAMESPACES, since=version)) as events:
                await anext(events)
                await client.list(NAMESPACES)  # Leaves a second connection, idle.
                client.transport.switch_to(weaker)
                with pytest.raises(Forbidden, match="muster:cluster1:"):
                    [event async for event in events]
            with pytest.raises(Forbidden, match="muster:cluster1:"):
                await client.list(NAMESPACES)

    wait_for(scenario())


def test_the_hub_learns_of_nodes_and_claims_and_that_the_cluster_is_back(hub, cluster1):
    def status():
        return hub.get("ManagedCluster", "cluster1")["status"]

    def node(name, **spec):
        resources = {"capacity": {"example.com/x": "4"}, "allocatable": {"example.com/x": "3"}}
        return manifest("Node", name, spec=spec, status=resources)

    def claim(name):
        return manifest("ClusterClaim", name, None, "cluster.open-cluster-management.io/v1alpha1", spec={"value": "v"})

    def renewed():
        return hub.get("Lease", membership.CLUSTER_LEASE, "cluster1")["spec"]["renewTime"]

    before, seconds = status(), hub.get("ManagedCluster", "cluster1")["spec"]["leaseDurationSeconds"]
    made = cluster1.create(node("a"), node("b", unschedulable=True), claim("area"))
    try:
        eventually(lambda: status()["clusterClaims"] == [*before["clusterClaims"], {"name": "area", "value": "v"}])
        eventually(lambda: [status()[part]["example.com/x"] for part in ("capacity", "allocatable")] == ["8", "3"])
        assert status()["version"]["kubernetes"] in cluster1.kubectl("get", "--raw", "/version")
        assert status()["conditions"] == before["conditions"]

        lost = [c | {"status": "Unknown"} if c["type"] == AVAILABLE else c for c in before["conditions"]]
        hub.patch("ManagedCluster", "cluster1", {"status": {"conditions": lost}}, subresource="status")
        eventually(lambda: condition({"status": status()}, AVAILABLE)["status"] == "True")

        hub.patch("ManagedCluster", "cluster1", {"spec": {"leaseDurationSeconds": 2}})
        last = renewed()
        eventually(lambda: renewed() != last, timeout=30)
    finally:
        hub.patch("ManagedCluster", "cluster1", {"spec": {"leaseDurationSeconds": seconds}})
        for obj in made:
            cluster1.delete(obj["kind"], obj["metadata"]["name"])
    eventually(lambda: status().keys() == before.keys())


def test_with_the_hub_stopped_a_restarted_agent_enforces_and_later_reports(sandbox, hub, cluster1, namespace):
    root = enforce(hub, namespace, "cluster1", size="1")
    audit = policy("audit", namespace, config_policy(unique("audit"), config_map("wanted", namespace)))
    hub.apply(audit, place(audit, ["cluster1"]))
    eventually(lambda: states(hub, audit) == {"cluster1": "NonCompliant"})

    with sandbox.stopped("apiserver/hub"):
        sandbox.stop("agent/cluster1")
        sandbox.start("agent/cluster1")  # Returns once it is ready.
        assert repairs_drift(cluster1, namespace)["data"] == {"size": "1"}
        cluster1.create(config_map("wanted", namespace))
        eventually(
            lambda: cluster1.get("Policy", f"{namespace}.audit", "cluster1")["status"]["compliant"] == "Compliant"
        )
    eventually(lambda: states(hub, audit) == states(hub, root) == {"cluster1": "Compliant"})


@pytest.fixture
def _engines_on_the_hub(hub):
    added = [crd for crd in managed_api() if not current(hub, crd)]
    for crd in added:
        hub.create(crd)
    yield
    for crd in added:
        hub.delete(crd["kind"], crd["metadata"]["name"])
    eventually(lambda: not any(current(hub, crd) for crd in added))


@pytest.mark.usefixtures("_engines_on_the_hub")
def test_a_hub_manages_itself_quietly(extra_agent, muster, hub, namespace):
    agent = extra_agent(hub)
    agent.join(muster)
    hub.create(manifest("Secret", "source", namespace, stringData={"word": "s3cret"}))
    encrypted = f'{{{{hub fromSecret "{namespace}" "source" "word" hub}}}}'
    enforce(hub, namespace, agent.name, word=encrypted)
    assert b64decode(hub.get("ConfigMap", "kept", namespace)["data"]["word"]) == b"s3cret"

    def shared():
        return [hub.get("Policy", f"{namespace}.p", agent.name), hub.get("Secret", "policy-encryption-key", agent.name)]

    def barrier():
        other = policy(unique("q"), namespace)
        hub.apply(other, place(other, [agent.name]))
        eventually(lambda: states(hub, other) == {agent.name: "Compliant"})

    eventually(lambda: "found as specified" in shared()[0]["status"]["details"][0]["history"][0]["message"])
    at_rest = shared()
    assert not any("muster.dev/copied-from-hub" in obj["metadata"].get("annotations", {}) for obj in at_rest)
    agent.stop()
    agent.start()
    barrier()
    assert shared() == at_rest

    hub.delete("Policy", "p", namespace)
    eventually(lambda: shared()[0] is None)
    barrier()
    assert shared()[0] is None
    assert "policy copied" not in agent.log.read_text()

    def changes():
        listed = muster("changes", "-n", namespace, "--agent-namespace", agent.home, "-o", "json").stdout
        return json.loads(listed)["changes"]

    eventually(lambda: "Delete" in str(hub.get("ChangeLog", "changes", agent.name)))
    created, pruned = changes()
    assert (created["action"], pruned["action"], pruned["cluster"]) == ("Create", "Delete", agent.name)
    assert pruned["before"]["data"] == {"word": "***"}
    muster("undo", pruned["id"], "--agent-namespace", agent.home)
    assert b64decode(hub.get("ConfigMap", "kept", namespace)["data"]["word"]) == b"s3cret"


def test_what_ocm_left_is_adopted_in_place_and_uninstalling_stops_the_copying(
    extra_agent, muster, hub, cluster1, namespace
):
    agent = extra_agent(cluster1)
    here, full = agent.name, f"{namespace}.p"
    made, found = cluster1.create(config_map("made", namespace, a="1"), config_map("found", namespace, a="1"))
    wanted = [config_map(name, namespace, a="1") for name in ("made", "found")]
    template = config_policy("c", *wanted, remediation="enforce", pruneObjectBehavior="DeleteIfCreated")
    where = {f"{GROUP}/cluster-name": here, f"{GROUP}/cluster-namespace": here}

    def left_policy(name, *templates):
        old = policy(name, here, *templates)
        old["metadata"]["labels"] = where | {f"{GROUP}/root-policy": name}
        return cluster1.create(old)

    def record(obj, created):
        reference = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": config_map(obj["metadata"]["name"], namespace)["metadata"],
        }
        properties = {"createdByPolicy": created, "uid": uid(obj)}
        return {
            "object": reference,
            "compliant": "Compliant",
            "reason": "Resource found as expected",
            "properties": properties,
        }

    cluster1.create(manifest("Namespace", here))
    local, orphan = left_policy(full, template), left_policy(f"{namespace}.orphan")
    owner = {"apiVersion": local["apiVersion"], "kind": "Policy", "name": full, "uid": uid(local)}
    metadata = {
        "name": "c",
        "namespace": here,
        "labels": where | {f"{GROUP}/policy": full, "cluster-name": here, "cluster-namespace": here},
        "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
        "finalizers": [f"{GROUP}/delete-related-objects"],
    }
    agent.stop()
    engine = cluster1.create(template | {"metadata": metadata})
    records = [record(found, False), record(made, True)]
    status = {"compliant": "Compliant", "lastEvaluatedGeneration": 1, "relatedObjects": records}
    cluster1.patch("ConfigurationPolicy", "c", here, {"status": status}, subresource="status")
    root = policy("p", namespace, template)
    hub.apply(root, place(root, [here]))

    agent.start()
    agent.join(muster)
    eventually(lambda: states(hub, root) == {here: "Compliant"})
    eventually(lambda: current(cluster1, engine)["status"]["observedGeneration"])
    old = [local, orphan, engine, made, found]
    assert [uid(current(cluster1, obj)) for obj in old] == list(map(uid, old))
    related = current(cluster1, engine)["status"]["relatedObjects"]
    owned = [(entry["properties"]["uid"], entry["properties"].get("createdByPolicy", False)) for entry in related]
    assert owned == [(uid(found), False), (uid(made), True)]

    annotate(cluster1, "Namespace", here, None, membership.UNINSTALLING, "prune")
    agent.stop()
    agent.start()
    cluster1.delete("Policy", full, here)
    eventually(lambda: current(cluster1, engine) is None)
    assert (current(cluster1, local), current(cluster1, made), current(cluster1, found)) == (None, None, found)
