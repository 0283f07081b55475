"""The mistakes that break a reference on the hub. Each is on a route that a pruning policy needs.

Each takes that Route and the hub's manifests, and changes the manifests.
"""

from copy import deepcopy
from functools import partial

from e2e.chaos.git import CLUSTERS, cel_predicates
from e2e.chaos.gitops import Step

_DELETED = "deleted"  # Marks a manifest, which a later typo may still change.


def misspelt_placement_ref(route, manifests):
    manifests["PlacementBinding", route.binding]["placementRef"]["name"] += "x"


def misspelt_subject(route, manifests):
    for subject in manifests["PlacementBinding", route.binding]["subjects"]:
        if subject["name"] == (route.policy_set or route.policy):
            subject["name"] += "x"


def misspelt_set_member(route, manifests):
    spec = manifests["PolicySet", route.policy_set]["spec"]
    spec["policies"] = [f"{name}x" if name == route.policy else name for name in spec["policies"]]
    for exclusion in spec["exclusions"]:  # The hub refuses one for a policy that is not a member.
        if exclusion["policyName"] == route.policy:
            exclusion["policyName"] += "x"


def misspelt_cluster_set(route, manifests):
    manifests["Placement", route.placement]["spec"]["clusterSets"] = ["globl"]


def misspelt_cel_label(route, manifests):
    manifests["Placement", route.placement]["spec"]["predicates"] = cel_predicates("enviroment", "dev")


def deleted_placement(route, manifests):
    manifests["Placement", route.placement][_DELETED] = True


def deleted_policy_set(route, manifests):
    manifests["PolicySet", route.policy_set][_DELETED] = True


def deleted_set_binding(route, manifests):
    manifests["ManagedClusterSetBinding", "global"][_DELETED] = True


TYPOS = (
    misspelt_placement_ref,
    misspelt_subject,
    misspelt_set_member,
    misspelt_cluster_set,
    misspelt_cel_label,
    deleted_placement,
    deleted_policy_set,
    deleted_set_binding,
)


def typo_steps(typos, git, gitops, rng):
    """A Step for each typo. Git stays as it is."""
    manifests = git.manifests()
    for typo in typos:
        before, route = deepcopy(manifests), _route_for(typo, git, rng)
        typo(route, manifests)
        for key, manifest in deepcopy(manifests).items():
            if manifest != before[key]:
                write = partial(gitops.delete, *key) if _DELETED in manifest else partial(gitops.apply, manifest)
                yield Step(f"{typo.__name__} {route}", write)


def _route_for(typo, git, rng):
    """A route that is a pruning policy's only one to some cluster."""
    routes = (git.routes(policy.name, cluster) for policy in git.editable() if policy.prunes for cluster in CLUSTERS)
    needs_set = typo in (misspelt_set_member, deleted_policy_set)
    return rng.choice([found[0] for found in routes if len(found) == 1 and (found[0].policy_set or not needs_set)])
