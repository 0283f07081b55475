"""Records Kubernetes Events on root Policies about their propagation."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Literal

from muster_common.api.policy import Policy
from muster_common.kube import Client, WorkQueue
from muster_common.kube.events import record_event
from muster_common.objects import Key
from muster_common.tasks import run_all
from muster_common.text import some_of
from muster_hub.fleet.replica import ReplicaKey

Action = Literal["propagated to", "updated for", "removed from", "disabled"]

_BATCH_SECONDS = 2
_LONGEST_BATCH_SECONDS = 300  # The replicas of a root whose inputs keep changing are never all done.
_SMALL_BATCH = 10  # Clusters. A larger batch is recorded only once it has stopped growing.


class EventRecorder:
    """Batches what happens to a root's replicas into one Event, as one for each would double the writes.

    `has_waiting` says whether more of a root's replicas wait to be reconciled.
    """

    def __init__(self, client: Client, roots: Mapping[Key, Policy], has_waiting: Callable[[Key], bool]) -> None:
        self._client = client
        self._has_waiting = has_waiting
        self._roots = roots
        self._clusters: defaultdict[tuple[Key, Action], set[str]] = defaultdict(set)
        self._growing: set[tuple[Key, Action]] = set()
        self._begun_at: dict[tuple[Key, Action], float] = {}
        self._queue = WorkQueue("events", self._record, workers=2)
        self._failures: defaultdict[Key, dict[str, str]] = defaultdict(dict)
        self._failure_queue = WorkQueue("failure events", self._record_failures, workers=1)
        self._disabled_at: dict[Key, tuple[str, int]] = {}
        """The UID and generation of each root whose disabling is recorded, so that it is recorded once."""

    def note(self, key: ReplicaKey, action: Action) -> None:
        """Adds the cluster to the root's next Event about this action."""
        self._growing.add((key.root, action))
        self._clusters[key.root, action].add(key.cluster)
        self._queue.add((key.root, action), delay=_BATCH_SECONDS)

    def note_failure(self, key: ReplicaKey, error: str) -> None:
        """Adds the cluster to the root's next warning about hub templates that failed."""
        self._failures[key.root][key.cluster] = error
        self._failure_queue.add(key.root, delay=_BATCH_SECONDS)

    async def run(self) -> None:
        await run_all(self._queue, self._failure_queue)

    async def _record_failures(self, key: Key) -> None:
        errors, root = self._failures.pop(key, None), self._roots.get(key)
        if errors and root:
            message = f"Failed to resolve templates for {_clusters(errors)}: {errors[min(errors)]}"
            await record_event(self._client, root.reference, "PolicyPropagation", message, warning=True)

    async def _record(self, batch: tuple[Key, Action]) -> None:
        key, action = batch
        is_growing = batch in self._growing
        self._growing.discard(batch)
        expects_more = self._has_waiting(key) or (is_growing and len(self._clusters[batch]) > _SMALL_BATCH)
        now = time.monotonic()
        if expects_more and now - self._begun_at.setdefault(batch, now) < _LONGEST_BATCH_SECONDS:
            self._queue.add(batch, delay=_BATCH_SECONDS)
            return
        self._begun_at.pop(batch, None)
        clusters, root = self._clusters.pop(batch, None), self._roots.get(key)
        if not (clusters and root):
            self._disabled_at.pop(key, None)
            return
        message = f"Policy {key} was {action}"
        if action != "disabled":
            message += f" {_clusters(clusters)}"
        elif self._disabled_at.get(key) == (edit := (root.metadata.uid, root.metadata.generation)):
            return
        else:
            self._disabled_at[key] = edit
        await record_event(self._client, root.reference, "PolicyPropagation", message)


def _clusters(names: Collection[str]) -> str:
    return f"cluster{'s' * (len(names) > 1)} {some_of(names)}"
