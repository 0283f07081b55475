"""Which of the objects that were listed go into a backup."""

import pytest

from muster_cli.backup.collecting import to_save
from muster_common.api import names
from testing.manifests import config_map, policy

DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def namespace(name, **metadata):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, **metadata}}


@pytest.mark.parametrize("listed", [[namespace("going", **DELETED)], []], ids=["terminating", "gone meanwhile"])
def test_nothing_is_saved_without_its_namespace(listed):
    staying = [policy("p", "staying"), config_map("c", "staying"), namespace("staying")]
    going = [policy("p", "going"), config_map("c", "going"), *listed]
    assert to_save([*going, *staying], [namespace("staying"), *listed]) == staying


@pytest.mark.parametrize(("owners", "is_saved"), [([{"kind": "Placement", "name": "gone"}], False), ([], True)])
def test_a_decision_goes_with_the_placement_that_owns_it(owners, is_saved):
    metadata = {"name": "d", "namespace": "team", "labels": {names.PLACEMENT: "gone"}, "ownerReferences": owners}
    decision = {"kind": "PlacementDecision", "metadata": metadata}
    assert to_save([decision], [namespace("team")]) == ([decision] if is_saved else [])


def test_a_playbook_is_saved_though_the_hubs_namespace_is_not():
    playbook = config_map("playbook", "muster-hub")
    assert to_save([playbook, playbook], [namespace("muster-hub")]) == [playbook]
