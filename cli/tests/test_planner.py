"""The planner and snapshots, including a property test of the plan against an incremental model of the hub."""

import json
import random
from base64 import b64encode
from datetime import UTC, datetime
from pathlib import Path

import pytest

from muster_cli.plan import snapshot
from muster_cli.plan.run import before_and_after
from muster_common.api import names
from muster_common.api.cluster import ManagedCluster, ManagedClusterSetBinding
from muster_common.api.placement import Placement, PlacementDecision
from muster_common.errors import MusterError
from muster_common.objects import CONFIG_MAPS
from muster_common.templates.errors import TemplateError
from muster_common.templates.renderer import Renderer
from muster_hub.caches.records import CachedCluster
from muster_hub.placement import status
from muster_hub.placement.candidates import PlacementCandidates
from muster_hub.placement.cluster_sets import bound_sets
from muster_hub.placement.criteria import Criteria, Misconfigured
from muster_hub.placement.decision_pages import paginate
from muster_hub.preview.apply import applied, object_id
from muster_hub.preview.hub_templates import last_good_versions
from muster_hub.preview.lookups import COVERAGE
from muster_hub.preview.planner import plan
from muster_hub.propagation.templates.rendering import (
    RenderFailure,
    RenderSuccess,
    assemble_replica,
    template_context,
    templated_definitions,
)
from testing.fleets import fleet_of
from testing.runaways import SLOW_JINJA

NOW = datetime(2030, 1, 1, tzinfo=UTC)
POLICY_V1 = f"{names.POLICY_GROUP}/v1"
PASSWORD, NEW_PASSWORD = "hunter2-hunter2", "swordfish-swordfish"


def obj(api_version, kind, name, namespace="team", **body):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, **body}


def cluster(name, **labels):
    found = obj(f"{names.CLUSTER_GROUP}/v1", "ManagedCluster", name, "", spec={"hubAcceptsClient": True})
    found["metadata"]["labels"] = labels
    return found


def policy(value="x", name="p", *, holds=None, template=None, **spec):
    wanted = holds or obj("v1", "ConfigMap", "c", data={"value": value})
    inner = template or {"object-templates": [{"complianceType": "musthave", "objectDefinition": wanted}]}
    definition = {"apiVersion": POLICY_V1, "kind": "ConfigurationPolicy", "metadata": {"name": name}, "spec": inner}
    return obj(POLICY_V1, "Policy", name, spec={"policy-templates": [{"objectDefinition": definition}], **spec})


def placement(name="all", env=None, operator="In", **spec):
    if env:
        selector = {"matchExpressions": [{"key": "env", "operator": operator, "values": [env]}]}
        spec["predicates"] = [{"requiredClusterSelector": {"labelSelector": selector}}]
    return obj(f"{names.CLUSTER_GROUP}/v1beta1", "Placement", name, spec=spec)


def binding(name="b", to="all", subjects=("p",), **body):
    kinds = [
        {"apiGroup": names.POLICY_GROUP, "kind": "PolicySet" if s == "set" else "Policy", "name": s} for s in subjects
    ]
    ref = {"apiGroup": names.CLUSTER_GROUP, "kind": "Placement", "name": to}
    return obj(POLICY_V1, "PlacementBinding", name, placementRef=ref, subjects=kinds, **body)


def secret(value):
    return obj("v1", "Secret", "s", stringData={"password": value})


def settings(**data):
    return obj("v1", "ConfigMap", "settings", data=data)


GLOBAL = obj(f"{names.CLUSTER_GROUP}/v1beta2", "ManagedClusterSetBinding", "global", spec={"clusterSet": "global"})
FLEET = [cluster("a", env="dev"), cluster("b", env="dev"), cluster("c", env="prod"), GLOBAL]
FROM_SETTINGS = '{{hub fromConfigMap "" "settings" .ManagedClusterLabels.env hub}}'
PRUNING = {"pruneObjectBehavior": "DeleteAll", "remediationAction": "enforce"}


def apply(hub, *files, prune=False):
    return applied(hub, files, namespace="team", prune=prune)


def hub_with(*files):
    return apply(FLEET, placement(), binding(), *files)


async def planned(hub, *files, prune=False):
    return await plan(hub, apply(hub, *files, prune=prune), now=NOW)


