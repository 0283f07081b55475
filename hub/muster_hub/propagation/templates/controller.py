"""Renders the hub templates of replicas, and queues a replica again when anything that its templates read changes."""

import asyncio
import secrets
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from muster_common.api.cluster import ManagedCluster
from muster_common.api.policy import Policy
from muster_common.errors import Forbidden
from muster_common.index import Index
from muster_common.kube import Client, Reader, Watches, WorkQueue
from muster_common.objects import SERVICE_ACCOUNTS, Key, Object
from muster_common.tasks import run_all
from muster_common.templates.encryption import IV_SIZE, Cipher
from muster_common.templates.renderer import Source
from muster_hub import metrics
from muster_hub.caches import Caches
from muster_hub.fleet.replica import Replica, ReplicaContent, ReplicaKey
from muster_hub.propagation.templates.encryption_keys import EncryptionKeys
from muster_hub.propagation.templates.lookup_scope import HubSource
from muster_hub.propagation.templates.rendering import (
    MAX_LIMIT_FAILURES,
    RenderFailure,
    RenderSuccess,
    assemble_replica,
    render_definition,
    templated_definitions,
)
from muster_hub.propagation.templates.service_accounts import ServiceAccountSessions

_FORBIDDEN_RETRY_SECONDS = 10  # We do not watch RBAC, so a fix causes no event.


@dataclass
class _RootState:
    """The rendering state that all replicas of one root Policy share."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """A root's replicas render one at a time, so that it occupies at most one worker."""
    over_limit: dict[tuple[str, int], dict[str, str]] = field(default_factory=dict)
    """For each template, by revision and index, the clusters for which it exceeds a limit, with the errors."""


class _PendingWrite(NamedTuple):
    """A rendered result that is being written to its replica.

    The write causes another reconcile, which reuses this result. Otherwise a template that calls `now` would loop.
    """

    inputs: object
    result: ReplicaContent


