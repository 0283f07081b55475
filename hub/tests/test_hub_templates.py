"""Finding hub templates, assembling a replica from their results, and rotating encryption keys."""

from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta

import pytest

from muster_common.api import names, policy_contents
from muster_common.api.configuration import MISSED_INPUTS
from muster_hub.fleet.replica import content_of
from muster_hub.propagation.templates.key_rotation import DISABLE_ROTATION, KeySecret, with_new_key
from muster_hub.propagation.templates.rendering import (
    RenderFailure,
    RenderSuccess,
    assemble_replica,
    lacking_ids,
    render_definition,
    templated_definitions,
)
from testing.fleets import root
from testing.manifests import config_map, config_policy

NOW, MONTH = datetime(2030, 2, 1, tzinfo=UTC), timedelta(days=30)
SOURCE = "{{hub .ManagedClusterName hub}}"


def definition(value, name="t", annotations=None):
    metadata = {"name": name} | ({"annotations": annotations} if annotations else {})
    return {"kind": "ConfigurationPolicy", "metadata": metadata, "spec": {"value": value}}


def spec(*definitions):
    return {"policy-templates": [{"objectDefinition": d} for d in definitions]}


async def render(template):
    return await render_definition(
        root(), template, cluster="c", cluster_labels={"e": ""}, source=None, get_cipher=None
    )


def raw(text, **spec):
    return {"kind": "ConfigurationPolicy", "spec": {"object-templates-raw": text, **spec}}


EMPTY, NO_LABELS = "{{hub .ManagedClusterLabels.e hub}}", "{{hub dict | toJson | toLiteral hub}}"
FORBIDDEN = {"complianceType": "mustnothave", "objectDefinition": {"kind": "Pod"}}
RENDERED_EMPTY = {
    "a name": (config_policy("t", config_map(EMPTY)), "metadata.name"),
    "a raw name": (raw(f"- objectDefinition: {{metadata: {{name: '{EMPTY}'}} }}"), "metadata.name"),
    "a selector": (config_policy("t", FORBIDDEN | {"objectSelector": {"matchLabels": NO_LABELS}}), "objectSelector"),
    "a raw one": (raw(f"- complianceType: mustnothave\n  objectSelector: {NO_LABELS}"), "objectSelector"),
    "a namespace": (
        config_policy("t", config_map("a", EMPTY), compliance="mustnothave", namespaceSelector={"include": ["*"]}),
        "metadata.namespace",
    ),
    "a namespace selector": (config_policy("t", FORBIDDEN, namespaceSelector={"matchLabels": NO_LABELS}), "Selector"),
}


@pytest.mark.parametrize(("template", "field"), RENDERED_EMPTY.values(), ids=list(RENDERED_EMPTY))
async def test_a_name_or_selector_that_renders_empty_is_not_delivered(template, field):
    assert f"{field} is empty" in (await render(template)).error


ZONE, PRUNES = '{{hub .ManagedClusterLabels.zone | default "a" hub}}', {"pruneObjectBehavior": "DeleteAll"}
MISSED = {
    "in a name": (config_policy("t", config_map(ZONE), **PRUNES), True),
    "in a raw template": (raw("{{hub if .ManagedClusterLabels.zone hub}}- a{{hub end hub}}", **PRUNES), True),
    "in the namespaces": (config_policy("t", config_map("a"), namespaceSelector={"include": [ZONE]}, **PRUNES), True),
    "in a skip": (config_policy("t", config_map("a", v=f'{{{{ skipObject (eq "{ZONE}" "a") }}}}'), **PRUNES), True),
    "in a value": (config_policy("t", config_map("a", v=ZONE), **PRUNES), False),
    "with no pruning": (config_policy("t", config_map(ZONE)), False),
}


@pytest.mark.parametrize(("template", "noted"), MISSED.values(), ids=list(MISSED))
async def test_the_cluster_is_told_of_a_missed_input_that_could_make_it_prune(template, noted):
    annotations = (await render(template)).definition["metadata"].get("annotations")
    assert annotations == ({MISSED_INPUTS: 'key "zone" of the cluster\'s labels on the hub'} if noted else None)


def test_only_definitions_with_enabled_hub_templates_are_rendered():
    def indexes(**annotations):
        policy = root(meta={"annotations": annotations}, **spec(definition("{{ .Object }}", "a"), definition(SOURCE)))
        return list(templated_definitions(policy, content_of(policy, None, {})))

    assert indexes() == [1]
    assert indexes(**{f"{names.POLICY_GROUP}/disable-templates": "true"}) == []


def test_a_template_inherits_the_roots_engine_unless_it_sets_one():
    def engine(name):
        return {names.TEMPLATE_ENGINE: name}

    policy = root(meta={"annotations": engine("jinja2")}, **spec(definition(1), definition(2, "u", engine("go"))))
    assert content_of(policy, None, {}).spec == spec(
        definition(1, "t", engine("jinja2")), definition(2, "u", engine("go"))
    )
    assert policy.spec.policy_templates[0].object_definition == definition(1)