async def planned_from(base, hub, *files):
    return await plan(*before_and_after(hub, base, files, namespace="team", prune=False), now=NOW)


def summary(result):
    return [
        " ".join([o.action, *o.clusters, *["enforcing"] * o.starts_enforcing, *["prunes"] * o.prunes])
        for o in result.outcomes
    ]


def through_a_file(hub, tmp_path):
    """The hub's objects after being written to a snapshot file and read back."""
    (tmp_path / "hub.json").write_bytes(snapshot.encoded(hub, now=NOW))
    return snapshot.read(tmp_path / "hub.json")


CASES = {  # on the hub, in the files, outcomes, part of a note
    "a new policy": ([], [policy()], ["add a b c"], ""),
    "a server default is no change": ([policy(disabled=False)], [policy()], [], ""),
    "a field that leaves the file goes": ([policy(remediationAction="inform")], [policy()], ["update a b c"], ""),
    "enforcing": ([policy()], [policy(remediationAction="enforce")], ["update a b c enforcing"], ""),
    "a narrower placement prunes": ([policy(template=PRUNING)], [placement(env="dev")], ["remove c prunes"], ""),
    "informing prunes nothing": (
        [policy(template=PRUNING, remediationAction="inform")],
        [placement(env="dev")],
        ["remove c"],
        "",
    ),
    "a misconfigured placement keeps its decision": ([policy()], [placement(env="x", operator="No")], [], "misconfig"),
    "a placement with no decision holds removals": (
        [policy()],
        [placement("new", "x", "No"), binding(to="new")],
        [],
        "removal is held",
    ),
    "a lookup changes only those that read it": (
        [policy(FROM_SETTINGS), settings(dev="1", prod="2")],
        [settings(dev="3", prod="2")],
        ["update a b"],
        "",
    ),
    "the time is no change": (
        [policy('{{hub fromConfigMap "" "settings" "a" hub}}{{hub now hub}}'), settings(a="1")],
        [obj("v1", "ConfigMap", "other")],
        [],
        "",
    ),
    "each cluster's own object": (
        [],
        [policy(f'{{{{hub (lookup "{names.CLUSTER_GROUP}/v1" "ManagedCluster" "" "a").metadata.name hub}}}}')],
        ["add a", "add b c"],
        "",
    ),
    "an unread kind": ([], [policy('{{hub lookup "v1" "Service" "" "x" hub}}')], ["add a b c"], "has not read"),
    "a ServiceAccount's rights are assumed": (
        [settings(dev="1", prod="1")],
        [policy('{{hub fromConfigMap "team" "settings" "dev" hub}}', hubTemplateOptions={"serviceAccountName": "x"})],
        ["add a b c"],
        "ServiceAccount x",
    ),
    "unread Secrets are not absent": (
        [COVERAGE | {"namespaces": {"ConfigMap": ["team"]}}],
        [policy('{{hub fromSecret "" "s" "password" hub}}')],
        ["add a b c"],
        "has not read",
    ),
}


@pytest.mark.parametrize(("stored", "files", "outcomes", "note"), CASES.values(), ids=list(CASES))
async def test_the_outcomes_and_notes_of_a_plan(stored, files, outcomes, note):
    coverage = [one for one in stored if one["kind"] == COVERAGE["kind"]]
    result = await planned([*hub_with(*stored), *coverage], *files)
    assert summary(result) == outcomes
    assert note in " ".join(result.notes)
    assert bool(result.notes) == bool(note)


async def test_an_edit_from_1_to_true_is_an_ordinary_change():
    hub = hub_with(policy(1))
    (outcome,) = (await planned(hub, policy(True))).outcomes
    assert (outcome.action, outcome.notes) == ("update", [])
    assert [one["metadata"]["generation"] for one in apply(hub, policy(True)) if one["kind"] == "Policy"] == [2]

    reads = policy('{{hub (lookup "v1" "ConfigMap" "" "settings").immutable hub}}')
    result = await planned(hub_with(reads, settings() | {"immutable": 1}), settings() | {"immutable": True})
    assert summary(result) == ["update a b c"]


async def test_a_lookup_outside_the_namespace_fails_and_keeps_the_last_good_version():
    (outcome,) = (await planned(hub_with(policy("good")), policy('{{hub fromConfigMap "x" "y" "z" hub}}'))).outcomes
    assert "restricted to team" in outcome.notes[0]
    assert names.LAST_GOOD in str(outcome.after)
    assert "'good'" in str(outcome.after)


