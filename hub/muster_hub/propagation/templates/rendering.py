"""Renders one hub template for one cluster, and assembles the results into that cluster's replica.

The hub and `muster plan` both call these functions. They differ only in where lookups are answered.
"""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from muster_common.api import configuration_mistakes as mistakes
from muster_common.api import names, policy_contents
from muster_common.api.cluster import ManagedCluster
from muster_common.api.configuration import MISSED_INPUTS
from muster_common.api.policy import Policy
from muster_common.errors import ApiError, UnknownKind
from muster_common.objects import Object
from muster_common.templates.encryption import Cipher
from muster_common.templates.errors import LimitExceeded, TemplateError
from muster_common.templates.fields import path_text
from muster_common.templates.renderer import Rendered, Renderer, Source, engine_of, render_batch, templates_disabled
from muster_common.templates.runaways import RenderPostponed
from muster_hub.fleet.replica import ReplicaContent
from muster_hub.propagation.templates.lookup_scope import RestrictedSource

# A template that exceeds its time or size limit on this many clusters is not tried on thousands more.
MAX_LIMIT_FAILURES = 3
_MAX_ERROR_LENGTH = 1000


@dataclass(frozen=True, slots=True)
class RenderSuccess:
    """A rendered objectDefinition."""

    definition: Object
    encrypted: bool
    """It holds a value that is encrypted with the cluster's key."""
    sensitive: bool = False
    """The template read a Secret."""


@dataclass(frozen=True, slots=True)
class RenderFailure:
    """The error of a hub template that could not be rendered."""

    error: str
    limit_exceeded: bool = False
    """The template exceeded its time or size limit."""
    retry: bool = False
    """Another try may end differently, though no event will say so."""


async def render_definition(
    root: Policy,
    definition: Object,
    *,
    cluster: str,
    cluster_labels: Mapping[str, str],
    source: Source,
    get_cipher: Callable[[], Awaitable[Cipher]],
) -> RenderSuccess | RenderFailure:
    """Renders the hub templates in one objectDefinition of a root Policy, for one cluster.

    If the root names a ServiceAccount, `source` must have that account's rights. Otherwise lookups are restricted
    here. An error in the template is returned, and a failure of the API server is raised.
    """
    cipher = _TrackedCipher(get_cipher)
    try:
        renderer = _renderer(root, definition, cluster, source, cipher)
        rendered = await renderer.render_object(definition, template_context(root, cluster, cluster_labels))
    except (TemplateError, UnknownKind) as error:
        return RenderFailure(str(error), isinstance(error, LimitExceeded), retry=isinstance(error, RenderPostponed))
    except ApiError as error:
        if error.code not in (400, 403, 405):
            raise
        return RenderFailure(f"a lookup was refused: {error}", retry=True)
    return _checked(definition, rendered, encrypted=cipher.used)


async def render_for_clusters(
    root: Policy,
    definition: Object,
    clusters: Sequence[tuple[ManagedCluster, Source]],
    get_cipher: Callable[[], Awaitable[Cipher]],
) -> list[RenderSuccess | RenderFailure | None]:
    """Like `render_definition` for each cluster, in less time. None leaves a cluster to that function."""
    ciphers = [_TrackedCipher(get_cipher) for _ in clusters]
    try:
        renders = [
            (
                _renderer(root, definition, cluster.metadata.name, source, cipher),
                template_context(root, cluster.metadata.name, cluster.metadata.labels),
            )
            for (cluster, source), cipher in zip(clusters, ciphers, strict=True)
        ]
    except TemplateError:
        return [None] * len(clusters)
    results = zip(await render_batch(definition, renders), ciphers, strict=True)
    return [_checked(definition, one, encrypted=cipher.used) if one else None for one, cipher in results]


@dataclass
class _TrackedCipher:
    """Gets the cipher for one render, and records that it did."""

    get: Callable[[], Awaitable[Cipher]]
    used: bool = False

    async def __call__(self) -> Cipher:
        self.used = True
        return await self.get()