ERROR, IV = {names.HUB_TEMPLATES_ERROR: "boom"}, {names.ENCRYPTION_IV: "iv"}
KEPT = ERROR | {names.LAST_GOOD: "true"}
ASSEMBLED = {  # result, what the cluster has; what it gets
    "rendered": (RenderSuccess(definition("new"), False), definition("old"), definition("new")),
    "encrypted": (RenderSuccess(definition("new"), True), definition("old"), definition("new", "t", IV)),
    "a first failure": (RenderFailure("boom"), definition("x", "other"), definition(SOURCE, "t", ERROR)),
    "still never rendered": (RenderFailure("boom"), definition(SOURCE, "t", ERROR), definition(SOURCE, "t", ERROR)),
    "the last good version stays": (
        RenderFailure("boom"),
        definition("old", "t", IV),
        definition("old", "t", IV | KEPT),
    ),
    "and stays after another failure": (
        RenderFailure("boom"),
        definition("old", "t", KEPT),
        definition("old", "t", KEPT),
    ),
}


@pytest.mark.parametrize(("result", "had", "gets"), ASSEMBLED.values(), ids=list(ASSEMBLED))
def test_a_replica_gets_the_rendered_or_the_last_good_definition(result, had, gets):
    content = content_of(root(**spec(definition("plain", "s"), definition(SOURCE))), None, {})
    rendered = assemble_replica(content, {1: result}, iv="iv", previous=spec(had))
    assert rendered.spec == spec(definition("plain", "s"), gets)
    assert (names.ENCRYPTION_IV in rendered.annotations) == (names.ENCRYPTION_IV in str(gets))
    assert rendered.revision != content.revision


@pytest.mark.parametrize(
    ("had", "wants", "lacks"),
    [("a", "ab", "b"), ("ab", "ab", ""), ("ab", "a", ""), ("a", "bc", "bc"), (None, "ab", ""), ("a", [SOURCE], "")],
    ids=["an object more", "the same objects", "an object less", "other objects", "no last good version", "templated"],
)
def test_a_replica_lacks_what_only_the_failed_version_names(had, wants, lacks):
    def template(objects):
        return config_policy("t", *(config_map(name, "app") for name in objects))

    content = content_of(root(**spec(template(wants))), None, {})
    assembled = assemble_replica(
        content, {0: RenderFailure("boom")}, iv="iv", previous=spec(template(had)) if had else {}
    )
    lacking = lacking_ids(content, assembled)
    assert "".join(name for name in "abc" if lacking & policy_contents.ids_of("ConfigMap", "app", name)) == lacks
    assert len(lacking) == len(lacks)


def test_templates_whose_names_do_not_render_keep_their_last_good_versions():
    sources = [definition(SOURCE, f"{prefix}-{SOURCE}") for prefix in "abc"]
    content = content_of(root(**spec(definition("plain", "s"), *sources)), None, {})
    had = spec(definition("plain", "s"), *(definition("old", f"{prefix}-1") for prefix in "abc"))
    results = {1: RenderSuccess(definition("new", "a-1"), False), 2: RenderFailure("boom"), 3: RenderFailure("boom")}
    kept = [definition("old", name, KEPT) for name in ("b-1", "c-1")]
    for _ in range(2):
        had = assemble_replica(content, results, iv="iv", previous=had).spec
        assert had == spec(definition("plain", "s"), definition("new", "a-1"), *kept)


def secret(key=b"k" * 32, rotated="2030-01-31T00:00:00Z", **annotations):
    metadata = {"annotations": {names.LAST_ROTATED: rotated, **annotations}}
    return KeySecret.read({"metadata": metadata, "data": {"key": b64encode(key)}})


ROTATIONS = {
    "young": (secret(), NOW + timedelta(days=29)),
    "old": (secret(rotated="2030-01-01T00:00:00Z"), NOW - timedelta(days=1)),
    "undated": (secret(rotated="yesterday"), NOW),
    "not an AES key": (secret(b"short"), NOW),
    "rotation is disabled": (secret(rotated="", **{DISABLE_ROTATION: "true"}), None),
}


@pytest.mark.parametrize(("held", "due"), ROTATIONS.values(), ids=list(ROTATIONS))
def test_when_a_key_is_rotated(held, due):
    assert held.rotation_due(MONTH, now=NOW) == due


@pytest.mark.parametrize(("old", "previous"), [(b"k" * 32, b"k" * 32), (b"short", b"")])
def test_a_usable_key_stays_as_the_previous_one(old, previous):
    data = with_new_key(secret(old), b"n" * 32, now=NOW)["data"]
    assert {name: b64decode(value) for name, value in data.items()} == {"key": b"n" * 32, "previousKey": previous}