OWN_CLUSTER = f'(lookup "{names.CLUSTER_GROUP}/v1" "ManagedCluster" "" "c7").metadata.name'
PER_CLUSTER = [
    "{{hub .ManagedClusterName hub}}",
    FROM_SETTINGS,
    '{{hub fromConfigMap "" "settings" .ManagedClusterName hub}}',
    '{{hub if eq .ManagedClusterName "c3" "c11" hub}}{{hub fail "no" hub}}{{hub end hub}}',
    '{{hub if eq .ManagedClusterName "c5" hub}}{{hub fromSecret "" "s" "password" hub}}{{hub end hub}}',
    '{{hub if eq .ManagedClusterName "c9" hub}}{{hub repeat 5000000 "x" hub}}{{hub end hub}}',
    '{{hub if eq .ManagedClusterName "c6" hub}}{{hub lookup "v1" "Pod" "" "p" hub}}{{hub end hub}}',
    "{{hub " + OWN_CLUSTER + " hub}}",
]


@pytest.mark.parametrize("seed", range(len(PER_CLUSTER) * 2))
async def test_a_plan_for_many_clusters_gives_each_what_it_would_get_alone(seed):
    rng, template = random.Random(seed), PER_CLUSTER[seed // 2]
    clusters = [cluster(f"c{number}", env=rng.choice(["dev", "prod"])) for number in range(20)]
    keys = ["dev", "prod", *(f"c{number}" for number in range(18))]
    stored = [placement(), binding(), policy(template), secret(PASSWORD), settings(**dict.fromkeys(keys, "old"))]
    files = [settings(**{key: rng.choice(["old", "new"]) for key in keys}), secret(NEW_PASSWORD)]
    files += [policy(f"{template}-{rng.choice(PER_CLUSTER)}")] * (seed % 2)

    async def by_cluster(fleet):
        outcomes = (await planned(apply([*fleet, GLOBAL], *stored), *files)).outcomes
        return {name: (o.action, o.before, o.after, o.notes) for o in outcomes for name in o.clusters}

    alone = {}
    for one in clusters:
        alone |= await by_cluster([one])
    assert await by_cluster(clusters) == alone


async def test_a_template_that_is_stopped_on_one_cluster_is_still_rendered_for_the_others():
    slow = policy("{{hub (" + SLOW_JINJA + ") if ManagedClusterName == 'b' else 'fine' hub}}")
    slow["metadata"]["annotations"] = {names.TEMPLATE_ENGINE: "jinja2"}
    result = await planned(hub_with(), slow)
    assert summary(result) == ["add a c", "add b"]
    assert ["CPU time" in str(outcome.notes) for outcome in result.outcomes] == [False, True]


def test_prune_takes_only_policy_objects_in_the_files_namespaces():
    elsewhere = policy() | {"metadata": {"name": "p", "namespace": "other"}}
    hub = hub_with(policy(), settings(), elsewhere)
    gone = {*map(object_id, hub)} - {*map(object_id, apply(hub, placement(), prune=True))}
    assert sorted(map(str, gone)) == ["PlacementBinding team/b", "Policy team/p"]


def test_apply_removes_only_the_labels_that_were_applied():
    stored = settings()
    stored["metadata"] |= {
        "labels": {"ours": "1", "theirs": "1"},
        "managedFields": [{"operation": "Apply", "fieldsV1": {"f:metadata": {"f:labels": {"f:ours": {}}}}}],
    }
    assert apply([stored], settings())[0]["metadata"]["labels"] == {"theirs": "1"}


def test_an_invalid_file_is_named():
    with pytest.raises(MusterError, match=r"Policy team/p is not valid \(spec.remediationAction"):
        apply([], policy(remediationAction="maybe"))


DERIVED = '{{hub (lookup "v1" "Secret" "" "s").data.password | b64dec | upper hub}}'
SECRET_CASES = {
    "encrypted": lambda value: [secret(value), policy('{{hub fromSecret "" "s" "password" hub}}')],
    "derived": lambda value: [secret(value), policy(DERIVED)],
    "embedded": lambda value: [policy(holds=secret(value))],
    "under a misspelt field": lambda value: [policy(holds=obj("v1", "Secret", "s", stringdata={"password": value}))],
    "raw": lambda value: [policy(template={"object-templates-raw": json.dumps([{"objectDefinition": secret(value)}])})],
    "protected": lambda value: [policy(f'{{{{hub "{value}" | protect hub}}}}')],
}


@pytest.mark.parametrize("files_with", SECRET_CASES.values(), ids=list(SECRET_CASES))
async def test_a_changed_secret_is_an_update_and_its_value_is_nowhere(files_with, tmp_path):
    hub = hub_with(*files_with(PASSWORD))
    for one in files_with(PASSWORD):
        stored = next(found for found in hub if object_id(found) == object_id(one))
        stored["metadata"]["annotations"] = {names.LAST_APPLIED: json.dumps(one)}
    saved = through_a_file(hub, tmp_path)
    written = (tmp_path / "hub.json").read_text()
    for state, base in ((hub, []), (saved, files_with(PASSWORD))):
        assert summary(await planned_from(base, state, *files_with(PASSWORD))) == []
        result = await planned_from(base, state, *files_with(NEW_PASSWORD))
        assert summary(result) == ["update a b c"]
        written += repr(result)
    for value in (PASSWORD, NEW_PASSWORD):
        assert value not in written.lower()
        assert b64encode(value.encode()).decode() not in written


@pytest.mark.parametrize("files_with", SECRET_CASES.values(), ids=list(SECRET_CASES))
async def test_a_snapshot_cannot_tell_a_right_guess_from_a_wrong_one(files_with, tmp_path, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda size: "5e" * size)
    one, other = (snapshot.encoded(hub_with(*files_with(value)), now=NOW) for value in (PASSWORD, NEW_PASSWORD))
    assert one == other
    saved = through_a_file(hub_with(*files_with(PASSWORD)), tmp_path)
    right, wrong = [await planned(saved, *files_with(value)) for value in (PASSWORD, NEW_PASSWORD)]
    assert right == wrong
    assert "withholds" in repr(right)


@pytest.mark.parametrize(
    "read", ['fromSecret "" "s" "password"', '(first (lookup "v1" "Secret" "" "").items).data.password']
)
async def test_a_template_can_decode_a_withheld_value(read, tmp_path):
    saved = through_a_file(hub_with(secret(PASSWORD)), tmp_path)
    result = await planned(saved, policy(f"robot:{{{{hub {read} | b64dec hub}}}}"))
    assert ("gets a stand-in" in repr(result), "template fails" in repr(result)) == (True, False)


async def test_a_snapshot_of_release_7c5ab1a_still_plans():
    def inline(value):
        return policy(name="inline", holds=secret(value) | {"metadata": {"name": "copy", "namespace": "team"}})

    hub = snapshot.read(Path(__file__).with_name("snapshots") / "v1-salted.json")
    assert summary(await planned(hub, policy())) == []
    assert summary(await planned(hub, policy("y"))) == ["update a b c"]
    assert summary(await planned(hub, placement(env="dev"))) == ["remove c"] * 3
    assert "withholds" in (await planned(hub, inline(PASSWORD))).outcomes[0].notes[0]
    assert summary(await planned_from([inline(PASSWORD)], hub, inline(PASSWORD))) == []
    assert summary(await planned_from([inline(PASSWORD)], hub, inline(NEW_PASSWORD))) == ["update a b c"]


def test_a_snapshot_withholds_what_a_policy_copied_from_a_secret():
    copy = settings(password=PASSWORD, user="robot")
    copy["metadata"]["annotations"] = {names.SECRET_FIELDS: "data.password"}
    written = snapshot.encoded([copy], now=NOW).decode()
    assert (PASSWORD in written, "robot" in written) == (False, True)


def test_a_snapshot_keeps_the_identity_of_an_object_that_came_whole_from_a_secret():
    copy = settings(password=PASSWORD)
    copy["metadata"]["annotations"] = {names.SECRET_FIELDS: "*"}
    written = snapshot.encoded([copy], now=NOW).decode()
    shown = (PASSWORD, '"kind":"ConfigMap"', f'"name":"{copy["metadata"]["name"]}"')
    assert [text in written for text in shown] == [False, True, True]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_snapshot_that_a_shell_has_saved_in_its_own_encoding_is_the_same(encoding, tmp_path):
    text = snapshot.encoded(hub_with(policy("é")), now=NOW).decode()
    (tmp_path / "hub.json").write_text(text, encoding=encoding)
    assert snapshot.read(tmp_path / "hub.json") == json.loads(text)["objects"]


async def test_an_error_does_not_quote_an_embedded_secret():
    result = await planned(hub_with(), policy(holds=secret(f'{{{{hub fail "{PASSWORD}" hub}}}}')))
    assert "A hub template fails" in result.outcomes[0].notes[0]
    assert PASSWORD not in repr(result)


async def test_a_template_that_fails_already_keeps_the_replicas_version(tmp_path):
    good = policy(PASSWORD)["spec"]
    good["policy-templates"][0]["objectDefinition"]["metadata"]["annotations"] = {names.LAST_GOOD: "true"}
    root = policy('{{hub fail "no" hub}}')
    replica = last_good_versions(obj(POLICY_V1, "Policy", "team.p", "a", spec=good), root)
    hub = through_a_file([*hub_with(root), replica], tmp_path)
    result = await planned(hub, policy("fixed"))
    assert summary(result) == ["update a", "update b c"]
    assert [names.LAST_GOOD in str(outcome.before) for outcome in result.outcomes] == [True, False]
    assert PASSWORD not in repr(hub)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("{", "not whole JSON"),
        ("[]", "not a snapshot"),
        ('{"format": "muster.dev/snapshot", "version": 2}', "upgrade muster"),
        ('{"format": "muster.dev/snapshot", "version": 1, "objects": [{}]}', "damaged"),
    ],
)
def test_a_bad_snapshot_is_refused(text, error, tmp_path):
    (tmp_path / "hub.json").write_text(text)
    with pytest.raises(MusterError, match=error):
        snapshot.read(tmp_path / "hub.json")


