"""Deletes the objects that a policy no longer names, and manages the finalizer that lets it do so on deletion."""

import time
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

import structlog

from muster_agent.changes.store import CannotSave
from muster_agent.changes.writer import ChangeWriter
from muster_agent.engines.configuration.background.generated import is_orphaned
from muster_agent.engines.configuration.masking import redacted_error
from muster_agent.engines.configuration.policy_lister import RECENT_SECONDS, PolicyLister
from muster_agent.engines.configuration.prune_decisions import (
    Claim,
    Claims,
    is_deleted_unordered,
    is_removed,
    keeps_ownership,
    mark_delayed,
    mark_refused,
    mark_waiting,
    orders_pruning,
    selections_of,
    signals_uninstall,
)
from muster_agent.engines.configuration.records import Record
from muster_agent.sync.prune_delay import Incoming, PruneDelay, Timers, Wait
from muster_common.api import names, policy_contents
from muster_common.api.base import Metadata, Unreadable
from muster_common.api.configuration import ConfigurationPolicy
from muster_common.errors import ApiError, Conflict, KubeError, UnknownKind
from muster_common.kube import Client, Informer
from muster_common.kube.discovery import find_in_any_version
from muster_common.objects import CRDS, NAMESPACES, Key, Object, Resource, key_of
from muster_common.tasks import run_all
from muster_common.templates.secret_fields import recorded_in

log = structlog.get_logger()


class _CannotPrune(Exception):
    """An object may not be deleted yet. The message says why."""


class _Delayed(_CannotPrune):
    """Another policy is taking the object over, or still may."""


@dataclass(slots=True)
class PruneResult:
    """What one attempt to prune has left."""

    remaining: list[Record] = field(default_factory=list)
    """The objects that are still to be pruned, each with the reason."""
    delayed_until: datetime | None = None
    """When the first of the running delays ends."""


@dataclass(frozen=True, slots=True)
class _Attempt:
    """What one attempt to prune has read before it looks at each object."""

    policy: ConfigurationPolicy
    selections: Set[str]
    timers: Timers
    recent: Mapping[str, Claims]
    """A list of the policies that may be a moment old, and so can only be a reason to wait."""
    fresh_since: float
    """A monotonic time. An object is deleted or given up only by a list of the policies that is no older."""
    incoming: Incoming | None
    """None if an uninstall has ordered pruning without the delay."""
    result: PruneResult = field(default_factory=PruneResult)


