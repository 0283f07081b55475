"""Reads from a Policy's spec which templates and objects it wants, and what a change of the spec would delete.

Every function takes the spec as JSON. `{}` stands for no policy.
"""

import re
from collections.abc import Iterator
from typing import Any

from muster_common.api import background_rules
from muster_common.digest import digest
from muster_common.objects import Object

# A raw template is not YAML until a cluster has rendered it, so only names that are written out can be found.
_KIND_AND_NAME = re.compile(r"""\bkind:\s*["']?(\w+).{0,2000}?\bname:\s*["']?([\w.:-]+)""", re.DOTALL)
_ENCRYPTED = re.compile(r"\$ocm_encrypted:[A-Za-z0-9+/=]+")

_Identity = tuple[str, str, str]
"""A kind, a namespace and a name."""


def starts_enforcing(before: Object, after: Object) -> bool:
    """Whether some template enforces in `after` but not in `before`."""
    return bool(_enforcing(after).keys() - _enforcing(before).keys())


def prunes(before: Object, after: Object) -> bool:
    """Whether going from `before` to `after` deletes objects, unless another policy wants them."""
    return bool(pruned_selections(before, after))


def pruned_selections(before: Object, after: Object) -> set[str]:
    """A value for each object, selector or raw template whose objects are pruned on going from `before` to `after`.

    They are those of a pruning template that is dropped, and the objects that one no longer names.
    """
    staying, enforcing = dict(_templates(after)), _enforcing(after)
    lost: set[str] = set()
    for name, old in _enforcing(before).items():
        selections = _selections(old)
        if name not in staying and is_pruning(old):
            lost |= selections.keys() or (set() if "kyvernoPolicy" in old else {digest(name)})
        elif is_pruning(enforcing.get(name, {})):
            named = set(_selections(staying[name]).values())
            lost |= {selection for selection, identity in selections.items() if identity and identity not in named}
    return lost - enforced_selections(after)


def may_lose_something(before: Object, after: Object) -> bool:
    """Whether `after` lacks a template of `before`, or may no longer select an object that it would then prune."""
    staying = dict(_templates(after))
    return any(
        name not in staying or (is_pruning(staying[name]) and _selections(old).keys() - _selections(staying[name]))
        for name, old in _templates(before)
    )


def enforced_selections(spec: Object) -> set[str]:
    """The same values as `pruned_selections` gives, for every template that enforces."""
    return set().union(*map(_selections, _enforcing(spec).values()))


def selections_of(template_spec: Object) -> set[str]:
    """The same values, for one ConfigurationPolicy."""
    return set(_selections(template_spec))


def template_names(spec: Object) -> list[str]:
    return [name for (_, _, name), _ in _templates(spec)]


def never_pruning(spec: Object) -> set[str]:
    """The names of the ConfigurationPolicies that prune nothing, however they are rendered or overridden."""
    return {
        name
        for (kind, _, name), template_spec in _templates(spec)
        if kind == "ConfigurationPolicy" and template_spec.get("pruneObjectBehavior") in (None, "None")
    }


def not_pruning(spec: Object) -> set[str]:
    """The names of a replica's ConfigurationPolicies whose removal prunes nothing. That includes those that inform."""
    pruning = {identity for identity, template_spec in _enforcing(spec).items() if is_pruning(template_spec)}
    return {name for kind, _, name in dict(_templates(spec)).keys() - pruning if kind == "ConfigurationPolicy"}


def wanted_ids(spec: Object) -> set[str]:
    """The ids of the policy's templates, and of the objects that those name."""
    return set().union(*(ids_in(template["objectDefinition"]) for template in spec.get("policy-templates", ())))


def ids_in(definition: Object) -> set[str]:
    """The ids of one policy template, and of the objects that it names. A name with a template expression has none."""
    spec = _as_mapping(definition.get("spec"))
    in_raw = _KIND_AND_NAME.findall(str(spec.get("object-templates-raw") or ""))
    named = [_identity(_as_mapping(entry.get("objectDefinition"))) for entry in _required(spec)]
    own = [(kind, name) for kind, _, name in map(_identity, _with_derived(definition))]
    found = [*named, *((kind, "", name) for kind, name in (*own, *in_raw))]
    return {_id(kind, namespace, name) for kind, namespace, name in found if "{{" not in name}


def ids_of(kind: str, namespace: str, name: str) -> set[str]:
    """The ids under which a policy may want this object. A definition may leave its namespace to a selector."""
    return {_id(kind, namespace, name), _id(kind, "", name)}


def is_pruning(template_spec: Object) -> bool:
    """Whether a ConfigurationPolicy with this spec prunes when it is enforced."""
    return template_spec.get("pruneObjectBehavior") in ("DeleteAll", "DeleteIfCreated")


def _id(kind: str, namespace: str, name: str) -> str:
    return digest([kind, "" if "{{" in namespace else namespace, name], length=10)


def _templates(spec: Object) -> Iterator[tuple[_Identity, Object]]:
    for template in spec.get("policy-templates", ()):
        for definition in _with_derived(template["objectDefinition"]):
            yield _identity(definition), _as_mapping(definition.get("spec"))


def _with_derived(definition: Object) -> list[Object]:
    """A template, and the ConfigurationPolicy that the agent adds for its background rules."""
    return [definition, *filter(None, [background_rules.configuration_policy(definition)])]


def _enforcing(spec: Object) -> dict[_Identity, Object]:
    """The spec of each template that enforces."""

    def action(template_spec: Object) -> str:
        written = str(template_spec.get("remediationAction")).lower()
        return "inform" if written == "informonly" else str(spec.get("remediationAction") or written).lower()

    return {name: template_spec for name, template_spec in _templates(spec) if action(template_spec) == "enforce"}


def _required(template_spec: Object) -> Iterator[Object]:
    """The entries of `object-templates` whose objects must exist."""
    entries = template_spec.get("object-templates")
    for entry in map(_as_mapping, entries if isinstance(entries, list) else ()):
        if str(entry.get("complianceType")).lower() != "mustnothave":
            yield entry


def _selections(template_spec: Object) -> dict[str, _Identity | None]:
    """A hash of what decides the objects of each entry, with the entry's kind, namespace and name unless it is raw."""
    namespaces = template_spec.get("namespaceSelector")
    # Each hub encrypts the same value differently.
    raw = _ENCRYPTED.sub("", str(template_spec.get("object-templates-raw") or ""))
    found: dict[str, _Identity | None] = {digest([raw, namespaces]): None} if raw else {}
    for entry in _required(template_spec):
        kind, namespace, name = identity = _identity(_as_mapping(entry.get("objectDefinition")))
        found[digest([kind, namespace or namespaces, name or entry.get("objectSelector")])] = identity
    document = _as_mapping(template_spec.get("kyvernoPolicy"))
    for name in background_rules.synchronized_rules(document):
        found[digest([name, background_rules.rules_of(document).get(name, {}).get("match")])] = ("rule", "", name)
    return found


def _identity(definition: Object) -> _Identity:
    metadata = _as_mapping(definition.get("metadata"))
    return str(definition.get("kind")), str(metadata.get("namespace") or ""), str(metadata.get("name") or "")


def _as_mapping(value: Any) -> Object:
    """The value if it is a mapping, or an empty one. The schema allows any shape inside a definition."""
    return value if isinstance(value, dict) else {}