class IncrementalHub:
    """A model of the hub without the planner's shortcuts, to compare the plan with.

    It observes one object at a time, reconciles what Fleet.observe returns, and renders each replica on its own.
    """

    def __init__(self):
        self.fleet, self.models, self.replicas, self.objects = fleet_of(), {}, {}, {}

    async def sync_to(self, objects):
        self.objects, affected = {object_id(one): one for one in objects}, set()
        for which in [which for which in self.models if which not in self.objects]:
            if which.model is not PlacementDecision or not self.objects.get(self.owner_of(which)):
                affected |= self.put(which, None)
        for which, one in self.objects.items():
            if which.model:
                new, old = (
                    (CachedCluster.labelled if which.model is ManagedCluster else which.model.read)(one),
                    self.models.get(which),
                )
                keeps_status = old and which.model is Placement
                affected |= self.put(which, new.model_copy(update={"status": old.status}) if keeps_status else new)
        for found in sorted(self.all(Placement), key=lambda found: found.key):
            affected |= self.schedule(found)
        for key in affected | self.replicas.keys():
            await self.reconcile(key)

    def owner_of(self, page):
        return object_id(placement(self.models[page].metadata.labels[names.PLACEMENT]))

    def all(self, model):
        return [found for found in self.models.values() if isinstance(found, model)]

    def put(self, which, new):
        old = self.models.pop(which, None)
        if new:
            self.models[which] = new
        return set(self.fleet.observe(old, new).replicas)

    def schedule(self, found):
        own, usage = [], {}
        for decision in self.all(PlacementDecision):
            for name in decision.status.clusters:
                if decision.metadata.labels[names.PLACEMENT] == found.metadata.name:
                    own.append(name)
                else:
                    usage[name] = usage.get(name, 0) + 1
        try:
            criteria = Criteria(found, bound_sets("team", [], self.all(ManagedClusterSetBinding)))
        except Misconfigured:
            return set()
        candidates = PlacementCandidates(criteria, self.all(ManagedCluster), {})
        pages = paginate(found, candidates.select(found, current=dict.fromkeys(own, ""), usage=usage, now=NOW).clusters)
        ((name, page),) = pages.items()
        decisions = {"decisions": [{"clusterName": name} for name in page.clusters]}
        decision = obj(PlacementDecision.resource.api_version, "PlacementDecision", name, status=decisions)
        decision["metadata"]["labels"] = page.labels
        satisfied = status.Condition(type=status.SATISFIED, status="True")
        found = found.model_copy(
            update={"status": status.placement_status(found, pages, len(page.clusters), [satisfied], NOW)}
        )
        affected = self.put(object_id(decision), PlacementDecision.read(decision))
        return affected | self.put(object_id(found.dump()), found)

    async def reconcile(self, key):
        root, wanted = self.fleet.roots.get(key.root), self.fleet.wanted(key)
        if wanted is None:
            routes = self.fleet.routes(key.root) if root and not root.spec.disabled else ()
            if not any(self.fleet.undecided_reason(route) for route in routes if route.places(key.cluster)):
                self.replicas.pop(key, None)
            return
        labels, results = self.models[object_id(cluster(key.cluster))].metadata.labels, {}
        for index, definition in templated_definitions(root, wanted).items():
            try:
                renderer = Renderer(self, "hub", default_namespace="team")
                rendered = await renderer.render_object(definition, template_context(root, key.cluster, labels))
                results[index] = RenderSuccess(rendered.value, encrypted=False)
            except TemplateError as error:
                results[index] = RenderFailure(str(error))
        self.replicas[key] = assemble_replica(wanted, results, iv="", previous=self.replicas.get(key, {})).spec

    async def resolve(self, api_version, kind):
        return CONFIG_MAPS

    async def get(self, resource, key):
        return self.objects.get(object_id(obj("v1", "ConfigMap", key.name)))


