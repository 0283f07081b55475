"""The controller that every engine is built on: it watches one kind of policy, and writes each policy's status."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from typing import ClassVar, NamedTuple, TypeVar

from muster_agent import metrics
from muster_agent.engines.status import Verdict, next_status
from muster_agent.sync.templates import parent_of
from muster_common import clock
from muster_common.api.base import Model, Unreadable
from muster_common.api.names import root_of
from muster_common.api.template_kind import VerdictStatus
from muster_common.backlog import EVERYTHING, Unfinished
from muster_common.kube import Client, Informer, Watches, WorkQueue
from muster_common.kube.status import write_status
from muster_common.objects import Key, Object, Resource, key_of
from muster_common.tasks import Runnable, run_all

Status = TypeVar("Status", bound=Model)

_NO_ERROR = "its engine is busy, or waits for the API server; see the agent's log"


class Result(NamedTuple):
    """What an engine returns for one policy: the status to write, and when to evaluate it again."""

    status: Verdict | Model | None = None
    """A Verdict, or the whole status if the kind's status has more fields. None leaves the status as it is."""
    requeue_at: datetime | None = None
    """With None, the policy is evaluated again only when it changes, or something that it read through `watches`."""


class EngineController(ABC):
    """Reconciles the policies of one kind. An engine is a subclass that sets three attributes and has `evaluate`."""

    name: ClassVar[str]
    """The name of the work queue, in logs and metrics."""
    resource: ClassVar[Resource]
    workers: ClassVar[int]
    shares_workers: ClassVar[bool] = False
    """Whether the policies from one of the hub's namespaces get only half of the workers."""
    expected_seconds: ClassVar[float] = 0
    """How long an evaluation may wait and run before it counts as unfinished work."""

    def __init__(self, client: Client, namespace: str = "") -> None:
        """Watches the policies in `namespace`. Leave it empty for a cluster-scoped kind."""
        self.client = client
        self.policies: Informer[Object] = Informer(client, self.resource, _without_managed_fields, namespace=namespace)
        self.queue: WorkQueue[Key] = WorkQueue(
            self.name,
            self._reconcile,
            workers=self.workers,
            tenant_of=self._tenant_of if self.shares_workers else None,
            lane_of=lambda key: key,
        )
        # Not shared between engines. Watches has a limit on server-filtered Secret streams, and one engine that used
        # it up would make the others receive Secrets that no policy asks for.
        self.watches: Watches[Key] = Watches(client, self.on_watched_change)
        self._written: dict[Key, Object] = {}
        """The status that was last written for each policy, or found to be right."""
        self._unanswered: set[Key] = set()
        """The policies whose last status write failed, and may have been stored all the same."""
        self.policies.on_change(self._on_policy_change)

    @abstractmethod
    async def evaluate(self, key: Key, policy: Object) -> Result:
        """Evaluates one policy, and enforces it if it says so.

        An exception is retried with backoff and leaves the old status, so report a failed check as a result instead.
        """

    async def forget(self, key: Key) -> None:  # noqa: B027
        """Drops what the engine keeps for a policy that has been deleted."""

    def background_tasks(self) -> list[Runnable]:
        """The engine's own informers and caches, which run for as long as the controller does."""
        return []

    def needs_reconcile(self, key: Key, old: Object, new: Object) -> bool:
        """Whether an update to a policy queues it. By default all do, except our own status writes."""
        return _without_status(old) != _without_status(new) or not self.has_our_status(key, new)

    def has_our_status(self, key: Key, policy: Object) -> bool:
        """Whether the policy's status is the one that this controller wrote last."""
        status, written = policy.get("status"), self._written.get(key)
        if status is None or not (status is written or status == written):
            return False
        self._written[key] = status  # It shares the cache's copy, which next time need not be compared.
        return True

    def on_watched_change(self, key: Key) -> None:
        """Called when an object changes that the policy has read through `watches`."""
        self.queue.add(key)

    def why_not_ready(self) -> str | None:
        return self.policies.problem

    def unfinished(self, namespace: str) -> Iterator[Unfinished]:
        """The work that is outstanding for the templates of the Policies in `namespace`, by Policy."""
        informer, kind = self.policies, self.resource.kind
        if informer.problem and not informer.tried.is_set():
            yield Unfinished(EVERYTHING, informer.problem_since, informer.problem)
        work = [
            (key, since, f"the agent has not judged {kind} {key.name} again: {error or _NO_ERROR}")
            for key, since, error in self.queue.unfinished()
            if error or not since <= time.monotonic() < since + self.expected_seconds
        ]
        if informer.problem:
            work += [
                (key, informer.problem_since, f"a watch of the agent fails: {informer.problem}")
                for key in informer.items
            ]
        for key, since, cause in work:
            if (policy := informer.get(key)) and (parent := parent_of(policy, namespace)):
                yield Unfinished(parent, since, cause)

    def postpone(self, key: Key, *, seconds: float) -> Result:
        """The result for a policy that cannot be judged yet. Its old status stays, and counts as out of date."""
        self.queue.postpone(key, seconds=seconds)
        return Result()

    async def run(self) -> None:
        await run_all(self.policies, self.watches, *self.background_tasks(), self.queue)

    async def save(self, policy: Object, result: Result) -> datetime | None:
        """Writes the result's status if it differs from the stored one, and returns when to requeue the policy."""
        key, status = key_of(policy), result.status
        if isinstance(status, Verdict):
            status = self.status_for(policy, status)
        if isinstance(status, VerdictStatus):
            policy = self.policies.get(key) or policy
        if status is not None:
            wanted = status.dump_compact()
            self._written[key] = policy["status"] if wanted == policy.get("status") else wanted
            await self._write_status(policy, wanted)
        return result.requeue_at

    def status_for(self, policy: Object, verdict: Verdict) -> VerdictStatus:
        """The status that reports a verdict. An evaluation may take minutes, so it builds on what is stored now."""
        previous = read_status(VerdictStatus, self.policies.get(key_of(policy)) or policy)
        return next_status(previous, verdict, generation=policy["metadata"]["generation"], now=clock.now())

    async def _write_status(self, policy: Object, wanted: Object) -> None:
        key, metadata, stored = key_of(policy), policy["metadata"], policy.get("status")
        # A status that is built on the one before an unanswered write would drop that write's report from the history.
        version = metadata["resourceVersion"] if key in self._unanswered else ""
        self._unanswered.add(key)
        written = await write_status(
            self.policies, key, uid=metadata["uid"], stored=stored, wanted=wanted, version=version
        )
        if written or not version:
            self._unanswered.discard(key)

    def _tenant_of(self, key: Key) -> str:
        policy = self.policies.get(key)
        parent = parent_of(policy, key.namespace) if policy else None
        return root_of(parent).namespace if parent else key.namespace

    def _on_policy_change(self, key: Key, old: Object | None, new: Object | None) -> None:
        metrics.record_compliance(self.resource.kind, key, new)
        if old is None or new is None or self.needs_reconcile(key, old, new):
            self.queue.add(key)

    async def _reconcile(self, key: Key) -> datetime | None:
        policy = self.policies.get(key)
        if policy is None:
            self.watches.forget(key)
            self._written.pop(key, None)
            self._unanswered.discard(key)
            await self.forget(key)
            return None
        return await self.save(policy, await self.evaluate(key, policy))


def read_status(model: type[Status], policy: Object) -> Status:
    """Parses a policy's status. One that is missing or unreadable counts as empty, so that it gets replaced."""
    try:
        return model.read(policy.get("status") or {})
    except Unreadable:
        return model()


def _without_managed_fields(policy: Object) -> Object:
    metadata = {name: value for name, value in policy["metadata"].items() if name != "managedFields"}
    return policy | {"metadata": metadata}


def _without_status(policy: Object) -> Object:
    """The part of a policy that a status write does not change."""
    return policy | {"status": None, "metadata": policy["metadata"] | {"resourceVersion": None}}
