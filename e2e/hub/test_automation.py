"""The automation operator, from a violation on a cluster to the run of a real playbook."""

import json
import re
import threading
import time
from base64 import b64decode
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
import yaml

from e2e.harness import (
    condition,
    config_map,
    config_policy,
    current,
    eventually,
    place,
    policy,
    proxied,
    replicas,
    states,
)
from e2e.harness.processes import metrics, readyz
from e2e.harness.reading import may_get_secrets

EXAMPLES = Path(__file__).parents[2] / "examples" / "automation"
RERUN = "policy.open-cluster-management.io/rerun"


@pytest.fixture
def inbox():
    """A loopback server. `.posts` has the JSON bodies that it was sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.url = [], f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def automation(name, namespace, mode, playbook, **definition):
    return {
        "apiVersion": "policy.open-cluster-management.io/v1beta1",
        "kind": "PolicyAutomation",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"policyRef": "p", "mode": mode, "automationDef": {"name": playbook, **definition}},
    }


def job(name, namespace, playbook, **spec):
    return {
        "apiVersion": "tower.ansible.com/v1alpha1",
        "kind": "AnsibleJob",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"job_template_name": playbook, **spec},
    }


def playbook(name, *tasks):
    manifest = config_map(name, "muster-hub", **{"playbook.yaml": yaml.safe_dump([play(*tasks)])})
    manifest["metadata"]["labels"] = {"muster.dev/playbook": "true"}
    return manifest


def play(*tasks):
    return {"hosts": "localhost", "gather_facts": False, "tasks": list(tasks)}


def post(url, body):
    """An Ansible task that posts `body` to `url`."""
    return {"uri": {"url": url, "method": "POST", "status_code": 204, "body_format": "json", "body": body}}


def secret(name, namespace, **values):
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": namespace},
        "stringData": values,
    }


def ended(hub, manifest):
    """Waits for a job to end, and returns its status."""
    return eventually(lambda: (status := current(hub, manifest)["status"])["completionTime"] and status, timeout=120)


def jobs_of(hub, namespace, name):
    return hub.list("AnsibleJob", namespace, labels=f"policy.open-cluster-management.io/policyautomation-name={name}")


def processes_with(marker):
    return [p for p in psutil.process_iter(["cmdline"]) if marker in " ".join(p.info["cmdline"] or ())]


def test_drift_runs_a_playbook_once_for_each_violation(sandbox, hub, cluster1, cluster2, namespace, inbox):
    def wanting(**more):
        wanted = config_policy(
            namespace, config_map("settings", namespace), customMessage={"noncompliant": "{{ `{{ 7*7 }}` }}"}
        )
        return policy("p", namespace, config_policy(f"{namespace}-fine"), wanted, **more)

    root = wanting()
    for cluster in (cluster1, cluster2):
        cluster.apply(config_map("settings", namespace))
    hub.apply((EXAMPLES / "playbooks.yaml").read_text(), secret("chat", namespace, webhook_url=inbox.url))
    once = automation("once", namespace, "once", "missing", jobTtl=3600)
    hub.apply(root, place(root, ["cluster1", "cluster2"]), once)
    hub.apply(automation("every", namespace, "everyEvent", "notify", secret="chat"))
    eventually(lambda: condition(current(hub, once), "Armed")["status"] == "True")
    eventually(lambda: current(hub, root)["status"]["compliant"] == "Compliant")

    cluster2.delete("ConfigMap", "settings", namespace)
    [posted] = eventually(lambda: inbox.posts, timeout=120)
    assert (posted["clusters"], posted["messages"]) == (["cluster2"], ["NonCompliant; {{ 7*7 }}"])
    status = ended(hub, jobs_of(hub, namespace, "every")[0])
    assert (status["phase"], status["exitCode"], status["hosts"]) == ("Succeeded", 0, {"localhost": {"ok": 1}})
    assert "create a ConfigMap of that name in muster-hub" in ended(hub, jobs_of(hub, namespace, "once")[0])["message"]
    assert current(hub, once)["spec"] == once["spec"] | {"eventHook": "noncompliant"}
    assert current(hub, once)["metadata"]["ownerReferences"][0]["name"] == "p"
    assert not {"annotations", "finalizers"} & current(hub, root)["metadata"].keys()
    for manifest in (current(hub, once), *hub.list("AnsibleJob", namespace)):
        assert "finalizers" not in manifest["metadata"]
        assert not [name for name in manifest["metadata"].get("annotations", {}) if "kopf" in name]

    with proxied(sandbox, "automation") as proxy:
        hub.apply(wanting(remediation="inform"))
        eventually(lambda: states(hub, root) == {"cluster1": "Compliant", "cluster2": "NonCompliant"})
        lost = proxy.fail("PATCH", "policyautomations/once/status", 409)
        hub.patch("PolicyAutomation", "once", namespace, {"metadata": {"annotations": {RERUN: "true"}}})
        # While it is still the claimedJob, a job would be made again if deleted, so it must not have run.
        eventually(lambda: lost.hits and len(proxy.seen("GET", "ansiblejobs/once-manual")) >= 3)
        claimed = hub.get("AnsibleJob", current(hub, once)["status"]["claimedJob"]["name"], namespace)
        assert "status" not in claimed
        proxy.heal(lost)
        assert ended(hub, claimed)["phase"] == "Failed"
        assert "claimedJob" not in current(hub, once)["status"]
        # It asks only for roots, and for the replicas of a root that has an automation.
        lists = proxy.seen("GET", r"/v1/policies(\?|$)")
        assert all(re.search(r"labelSelector=(!|[^&]*root-policy(=|%3D))", request.path) for request in lists)
        assert proxy.seen("GET", r"/v1/policies\?.*watch")
    assert (len(jobs_of(hub, namespace, "once")), len(jobs_of(hub, namespace, "every"))) == (2, 1)
    assert RERUN not in current(hub, once)["metadata"].get("annotations", {})


def test_a_violation_that_is_repaired_at_once_starts_one_job(sandbox, hub, cluster1, namespace):
    def drift():
        cluster1.apply(config_map("unwanted", namespace))
        eventually(lambda: not cluster1.get("ConfigMap", "unwanted", namespace))

    def settled(manifest, jobs):
        status = current(hub, manifest)["status"]
        return status["jobs"] == jobs and not {"claimedJob", "clustersWithEvent"} & status.keys()

    def repairs():
        history = replicas(hub, root)["cluster1"]["status"]["details"][0]["history"]
        return sum(entry["message"].startswith("NonCompliant") for entry in history)

    forbidden = config_policy(namespace, config_map("unwanted", namespace), compliance="mustnothave")
    root = policy("p", namespace, forbidden, remediation="enforce")
    hub.apply(root, place(root, ["cluster1"]))
    eventually(lambda: states(hub, root) == {"cluster1": "Compliant"})
    drift()
    eventually(lambda: repairs() == 1)
    every, once = automation("every", namespace, "everyEvent", "none"), automation("once", namespace, "once", "none")
    hub.apply(every, once)
    for manifest in (every, once):
        eventually(lambda each=manifest: condition(current(hub, each), "Armed")["status"] == "True")
        assert "jobs" not in current(hub, manifest)["status"]

    drift()
    eventually(lambda: settled(every, 1) and settled(once, 1))
    with sandbox.stopped("automation"):
        drift()
        eventually(lambda: repairs() == 3)
    eventually(lambda: settled(every, 2), timeout=120)
    assert settled(once, 1)
    messages = [
        found["spec"]["extra_vars"]["policy_violations"]["cluster1"]["violation_message"]
        for found in hub.list("AnsibleJob", namespace)
    ]
    assert messages == [f"NonCompliant; violation - configmaps [unwanted] found in namespace {namespace}"] * 3


def test_a_policy_that_is_nested_too_deep_stops_no_automation(hub, namespace):
    deep = '{"a":' * 1100 + "1" + "}" * 1100
    templates = [{"objectDefinition": config_policy(namespace) | {"spec": "DEEP"}}]
    patch = json.dumps({"spec": {"remediationAction": "inform", "policy-templates": templates}}).replace('"DEEP"', deep)
    hub.apply(policy("deep", namespace))
    hub.kubectl("patch", "policy", "deep", "-n", namespace, "--type=merge", "-p", patch)
    try:
        hub.apply(waiting := automation("waiting", namespace, "once", "none"))
        eventually(lambda: condition(current(hub, waiting), "Armed")["reason"] == "PolicyNotFound")
        hub.apply(policy("p", namespace))
        eventually(lambda: condition(current(hub, waiting), "Armed")["reason"] == "Armed")
    finally:
        hub.kubectl("delete", "policy", "deep", "-n", namespace, "--wait=false")


def test_variables_that_are_nested_too_deep_stop_only_their_own_job(sandbox, hub, namespace):
    def create(manifest, levels):
        deep = '{"a":' * levels + "1" + "}" * levels
        hub.kubectl("create", "--filename=-", input=json.dumps(manifest).replace('"DEEP"', deep))

    def reasons():
        columns = "--output=custom-columns=:.metadata.name,:.status.reason,:.status.conditions[0].reason"
        table = hub.kubectl("get", "policyautomations,ansiblejobs", "-n", namespace, columns)
        return dict(line.split() for line in table.replace("<none>", "").splitlines() if len(line.split()) == 2)

    hub.apply(policy("p", namespace), playbook(namespace))
    expected = {"plain": "Armed"}
    try:
        for levels in (600, 1100):
            create(automation(f"a{levels}", namespace, "once", namespace, extra_vars="DEEP"), levels)
            create(job(f"j{levels}", namespace, namespace, extra_vars="DEEP"), levels)
            expected |= {f"a{levels}": "Refused", f"j{levels}": "VariablesRefused"}
        hub.apply(automation("plain", namespace, "once", namespace))
        eventually(lambda: reasons() == expected)
        with sandbox.stopped("automation"):  # Now they are in a list, and not in a watch.
            hub.apply(automation("later", namespace, "once", namespace), job("missing", namespace, "none"))
        eventually(lambda: reasons() == expected | {"later": "Armed", "missing": "PlaybookNotFound"}, timeout=120)
    finally:
        hub.kubectl("delete", "policyautomations,ansiblejobs", "--all", "-n", namespace, "--wait=false")


def test_variables_are_data_and_secrets_stay_secret(hub, namespace, inbox):
    awkward = {"sum": "{{ 7*7 }}", "nested": [{"{{ 1+1 }}": "{% if 1 %}x{% endif %}"}], "digits": "007", "word": "yes"}
    shown = "{{ {'given': given, 'token': token, 'pod': lookup('env', 'POD_NAME')} }}"
    daemon = {"shell": f"nohup sh -c 'sleep 600; true' daemon-{namespace} >/dev/null 2>&1 &"}
    tasks = [
        post("{{ url }}", shown),
        daemon,
        {"command": "true", "async": 60, "poll": 1},
        {"debug": {"var": "token"}},
        {"fail": {"msg": "on purpose"}},
    ]
    quoted = {"password": "QZ" * 100, "port": "5432"}  # Ansible warns of the name `port`, and quotes the lines above.
    hub.apply(playbook(namespace, *tasks), secret("s", namespace, token="s3cr3t-{{ 7*7 }}", url=inbox.url, **quoted))
    failing = job("a", namespace, namespace, tower_auth_secret="s", extra_vars={"given": awkward, "url": "unused"})
    reserved = job("b", namespace, namespace, extra_vars={"ansible_python_interpreter": "/bin/false"})
    hub.apply(failing, reserved, secret("t", namespace, ansible_user="x"), job("d", namespace, "none", job_ttl=0))
    hub.apply(by_secret := job("c", namespace, namespace, tower_auth_secret="t"))

    status = ended(hub, failing)
    assert inbox.posts == [{"given": awkward, "token": "s3cr3t-{{ 7*7 }}", "pod": ""}]
    assert (status["phase"], status["exitCode"], status["hosts"]["localhost"]["failed"]) == ("Failed", 2, 1)
    assert ("on purpose" in status["output"], '"token": "********"' in status["output"]) == (True, True)
    assert ("password: ********..." in status["output"], "QZ" in status["output"]) == (True, False)
    assert not processes_with(f"daemon-{namespace}")
    assert ended(hub, reserved)["reason"] == ended(hub, by_secret)["reason"] == "VariablesRefused"
    eventually(lambda: not hub.get("AnsibleJob", "d", namespace))
    hub.delete("ConfigMap", namespace, "muster-hub")


def test_a_job_keeps_the_fields_of_awx_and_fails_if_one_would_change_what_runs(hub, namespace, inbox):
    hub.apply(playbook(namespace, post(inbox.url, {"token": "{{ token }}"})), secret("s", namespace, token="t"))
    runs = job("a", namespace, namespace, connection_secret="s", request_timeout=5, runner_pull_policy="Always")
    fields = ("workflow_template_name", "job_tags", "skip_tags")
    refused = [job(field.replace("_", "-"), namespace, namespace, **{field: "x"}) for field in fields]
    hub.apply(runs, *refused)
    assert [ended(hub, each).get("reason") for each in refused] == ["NeedsAWX"] * 3
    assert (ended(hub, runs)["phase"], inbox.posts) == ("Succeeded", [{"token": "t"}])
    assert all(current(hub, each)["spec"] == each["spec"] for each in (runs, *refused))
    hub.delete("ConfigMap", namespace, "muster-hub")


def test_a_job_waits_for_the_grant_that_its_status_names(hub, namespace, inbox):
    hub.delete("RoleBinding", "muster:automation:secrets", namespace)
    eventually(lambda: "automation" not in may_get_secrets(hub, namespace))
    waiting = job("a", namespace, namespace, tower_auth_secret="s")
    hub.apply(
        playbook(namespace, post(inbox.url, {"token": "{{ token }}"})), secret("s", namespace, token="t"), waiting
    )

    status = eventually(lambda: (status := current(hub, waiting)["status"])["reason"] and status)
    assert (status["phase"], status["reason"], inbox.posts) == ("Pending", "SecretForbidden", [])
    hub.kubectl(*status["message"].split("`")[1].split()[1:])
    status = ended(hub, waiting)
    assert (status["phase"], status.get("reason"), inbox.posts) == ("Succeeded", None, [{"token": "t"}])
    hub.delete("ConfigMap", namespace, "muster-hub")


def test_a_hanging_playbook_ends_on_deletion_on_a_kill_and_on_the_time_limit(sandbox, hub, namespace, inbox, tmp_path):
    marker = f"hang-{namespace}"
    hang = {"command": {"argv": ["sh", "-c", "sleep 600; true", marker]}}
    hub.apply(playbook(namespace, post(inbox.url, {}), hang))

    hub.apply(job("deleted", namespace, namespace))
    eventually(lambda: processes_with(marker), timeout=120)
    hub.delete("AnsibleJob", "deleted", namespace)
    eventually(lambda: not processes_with(marker))

    hub.apply(killed := job("killed", namespace, namespace))
    eventually(lambda: processes_with(marker), timeout=120)
    (tmp_path / "slow.yml").write_text(yaml.safe_dump([play(hang)]))
    with sandbox.stopped("automation"):
        eventually(lambda: not processes_with(marker))
        sandbox.start("automation", flags={"--job-timeout": "3", "--max-jobs": "1", "--project": str(tmp_path)})
        assert ended(hub, killed)["phase"] == "Interrupted"
        slow = hub.apply(job("one", namespace, "slow"), job("two", namespace, "slow"))
        first, second = sorted((ended(hub, each) for each in slow), key=lambda status: status["startTime"])
        assert first["reason"] == second["reason"] == "TimedOut"
        assert (datetime.fromisoformat(second["startTime"]) - datetime.fromisoformat(first["startTime"])).seconds >= 3
        sandbox.stop("automation")
    assert (len(inbox.posts), processes_with(marker)) == (2, [])
    hub.delete("ConfigMap", namespace, "muster-hub")


def test_a_stop_and_an_outage_of_the_api_server_interrupt_a_job_and_lose_no_other(sandbox, hub, namespace, inbox):
    marker = f"hang-{namespace}"
    hang = {"command": {"argv": ["sh", "-c", "sleep 600; true", marker]}, "async": 600, "poll": 5}
    hub.apply(playbook(namespace, post(inbox.url, {}), hang), stopped := job("stopped", namespace, namespace))
    eventually(lambda: processes_with(marker), timeout=120)
    sandbox.terminate("automation")
    assert not processes_with(marker)
    assert not hub.get("Lease", "muster-automation", "muster-hub")["spec"].get("holderIdentity")
    sandbox.start("automation")
    assert ended(hub, stopped)["phase"] == "Interrupted"

    hub.apply(cut_off := job("cut-off", namespace, namespace))
    eventually(lambda: processes_with(marker), timeout=120)
    with sandbox.stopped("apiserver/hub"):
        eventually(lambda: not processes_with(marker))
    assert ended(hub, cut_off)["phase"] == "Interrupted"
    assert ended(hub, hub.apply(job("later", namespace, "none")))["reason"] == "PlaybookNotFound"
    assert len(inbox.posts) == 2
    hub.delete("ConfigMap", namespace, "muster-hub")


def test_a_playbook_outlives_a_restart_of_kopf_unless_its_job_is_deleted_meanwhile(sandbox, hub, namespace, tmp_path):
    release = tmp_path / "release"
    wait = {"command": {"argv": ["sh", "-c", f"until [ -e {release} ]; do sleep 0.2; done", "{{ marker }}"]}}
    kept, deleted = f"kept-{namespace}", f"deleted-{namespace}"
    jobs = [job(name, namespace, namespace, extra_vars={"marker": name}) for name in (kept, deleted)]
    with proxied(sandbox, "automation") as proxy:
        hub.apply(playbook(namespace, wait), *jobs)
        eventually(lambda: processes_with(kept) and processes_with(deleted), timeout=120)
        with proxy.failing("GET", r"ansiblejobs\?", 403):
            proxy.cut_watches("ansiblejobs")
            eventually(lambda: readyz(sandbox, "automation")[0] == 503)
            hub.delete("AnsibleJob", deleted, namespace)
            eventually(lambda: not processes_with(deleted))
            assert processes_with(kept)
            release.touch()
        assert ended(hub, jobs[0])["phase"] == "Succeeded"
        for name in ("automation", "ansible job", "playbook"):
            eventually(lambda name=name: metrics(sandbox, "automation", "workqueue_depth", name=name) == [0])
        [reconciles] = metrics(
            sandbox, "automation", "controller_runtime_reconcile_total", controller="ansible job", result="success"
        )
        assert reconciles > 0
    hub.delete("ConfigMap", namespace, "muster-hub")


@pytest.mark.parametrize("status", [403, 410], ids=["kopf restarts", "kopf lists again"])
def test_an_automation_that_is_deleted_while_its_watch_is_down_leaves_no_watch_open(sandbox, hub, namespace, status):
    with proxied(sandbox, "automation") as proxy:

        def is_watching_replicas():
            return any(f"{namespace}.p" in request.path for request in proxy.open_watches)

        hub.apply(policy("p", namespace), automation("missed", namespace, "once", "none"))
        eventually(lambda: condition(hub.get("PolicyAutomation", "missed", namespace), "Armed"))
        eventually(is_watching_replicas)
        with proxy.stalling("policyautomations"):
            hub.delete("PolicyAutomation", "missed", namespace)
            expired = proxy.fail("GET", r"policyautomations\?.*watch=true", status, times=1)
            proxy.cut_watches("policyautomations")
            eventually(lambda: expired.hits)
        eventually(lambda: not is_watching_replicas())


def test_a_job_that_cannot_start_is_retried_with_backoff(sandbox, hub, namespace):
    with proxied(sandbox, "automation") as proxy:
        with proxy.failing("GET", f"configmaps/{namespace}", 403) as refused:
            created_at = time.monotonic()
            waiting = hub.apply(job("waiting", namespace, namespace))
            eventually(lambda: refused.hits >= 7)
            # Six waits that double from 0.1 s, less a quarter for jitter. A slow machine only makes them longer.
            assert time.monotonic() - created_at > 4.7
            assert current(hub, waiting)["status"]["phase"] == "Pending"
        assert ended(hub, waiting)["reason"] == "PlaybookNotFound"


def test_a_job_that_is_restored_without_its_status_does_not_run_again(hub, namespace):
    restored = job("restored", namespace, "no-such-playbook")
    restored["metadata"]["annotations"] = {"policy.open-cluster-management.io/policyautomation-resource-version": "7"}
    hub.create(restored)
    assert ended(hub, restored).items() >= {"phase": "Interrupted", "reason": "Restored"}.items()


def test_an_automation_that_is_pointed_at_another_policy_leaves_the_first(hub, namespace):
    for name in "pq":
        root = policy(name, namespace, config_policy(f"{namespace}-{name}", config_map("absent", namespace)))
        hub.apply(root, place(root, ["cluster1"]))
        eventually(lambda root=root: states(hub, root) == {"cluster1": "NonCompliant"})
    moved = hub.apply(automation("moved", namespace, "everyEvent", "none"))
    eventually(lambda: jobs_of(hub, namespace, "moved"))
    hub.patch("PolicyAutomation", "moved", namespace, {"spec": {"policyRef": "q"}})
    eventually(lambda: len(jobs_of(hub, namespace, "moved")) == 2)
    assert [owner["name"] for owner in current(hub, moved)["metadata"]["ownerReferences"]] == ["q"]


def test_an_external_runner_gets_the_job_untouched(sandbox, hub, namespace):
    root = policy("p", namespace, config_policy(namespace, config_map("absent", namespace)))
    reserved = automation("reserved", namespace, "once", "template", extra_vars={"ansible_host": "x"})
    with sandbox.stopped("automation"):
        sandbox.start("automation", flags={"--runner": "external"})
        hub.apply(
            root, place(root, ["cluster1"]), reserved, automation("awx", namespace, "once", "template", secret="login")
        )
        eventually(lambda: condition(current(hub, reserved), "Armed")["reason"] == "Refused")
        [made] = eventually(lambda: hub.list("AnsibleJob", namespace))
        sandbox.stop("automation")
        assert "status" not in current(hub, made)
    assert made["spec"] | {"extra_vars": sorted(made["spec"]["extra_vars"])} == {
        "job_template_name": "template",
        "tower_auth_secret": "login",
        "job_ttl": 86400,
        "extra_vars": [
            "hub_cluster",
            "policy_name",
            "policy_namespace",
            "policy_sets",
            "policy_violations",
            "target_clusters",
        ],
    }


def test_the_remediating_example_gets_the_policy_enforced(hub, cluster1, namespace):
    def example(name):
        return (EXAMPLES / name).read_text().replace("policies\n", f"{namespace}\n")

    hub.kubectl("create", "serviceaccount", "remediator", "-n", namespace)
    hub.kubectl("create", "clusterrole", namespace, "--verb=patch", "--resource=managedclusters")
    hub.kubectl(
        "create",
        "clusterrolebinding",
        namespace,
        f"--clusterrole={namespace}",
        f"--serviceaccount={namespace}:remediator",
    )
    server = yaml.safe_load(hub.kubeconfig.read_text())["clusters"][0]["cluster"]
    access = {"hub_url": server["server"], "hub_ca": b64decode(server["certificate-authority-data"]).decode()}
    access["hub_token"] = hub.kubectl("create", "token", "remediator", "-n", namespace).strip()
    root = policy("limits", namespace, config_policy(namespace, config_map("made", namespace)))
    try:
        hub.apply(example("playbooks.yaml"), secret("hub-access", namespace, **access), root, place(root, ["cluster1"]))
        hub.apply(example("automation.yaml"))
        status = ended(hub, eventually(lambda: jobs_of(hub, namespace, "remediate-limits"))[0])
        assert status["phase"] == "Succeeded", status["output"]
        eventually(lambda: cluster1.get("ConfigMap", "made", namespace))
    finally:
        hub.patch("ManagedCluster", "cluster1", {"metadata": {"labels": {"remediate.example.com/limits": None}}})