VALUES = [
    "x",
    "y",
    FROM_SETTINGS,
    "{{hub .ManagedClusterName hub}}",
    '{{hub index .ManagedClusterLabels "env" hub}}',
    "{{hub with $all := . hub}}{{hub $all.ManagedClusterLabels | toJson | b64enc hub}}{{hub end hub}}",
]


def random_files(rng, *, errors):
    policies, placements, envs = ["p", "q", "r"], ["one", "two", "three"], ["dev", "prod"]
    actions = [{}, {"remediationAction": "enforce"}, {"remediationAction": "inform"}, {"disabled": True}]
    values = VALUES + ['{{hub fail "no" hub}}'] * errors
    members = rng.sample(policies, 2)
    exclusions = [{"policyName": members[0], "clusterNames": rng.sample("abcdef", 2)}]
    terms = [{}, {}, {"bindingOverrides": {"remediationAction": "enforce"}}, {"subFilter": "restricted"}]
    operators, sizes = ["In", "NotIn", *["Wrong"] * errors], [{}, {}, {"numberOfClusters": rng.randint(1, 3)}]
    return [
        *(cluster(name, env=rng.choice(envs), zone=rng.choice("12")) for name in "abcdef"),
        *(policy(rng.choice(values), name, **rng.choice(actions)) for name in policies),
        *(placement(n, rng.choice([None, *envs]), rng.choice(operators), **rng.choice(sizes)) for n in placements),
        *(binding(n, rng.choice(placements), rng.sample([*policies, "set"], 2), **rng.choice(terms)) for n in "xyz"),
        obj(POLICY_V1, "PolicySet", "set", spec={"policies": members, "exclusions": exclusions}),
        settings(dev=rng.choice("12"), prod=rng.choice("12")),
    ]


@pytest.mark.parametrize("seed", range(60))
async def test_the_plan_matches_an_incremental_hub(seed):
    rng, hub = random.Random(seed), IncrementalHub()
    first = [one for one in random_files(rng, errors=False) if one["kind"] == "ManagedCluster" or rng.random() < 0.9]
    before = apply([GLOBAL], *first, settings(dev="1", prod="1"))
    await hub.sync_to(before)
    had = dict(hub.replicas)
    files = [one for one in random_files(rng, errors=True) if rng.random() < 0.4]
    prune = rng.random() < 0.4
    if prune:
        files = [*(one for one in first if rng.random() < 0.8), *files]
    after = apply(before, *files, prune=prune)

    result = await plan(before, after, now=NOW)
    await hub.sync_to(after)

    happened = {
        key: (had.get(key), hub.replicas.get(key))
        for key in had.keys() | hub.replicas.keys()
        if had.get(key) != hub.replicas.get(key)
    }
    assert happened == {
        (o.policy, name): (o.before and o.before["spec"], o.after and o.after["spec"])
        for o in result.outcomes
        for name in o.clusters
    }
    assert (await planned(after, *files, prune=prune)).outcomes == []