class HubTemplateRenderer:
    """Renders hub templates for the replica controller, and watches the objects that they look up."""

    def __init__(
        self,
        client: Client,
        caches: Caches,
        queue: WorkQueue[ReplicaKey],
        on_failure: Callable[[ReplicaKey, str], None],
        *,
        key_lifetime: timedelta,
    ) -> None:
        self._client = client
        self._caches = caches
        self._queue = queue
        self._on_failure = on_failure
        self._watches: Watches[ReplicaKey] = Watches(client, self._requeue)
        self._accounts = ServiceAccountSessions(client, self._requeue)
        self._keys = EncryptionKeys(client, caches, key_lifetime, self._requeue_cluster)
        self._roots: dict[Key, _RootState] = {}
        self._pending_writes: dict[ReplicaKey, _PendingWrite | None] = {}
        self._by_cluster: Index[str, ReplicaKey] = Index()
        self._by_root: Index[Key, ReplicaKey] = Index()
        caches.clusters.on_change(self._cluster_changed)

    async def run(self) -> None:
        await run_all(
            self._watches, self._accounts, self._keys, metrics.template_watches(lambda: self._watches.stream_count)
        )

    @property
    def roots(self) -> Iterable[Key]:
        """The roots of the replicas that it follows."""
        return self._roots

    def follows(self, key: ReplicaKey) -> bool:
        """Whether the replica has hub templates, and a render of them has begun in this process."""
        return key in self._by_root[key.root]

    def forget(self, key: ReplicaKey) -> None:
        """Stops watching what a replica's templates looked up."""
        if key in self._by_root[key.root]:
            self._pending_writes.pop(key, None)
            self._watches.forget(key)
            self._accounts.release(key)
            self._by_cluster.move(key, [key.cluster], ())
            self._by_root.move(key, [key.root], ())
            for template_id in list(self._roots[key.root].over_limit):
                self._note_within_limit(key, template_id)
            if not self._by_root[key.root]:
                del self._roots[key.root]

    async def render(
        self, key: ReplicaKey, root: Policy, content: ReplicaContent, actual: Replica | None
    ) -> ReplicaContent:
        """Returns `content` with its hub templates rendered for the replica's cluster.

        An error in a template is recorded in the result. A failure of the API server is raised, and changes no replica.
        """
        definitions = templated_definitions(root, content)
        if not definitions:
            self.forget(key)
            return content
        inputs = content.revision, root.metadata.generation, root.metadata.labels, root.metadata.annotations
        pending = self._pending_writes.pop(key, None)
        if pending and pending.inputs == inputs and actual and actual.holds(pending.result):
            return pending.result
        self._pending_writes[key] = None  # Removed if an input changes during the render.
        self._by_cluster.move(key, (), [key.cluster])
        self._by_root.move(key, (), [key.root])
        # The IV is reused, so that the same value gives the same ciphertext and an unchanged result causes no write.
        iv = actual.iv if actual and _is_iv(actual.iv) else b64encode(secrets.token_bytes(IV_SIZE)).decode()
        async with self._roots.setdefault(key.root, _RootState()).lock:
            with self._watches.reader(key) as reader:
                results = await self._render_all(key, root, content.revision, definitions, reader, iv)
        errors = [result.error for result in results.values() if isinstance(result, RenderFailure)]
        rendered = assemble_replica(content, results, iv=iv, previous=await self._current_spec(key) if errors else {})
        if not (actual and actual.holds(rendered)):
            if errors:
                self._on_failure(key, errors[0])
            elif key in self._pending_writes:
                self._pending_writes[key] = _PendingWrite(inputs, rendered)
        return rendered

    def _requeue(self, key: ReplicaKey) -> None:
        self._pending_writes.pop(key, None)
        self._queue.add(key)

    def _cluster_changed(self, key: Key, old: ManagedCluster | None, new: ManagedCluster | None) -> None:
        if old and new and old.metadata.labels != new.metadata.labels:
            self._requeue_cluster(key.name)

    def _requeue_cluster(self, cluster: str) -> None:
        for key in self._by_cluster[cluster]:
            self._requeue(key)

    async def _render_all(
        self, key: ReplicaKey, root: Policy, revision: str, definitions: Mapping[int, Object], reader: Reader, iv: str
    ) -> dict[int, RenderSuccess | RenderFailure]:
        async def with_source(source: Source) -> dict[int, RenderSuccess | RenderFailure]:
            return {
                index: await self._render_one(key, root, (revision, index), definition, source, iv)
                for index, definition in definitions.items()
            }

        account = Key(key.root.namespace, root.spec.hub_template_options.service_account_name)
        if not account.name:
            self._accounts.release(key)
            return await with_source(HubSource(reader, self._client.namespace))
        try:
            if found := await reader.get(SERVICE_ACCOUNTS, account):
                watches = await self._accounts.watches(key, account, found["metadata"]["uid"])
                with watches.reader(key) as account_reader:
                    return await with_source(account_reader)
            error = f"the ServiceAccount {account} in hubTemplateOptions does not exist; create it"
        except Forbidden as denied:
            self._queue.requeue_after(key, _FORBIDDEN_RETRY_SECONDS)
            fix = "an admin must bind the ClusterRole muster:hub-template-tokens to the hub in that namespace"
            error = f"the hub may not act as the ServiceAccount {account}; {fix}: {denied}"
        self._accounts.release(key)
        return dict.fromkeys(definitions, RenderFailure(error))

    async def _render_one(
        self, key: ReplicaKey, root: Policy, template_id: tuple[str, int], definition: Object, source: Source, iv: str
    ) -> RenderSuccess | RenderFailure:
        async def get_cipher() -> Cipher:
            return Cipher(await self._keys.key_of(key.cluster), b64decode(iv))

        # The clusters that failed are still rendered, which costs nothing until one of their inputs changes.
        failed = self._roots[key.root].over_limit.get(template_id, {})
        if len(failed) >= MAX_LIMIT_FAILURES and key.cluster not in failed:
            return RenderFailure(failed[min(failed)])
        cluster = self._caches.clusters.get(Key("", key.cluster))
        labels = cluster.metadata.labels if cluster else {}
        result = await render_definition(
            root, definition, cluster=key.cluster, cluster_labels=labels, source=source, get_cipher=get_cipher
        )
        if isinstance(result, RenderFailure) and result.limit_exceeded:
            self._roots[key.root].over_limit.setdefault(template_id, {})[key.cluster] = result.error
        else:
            self._note_within_limit(key, template_id)
        if isinstance(result, RenderFailure) and result.retry:
            self._queue.requeue_after(key, _FORBIDDEN_RETRY_SECONDS)
        return result

    def _note_within_limit(self, key: ReplicaKey, template_id: tuple[str, int]) -> None:
        """Queues the replicas that a template was not tried for, if it no longer fails for this one."""
        failed = self._roots[key.root].over_limit.get(template_id, {})
        if failed.pop(key.cluster, None) and len(failed) == MAX_LIMIT_FAILURES - 1:
            for other in self._by_root[key.root]:
                self._queue.add(other)
        if not failed:
            self._roots[key.root].over_limit.pop(template_id, None)

    async def _current_spec(self, key: ReplicaKey) -> Object:
        """Reads the replica's spec, of which the cache has only hashes. Empty if someone has edited it."""
        stored = await self._client.get(Policy.resource, key.object_key)
        return stored["spec"] if stored and Replica.read(stored).is_intact else {}


def _is_iv(text: str) -> bool:
    try:
        return len(b64decode(text, validate=True)) == IV_SIZE
    except ValueError:
        return False