class Pruner:
    """Deletes objects for the policies of one namespace. Every deletion is based on fresh reads, never on a cache.

    `transfer_ownership(policy, uid)` is called when another policy takes over an object that this one created.
    `on_uninstall_change()` is called when an uninstall of the agent starts or is called off.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        delay: PruneDelay,
        *,
        on_uninstall_change: Callable[[], object],
        transfer_ownership: Callable[[Key, str], object],
    ) -> None:
        self._client = client
        self._lister = PolicyLister(client, namespace)
        self._delay = delay
        self._transfer_ownership = transfer_ownership
        self._uninstall_markers = [(NAMESPACES, namespace), (CRDS, str(ConfigurationPolicy.resource))]
        self._informers = [
            Informer(client, resource, signals_uninstall, fields=f"metadata.name={name}", metadata_only=True)
            for resource, name in self._uninstall_markers
        ]
        for informer in self._informers:
            informer.on_change(lambda _, old, new: bool(old) != bool(new) and on_uninstall_change())

    async def run(self) -> None:
        await run_all(*self._informers)

    async def wants_finalizer(self, policy: ConfigurationPolicy) -> bool:
        """Whether the policy needs the finalizer: it prunes, and the agent is not being uninstalled."""
        if policy.spec.prune_object_behavior == "None":
            return False
        for informer in self._informers:
            await informer.tried.wait()
        return not any(marker for informer in self._informers for marker in informer.items.values())

    async def set_finalizer(self, stored: Object, *, present: bool) -> Object:
        """Adds or removes the finalizer if need be, and returns the policy as it is then stored."""
        metadata = stored["metadata"]
        finalizers = metadata.get("finalizers") or []
        if (names.PRUNE_FINALIZER in finalizers) == present:
            return stored
        finalizers = [other for other in finalizers if other != names.PRUNE_FINALIZER]
        if present:
            finalizers.append(names.PRUNE_FINALIZER)
        patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": finalizers}}
        return await self._client.patch(ConfigurationPolicy.resource, key_of(stored), patch)

    async def prune(
        self, policy: ConfigurationPolicy, entries: Sequence[Record], timers: Timers, writer: ChangeWriter
    ) -> PruneResult:
        """Deletes these objects after the delay, unless another policy needs them. `timers` are kept between calls."""
        for uid in timers.keys() - {policy.metadata.uid, *(entry.managed_uid for entry in entries)}:
            del timers[uid]
        if not entries:
            return PruneResult()
        try:
            attempt = await self._begin(policy, timers)
        except (KubeError, Unreadable, _CannotPrune) as cause:
            return PruneResult([mark_waiting(entry, str(cause)) for entry in entries])
        if attempt is None:
            return PruneResult()
        for entry in entries:
            try:
                await self._prune_one(attempt, entry, writer)
            except _Delayed as cause:
                attempt.result.remaining.append(mark_delayed(entry, str(cause)))
            except (KubeError, _CannotPrune) as cause:
                is_refusal = isinstance(cause, ApiError) and cause.code in (400, 403, 422)
                mark = mark_refused if is_refusal or isinstance(cause, CannotSave) else mark_waiting
                attempt.result.remaining.append(mark(entry, _error_text(cause, entry)))
        return attempt.result

    async def hand_over(self, policy: ConfigurationPolicy, records: Sequence[Record], timers: Timers) -> Wait | None:
        """What keeps an unwanted policy from being deleted while another Policy may take over its name.

        One that informs prunes nothing, so this also passes on its records of the objects that it once created.
        """
        created = [] if policy.spec.enforced else [entry for entry in records if entry.was_created]
        ids = policy_contents.ids_of(ConfigurationPolicy.resource.kind, "", policy.metadata.name)
        ids.update(*(policy_contents.ids_of(entry.kind, *entry.key) for entry in created))
        try:
            wait = self._delay.wait(timers, policy.metadata, ids, await self._incoming(policy, timers))
            if created and not wait and (attempt := await self._begin(policy, timers)):
                wait = await self._pass_on(attempt, created)
        except (KubeError, Unreadable, _CannotPrune) as cause:
            return Wait(str(cause))
        return wait

    async def _pass_on(self, attempt: _Attempt, entries: Sequence[Record]) -> Wait | None:
        wait = None
        for entry in entries:
            try:
                if await self._find(entry):
                    await self._is_taken_over(attempt, entry)
            except _CannotPrune as cause:
                wait = Wait(str(cause))
        return wait

    async def _begin(self, policy: ConfigurationPolicy, timers: Timers) -> _Attempt | None:
        """Reads what all of the policy's objects depend on. None if the policy is to go without pruning."""
        markers = [await self._client.get(resource, Key("", name)) for resource, name in self._uninstall_markers]
        is_uninstalling = any(marker is None or signals_uninstall(marker) for marker in markers)
        at_once = any(marker and orders_pruning(marker) for marker in markers)
        if policy.metadata.deletion_timestamp and (is_uninstalling or (is_deleted_unordered(policy) and not at_once)):
            return None
        if is_uninstalling:
            raise _CannotPrune("the agent is being uninstalled")
        incoming = None if at_once else await self._incoming(policy, timers)
        fresh_since = time.monotonic()
        recent = await self._lister.claims(since=fresh_since - RECENT_SECONDS)
        return _Attempt(policy, selections_of(policy), timers, recent, fresh_since, incoming)

    async def _incoming(self, policy: ConfigurationPolicy, timers: Timers) -> Incoming:
        is_from_hub = names.REMOVED_BY_ORDER in policy.metadata.labels
        return await self._delay.read_incoming(timers, ask_hub=is_from_hub)

    async def _fresh_claims(self, attempt: _Attempt) -> Mapping[str, Claims]:
        try:
            claims = await self._lister.claims(since=attempt.fresh_since)
        except (KubeError, Unreadable) as cause:
            raise _CannotPrune(str(cause)) from None
        latest = claims.get(attempt.policy.metadata.uid)
        if latest is None or _intent(latest.policy) != _intent(attempt.policy):
            raise _CannotPrune("the policy has just changed")
        return claims

    async def _prune_one(self, attempt: _Attempt, entry: Record, writer: ChangeWriter) -> None:
        if (found := await self._find(entry)) is None:
            return
        resource, live = found
        if not live["metadata"].get("deletionTimestamp"):
            metadata = Metadata.read(live["metadata"])
            stays = is_orphaned(live, attempt.policy, is_removed=is_removed(attempt.policy))
            if not (stays or _claims_on(entry, attempt, attempt.recent)):
                self._check_delay(attempt, entry, metadata)  # Most attempts end here, without a list of their own.
            if await self._is_taken_over(attempt, entry) or stays:
                return
            self._check_delay(attempt, entry, metadata)
            try:
                await writer.delete(resource, live)
            except Conflict:
                raise _CannotPrune("it changed while being deleted") from None
            except ApiError as error:
                error.args = (redacted_error(error, sensitive=bool(recorded_in(live))),)
                raise
            log.info("pruned", policy=str(attempt.policy.key), kind=resource.kind, object=str(entry.key))
            if (left := await self._recorded_object(resource, entry)) is None:
                return
            live = left
        finalizers = ", ".join(sorted(live["metadata"].get("finalizers") or ()))
        raise _CannotPrune("it is still being deleted" + (finalizers and f", waiting for the finalizers: {finalizers}"))

    def _check_delay(self, attempt: _Attempt, entry: Record, live: Metadata) -> None:
        """Raises _Delayed until the object has gone unwanted for the whole delay."""
        if attempt.incoming is None:
            return
        ids = policy_contents.ids_of(entry.kind, *entry.key)
        if names.UNWANTED in attempt.policy.metadata.annotations:
            # The Policy that takes over the template's name gets its objects too.
            ids |= policy_contents.ids_of(ConfigurationPolicy.resource.kind, "", attempt.policy.metadata.name)
        if wait := self._delay.wait(attempt.timers, live, ids, attempt.incoming):
            result = attempt.result
            result.delayed_until = min(filter(None, (result.delayed_until, wait.until)), default=None)
            raise _Delayed(wait.reason)

    async def _find(self, entry: Record) -> tuple[Resource, Object] | None:
        """Reads a recorded object. If the recorded API version is no longer served, it tries one that is."""
        with suppress(UnknownKind):
            recorded = await self._client.resolve(entry.api_version, entry.kind)
            if live := await self._recorded_object(recorded, entry):
                return recorded, live
        served = await find_in_any_version(self._client, entry.api_version, entry.kind)
        live = await self._recorded_object(served, entry) if served else None
        return (served, live) if served and live else None

    async def _recorded_object(self, resource: Resource, entry: Record) -> Object | None:
        live = await self._client.get(resource, entry.key)
        return live if live and live["metadata"].get("uid") == entry.managed_uid else None

    async def _is_taken_over(self, attempt: _Attempt, entry: Record) -> bool:
        """Whether another policy requires the object, and so inherits it. Raises _CannotPrune if that is unknown."""
        claims = _claims_on(entry, attempt, await self._fresh_claims(attempt))
        new_owners = [other for other, claim in claims if claim is Claim.CERTAIN]
        uid = entry.managed_uid
        unrecorded = [o.policy for o in new_owners if keeps_ownership(o.policy.spec) and not o.has_created(uid)]
        if entry.was_created and unrecorded:
            for policy in unrecorded:
                self._transfer_ownership(policy.key, uid)
            # Our record stays until theirs is stored, or a restart would lose who created the object.
            raise _Delayed(f"it is passing to policy {unrecorded[0].metadata.name}")
        if not new_owners and (
            undecided := [other.policy.metadata.name for other, claim in claims if claim is Claim.POSSIBLE]
        ):
            raise _CannotPrune(f"policy {min(undecided)} may require it, and has not been evaluated in full")
        return bool(new_owners)


def _claims_on(entry: Record, attempt: _Attempt, policies: Mapping[str, Claims]) -> list[tuple[Claims, Claim]]:
    """The other policies that require the object, or may."""
    others = (other for uid, other in policies.items() if uid != attempt.policy.metadata.uid)
    return [(other, claim) for other in others if (claim := other.on(entry, attempt.selections)) is not Claim.NONE]


def _intent(policy: ConfigurationPolicy) -> object:
    annotations = policy.metadata.annotations
    return policy.metadata.generation, names.UNWANTED in annotations, names.SUSPENDED in annotations


def _error_text(cause: Exception, entry: Record) -> str:
    return redacted_error(cause, sensitive=entry.kind == "Secret") if isinstance(cause, KubeError) else str(cause)
