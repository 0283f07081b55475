"""Checks that a CRD's schema cannot make, as ValidatingAdmissionPolicies. The hub needs no webhook."""

from muster_common.api import names
from muster_common.api.policy import Policy
from muster_common.api.policy_set import PolicySet
from muster_common.objects import Object, Resource

MAX_QUALIFIED_NAME = 63  # `<namespace>.<name>` becomes a label value.


def admission_policy(name: str, resource: Resource, spec: Object) -> list[Object]:
    """A policy on creates and updates of `resource`, and the binding that puts it in force."""
    header = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "metadata": {"name": name, "labels": {"app.kubernetes.io/part-of": "muster"}},
    }
    rule = {
        "apiGroups": [resource.group],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": [resource.plural],
    }
    policy = {"failurePolicy": "Fail", "matchConstraints": {"resourceRules": [rule]}} | spec
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        header | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        header | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


# An object that is already stored must stay deletable, which takes an update when it has a finalizer.
_SPEC_CHANGED = {"name": "spec-changed", "expression": "oldObject == null || object.spec != oldObject.spec"}

_POLICY = {
    "matchConditions": [
        _SPEC_CHANGED,
        {"name": "root", "expression": f"!('{names.ROOT_POLICY}' in object.metadata.?labels.orValue({{}}))"},
    ],
    "variables": [
        {"name": "templates", "expression": "object.spec[?'policy-templates'].orValue([])"},
        {"name": "localKinds", "expression": "['ConfigurationPolicy', 'CertificatePolicy']"},
    ],
    "validations": [
        {
            "expression": f"oldObject != null || size(request.namespace + '.' + object.metadata.name) <= {MAX_QUALIFIED_NAME}",  # noqa: E501
            "message": f"the namespace and the name together may have {MAX_QUALIFIED_NAME - 1} characters at most; "
            "shorten the name",
        },
        {
            "expression": "has(object.spec.remediationAction) || variables.templates.all(t, "
            "t.objectDefinition.?kind.orValue('') != 'ConfigurationPolicy' || "
            "t.objectDefinition.?spec.?remediationAction.hasValue())",
            "message": "set spec.remediationAction, on the Policy or on each of its ConfigurationPolicies",
        },
        {
            "expression": "([object.spec.?dependencies.orValue([])] + "
            "variables.templates.map(t, t.?extraDependencies.orValue([]))).all(dependencies, "
            "dependencies.all(d, !(d.kind in variables.localKinds) || d.?namespace.orValue('') == ''))",
            "message": "a dependency on a ConfigurationPolicy or CertificatePolicy takes no namespace; remove it",
        },
    ],
}

_POLICY_SET = {
    "matchConditions": [_SPEC_CHANGED],
    "variables": [
        {
            "name": "members",
            "expression": "object.spec.policies.map(p, type(p) == map && size(p) == 1 ? p.name : p)",
        },
        {"name": "exclusions", "expression": "object.spec.?exclusions.orValue([])"},
        {"name": "excluded", "expression": "variables.exclusions.map(e, e.policyName)"},
        {
            "name": "terms",
            "expression": "variables.exclusions.map(e, [string(e.policyName), string(e.?mode.orValue('Remove')), "
            "string(e.?expires.orValue('')), string(e.?owner.orValue(''))])",
        },
        {"name": "strangers", "expression": "variables.excluded.filter(name, !(name in variables.members))"},
        {
            "name": "repeated",
            "expression": "variables.terms.filter(a, size(variables.terms.filter(b, a == b)) > 1).map(a, a[0])",
        },
    ],
    "validations": [
        {
            "expression": "variables.members.all(name, type(name) == string && name != '')",
            "message": "write each item of spec.policies as `- my-policy` or `- name: my-policy`",
        },
        {
            "expression": "size(variables.strangers) == 0",
            "messageExpression": "'spec.exclusions names policies that are not in spec.policies: ' + "
            "variables.strangers.join(', ')",
        },
        {
            "expression": "size(variables.repeated) == 0",
            "messageExpression": "'spec.exclusions has several entries for a policy; merge those for ' + "
            "variables.repeated[0]",
        },
    ],
}


def hub_validations() -> list[Object]:
    return [
        *admission_policy("muster-policies", Policy.resource, _POLICY),
        *admission_policy("muster-policy-sets", PolicySet.resource, _POLICY_SET),
    ]