def _renderer(root: Policy, definition: Object, cluster: str, source: Source, cipher: _TrackedCipher) -> Renderer:
    default_namespace = ""
    if not root.spec.hub_template_options.service_account_name:
        default_namespace = root.metadata.namespace
        source = RestrictedSource(source, default_namespace, cluster)
    return Renderer(source, "hub", engine_of(effective_annotations(root, definition)), cipher, default_namespace)


def _checked(definition: Object, rendered: Rendered, *, encrypted: bool) -> RenderSuccess | RenderFailure:
    """The result of a render, refused or annotated if an empty or missing input may have changed its objects."""
    source_spec, spec = _configuration_spec(definition), _configuration_spec(rendered.value)
    if error_text := _rendered_empty(source_spec, spec):
        return RenderFailure(error_text)
    prunes = spec.get("pruneObjectBehavior") not in (None, "None")
    if rendered.missed and prunes and _may_choose_objects(source_spec, spec):
        notes = {MISSED_INPUTS: "\n".join(f"{missed[:_MAX_ERROR_LENGTH]} on the hub" for missed in rendered.missed)}
        return RenderSuccess(_annotated(rendered.value, notes), encrypted, rendered.sensitive)
    return RenderSuccess(rendered.value, encrypted, rendered.sensitive)


def _configuration_spec(definition: Object) -> Object:
    spec = definition.get("spec")
    return spec if definition.get("kind") == "ConfigurationPolicy" and isinstance(spec, dict) else {}


def _entries(spec: Object) -> list[Any]:
    entries = spec.get("object-templates") or []
    return entries if isinstance(entries, list) else [entries]


def _selection(spec: Object) -> str:
    """The text of all that decides which objects a ConfigurationPolicy is about."""
    raw = spec.get("object-templates-raw") or ""
    return f"{mistakes.selection_text(_entries(spec), spec.get('namespaceSelector'))}\n{raw}"


def _rendered_empty(source: Object, spec: Object) -> str:
    """The error for a name or selector that rendered empty. The cluster would take it for one that was written so."""
    before, after = _selection(source), _selection(spec)
    if before == after:
        return ""
    entries = [*_entries(spec), mistakes.outline_of_raw(str(spec.get("object-templates-raw")))]
    deletes = any(mistakes.may_delete(entry, spec) for entry in entries if isinstance(entry, dict))
    found = mistakes.rendered_empty(before, after, spec, deletes=deletes)
    return "; ".join(f"{path_text(mistake.path)} {mistake.cause}; {mistake.fix}" for mistake in found)


def _may_choose_objects(source: Object, spec: Object) -> bool:
    """Whether hub templates may decide which objects a ConfigurationPolicy wants, and not only their values."""
    selection = _selection(source)
    return selection != _selection(spec) or "skipObject" in str(source) or bool(re.search(r"\{[{%#]", selection))


def templated_definitions(root: Policy, content: ReplicaContent) -> dict[int, Object]:
    """The objectDefinitions that hold hub templates, by their index in `policy-templates`."""
    if templates_disabled(root.metadata.annotations):
        return {}
    return {
        index: template["objectDefinition"]
        for index, template in enumerate(content.spec.get("policy-templates", ()))
        if has_hub_template(template["objectDefinition"])
    }


def template_context(root: Policy, cluster: str, cluster_labels: Mapping[str, str]) -> dict[str, Any]:
    """The variables that a hub template can use."""
    return {
        "ManagedClusterName": cluster,
        "ManagedClusterLabels": dict(cluster_labels),
        "PolicyMetadata": {
            "name": root.metadata.name,
            "namespace": root.metadata.namespace,
            "labels": dict(root.metadata.labels),
            "annotations": dict(root.metadata.annotations),
        },
    }


