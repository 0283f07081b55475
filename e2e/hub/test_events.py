"""The Events that say where a root Policy was propagated."""

import asyncio

import pytest

from e2e.harness import eventually
from muster_common.api.policy import Policy
from muster_common.kube import connect
from muster_hub.fleet.replica import ReplicaKey
from muster_hub.propagation.events import EventRecorder


@pytest.mark.parametrize("ever_ends", [True, False])
async def test_a_slow_delivery_gets_one_event(hub, namespace, monkeypatch, ever_ends):
    monkeypatch.setattr("muster_hub.propagation.events._BATCH_SECONDS", 0.01)
    if not ever_ends:
        monkeypatch.setattr("muster_hub.propagation.events._LONGEST_BATCH_SECONDS", 0.1)
    root = Policy.read({"metadata": {"name": "p", "namespace": namespace}, "spec": {"disabled": False}})
    waiting = ["b", "c"]

    def deliver_another(_):
        if not waiting:
            return not ever_ends
        recorder.note(ReplicaKey(root.key, waiting.pop()), "propagated to")
        return True

    async with connect(hub.kubeconfig) as client:
        recorder = EventRecorder(client, {root.key: root}, has_waiting=deliver_another)
        recorder.note(ReplicaKey(root.key, "a"), "propagated to")
        running = asyncio.create_task(recorder.run())
        events = await asyncio.to_thread(eventually, lambda: hub.list("Event", namespace))
        running.cancel()
    assert [event["message"] for event in events] == [f"Policy {namespace}/p was propagated to clusters a, b, c"]