def assemble_replica(
    content: ReplicaContent, results: Mapping[int, RenderSuccess | RenderFailure], *, iv: str, previous: Object
) -> ReplicaContent:
    """Puts the render results, by index in `policy-templates`, into the content that all clusters share.

    `previous` is the replica's present spec. A template that failed keeps its last good version from there.
    """
    templates = list(content.spec["policy-templates"])
    sources = [template["objectDefinition"] for template in templates]
    rendered = [result.definition for result in results.values() if isinstance(result, RenderSuccess)]
    deployed = [template["objectDefinition"] for template in previous.get("policy-templates", ())]
    named = [_kind_and_name(definition) for definition in (*sources, *rendered)]
    unmatched = [old for old in deployed if _kind_and_name(old) not in named]
    for index, result in results.items():
        if isinstance(result, RenderSuccess):
            definition = _annotated(result.definition, {names.ENCRYPTION_IV: iv} if result.encrypted else {})
        else:
            source = templates[index]["objectDefinition"]
            annotations = {names.HUB_TEMPLATES_ERROR: result.error[:_MAX_ERROR_LENGTH]}
            if last_good := _last_good(source, deployed, unmatched):
                source, annotations = last_good, annotations | {names.LAST_GOOD: "true"}
            definition = _annotated(source, annotations)
        templates[index] = templates[index] | {"objectDefinition": definition}
    encrypted = any(names.ENCRYPTION_IV in own_annotations(templates[i]["objectDefinition"]) for i in results)
    annotations = content.annotations | ({names.ENCRYPTION_IV: iv} if encrypted else {})
    return ReplicaContent.of(content.labels, annotations, content.spec | {"policy-templates": templates})


def lacking_ids(content: ReplicaContent, assembled: ReplicaContent) -> frozenset[str]:
    """The `policy_contents` ids that the content wants, and that the last good versions in its place do not."""
    lacking: set[str] = set()
    for source, held in zip(*(each.spec.get("policy-templates", ()) for each in (content, assembled)), strict=True):
        if names.LAST_GOOD in own_annotations(last_good := held["objectDefinition"]):
            lacking |= policy_contents.ids_in(source["objectDefinition"]) - policy_contents.ids_in(last_good)
    return frozenset(lacking)


def own_annotations(definition: Object) -> Object:
    """An objectDefinition's annotations. The CRD does not validate them, so a wrong type counts as none."""
    annotations = _metadata(definition).get("annotations")
    return annotations if isinstance(annotations, dict) else {}


def effective_annotations(root: Policy, definition: Object) -> Object:
    """The root's annotations, overridden by those of one of its objectDefinitions."""
    return root.metadata.annotations | own_annotations(definition)


def _metadata(definition: Object) -> Object:
    metadata = definition.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def _annotated(definition: Object, more: Mapping[str, str]) -> Object:
    if not more:
        return definition
    return definition | {"metadata": _metadata(definition) | {"annotations": {**own_annotations(definition), **more}}}


def has_hub_template(value: Any) -> bool:
    """Whether any text in a JSON value opens a hub template."""
    text = orjson.dumps(value)
    return any(opener in text for opener in (b"{{hub", b"{%hub", b"{#hub"))


def _kind_and_name(definition: Object) -> tuple[Any, Any]:
    return definition.get("kind"), _metadata(definition).get("name")


def _last_good(source: Object, deployed: list[Object], unmatched: list[Object]) -> Object | None:
    """The deployed version of a template that failed, if that version was rendered successfully.

    A template whose name is itself templated cannot be matched by name. It takes the first definition of its kind from
    `unmatched`, the deployed definitions that no other template names.
    """
    old = next((old for old in deployed if _kind_and_name(old) == _kind_and_name(source)), None)
    if old is None and has_hub_template(_kind_and_name(source)):
        old = next((old for old in unmatched if old.get("kind") == source.get("kind")), None)
        if old:
            unmatched.remove(old)
    annotations = own_annotations(old or {})
    return old if names.HUB_TEMPLATES_ERROR not in annotations or names.LAST_GOOD in annotations else None
