"""Reconciles each ConfigurationPolicy when it changes, or when any object that it has read does."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from muster_agent import metrics
from muster_agent.changes.recorder import ChangeRecorder
from muster_agent.changes.writer import ChangeWriter
from muster_agent.engines.configuration.background.environment import RuleEnvironment
from muster_agent.engines.configuration.early_save import save_if_drifted
from muster_agent.engines.configuration.policy_reconcile import PolicyReconcile, ReconcileState, internal_error
from muster_agent.engines.configuration.prune_decisions import is_deleted_unordered, prunable
from muster_agent.engines.configuration.pruner import Pruner, PruneResult
from muster_agent.engines.configuration.records import Record, mark_as_created, records_of
from muster_agent.engines.configuration.results import ComplianceState, Evaluation
from muster_agent.engines.configuration.schedule import rendering_settings
from muster_agent.engines.configuration.served_schemas import ServedSchemas
from muster_agent.engines.configuration.status import (
    next_status,
    suspended_status,
    terminating_status,
    too_large_status,
)
from muster_agent.engines.configuration.status_size import fit_to_size
from muster_agent.engines.controller import EngineController, Result, read_status
from muster_agent.sync import templates
from muster_agent.sync.prune_delay import PruneDelay
from muster_common import clock
from muster_common.api.base import Unreadable
from muster_common.api.configuration import ConfigurationPolicy, ConfigurationPolicyStatus
from muster_common.api.names import PRUNE_FINALIZER
from muster_common.errors import ApiError, Conflict, KubeError, NotFound
from muster_common.kube import Client, Watches
from muster_common.objects import Key, Object, annotations_of, key_of
from muster_common.tasks import Runnable

_SEND_SECONDS = 0.0005  # The evaluation would keep the event loop from sending the early save.


@dataclass(slots=True)
class _TrackedPolicy:
    """What the controller keeps in memory for one policy between reconciles."""

    uid: str
    revision: object = None
    state: ReconcileState = field(default_factory=ReconcileState)
    unsaved: list[Record] | None = None
    """Related objects whose status write has not succeeded. Nothing else records which objects we created."""
    saved: ConfigurationPolicyStatus | None = None
    """The status that was written last, so that a repair need not wait for it to be parsed."""
    early_writer: ChangeWriter | None = None
    """The writer for the next reconcile, if it has begun to save a drifted object."""


class ConfigurationController(EngineController):
    """Evaluates, enforces and prunes for the ConfigurationPolicies of one namespace."""

    name = "configuration"
    resource = ConfigurationPolicy.resource
    workers = 16
    shares_workers = True

    def __init__(
        self,
        client: Client,
        namespace: str,
        delay: PruneDelay,
        recorder: ChangeRecorder,
        rule_environment: RuleEnvironment,
    ) -> None:
        super().__init__(client, namespace)
        self._recorder = recorder
        self._rule_environment = rule_environment
        rule_environment.discovery.on_change(self._queue_background_rules)
        rule_environment.exceptions.on_change(self._queue_background_rules)
        self._namespace_watches: Watches[Key] = Watches(client, self.queue.add)
        self._pruner = Pruner(
            client, namespace, delay, on_uninstall_change=self._queue_all, transfer_ownership=self._transfer_ownership
        )
        self._schemas = ServedSchemas(client)
        self._tracked: dict[Key, _TrackedPolicy] = {}
        self._pending_transfers: dict[Key, set[str]] = {}
        """For each policy, the UIDs of objects that it has taken over and not yet recorded as its own."""
        self._inherited: dict[Key, list[Record]] = {}
        """The records of the hub's policies that someone deleted, for those that the agent makes in their place."""

    def background_tasks(self) -> list[Runnable]:
        return [self._namespace_watches, self._pruner]

    def needs_reconcile(self, key: Key, old: Object, new: Object) -> bool:
        lost_finalizer = _has_finalizer(old) and not _has_finalizer(new)
        return _revision(old) != _revision(new) or lost_finalizer or not self.has_our_status(key, new)

    def on_watched_change(self, key: Key) -> None:
        tracked, stored = self._tracked.get(key), self.policies.get(key)
        if tracked and stored and (templates := tracked.state.plain_templates):
            tracked.state.plain_templates = {}  # Only the first change after an evaluation is looked at.
            writer = ChangeWriter(self._recorder, stored)
            if not tracked.state.rate_limits.delay() and save_if_drifted(self.watches.changed(key), templates, writer):
                tracked.early_writer = writer
                self.queue.add(key, delay=_SEND_SECONDS)
                return
        self.queue.add(key)

    async def forget(self, key: Key) -> None:
        self._namespace_watches.forget(key)
        if (tracked := self._tracked.pop(key, None)) and tracked.early_writer:
            tracked.early_writer.drop_early_save()
        self._pending_transfers.pop(key, None)
        metrics.forget_configuration_policy(key.name)

    async def evaluate(self, key: Key, stored: Object) -> Result:
        writer = ChangeWriter(self._recorder, stored)
        if earlier := self._tracked.get(key):
            writer.take_over(earlier.early_writer)
            earlier.early_writer, earlier.state.plain_templates = None, {}
        try:
            return await self._evaluate(key, stored, writer)
        finally:
            writer.drop_early_save()

    async def _evaluate(self, key: Key, stored: Object, writer: ChangeWriter) -> Result:
        tracked = self._track(key, stored)
        status = tracked.saved
        if not (status and self.has_our_status(key, stored)):
            status = read_status(ConfigurationPolicyStatus, stored)
        if tracked.unsaved is not None or key in self._pending_transfers:
            records = records_of(status) if tracked.unsaved is None else tracked.unsaved
            tracked.unsaved = mark_as_created(records, self._pending_transfers.pop(key, set()))
            status = fit_to_size(status, tracked.unsaved)
        with suppress(NotFound):
            is_deleted = stored["metadata"].get("deletionTimestamp")
            if not (is_deleted or templates.is_stopped(stored)):
                return await self._reconcile_policy(stored, status, tracked.state, writer)
            self.watches.forget(key)
            self._namespace_watches.forget(key)
            if is_deleted or templates.is_unwanted(stored):
                return await self._finalize(stored, status, tracked.state)
            return Result(suspended_status(status, generation=stored["metadata"]["generation"], now=clock.now()))
        return Result()

    async def save(self, stored: Object, result: Result) -> datetime | None:
        """Keeps the related objects in memory until they are stored, and reports a status that is too large."""
        if not isinstance(result.status, ConfigurationPolicyStatus):
            return result.requeue_at
        tracked = self._tracked[key_of(stored)]
        if result.status is tracked.saved:
            return result.requeue_at
        tracked.saved = None
        try:
            await super().save(stored, result)
        except BaseException as error:
            tracked.unsaved = records_of(result.status)
            if not (isinstance(error, ApiError) and _is_too_large(error)):
                raise
            previous = read_status(ConfigurationPolicyStatus, stored)
            status = too_large_status(previous, generation=stored["metadata"]["generation"], now=clock.now())
            await super().save(stored, Result(status))
            is_deleting = stored["metadata"].get("deletionTimestamp")
            return result.requeue_at if is_deleting else tracked.state.next_retry()
        tracked.unsaved, tracked.saved = None, result.status
        return result.requeue_at

    def _queue_all(self) -> None:
        for key in self.policies.items:
            self.queue.add(key)

    def _queue_background_rules(self) -> None:
        for key, policy in self.policies.items.items():
            if policy.get("spec", {}).get("kyvernoPolicy"):
                self.queue.add(key)

    def _transfer_ownership(self, new_owner: Key, uid: str) -> None:
        self._pending_transfers.setdefault(new_owner, set()).add(uid)
        self.queue.add(new_owner)

    def _track(self, key: Key, stored: Object) -> _TrackedPolicy:
        """Returns what we keep for the policy. A new UID resets all of it, and a new revision the retries."""
        tracked = self._tracked.get(key)
        if tracked is None or tracked.uid != stored["metadata"]["uid"]:
            tracked = self._tracked[key] = _TrackedPolicy(
                stored["metadata"]["uid"], unsaved=self._inherited.pop(key, None)
            )
        if tracked.revision != _revision(stored):
            tracked.revision = _revision(stored)
            old = tracked.state
            tracked.state = ReconcileState(old.responses, old.prune_timers, background=old.background)
        return tracked

    async def _reconcile_policy(
        self, stored: Object, status: ConfigurationPolicyStatus, state: ReconcileState, writer: ChangeWriter
    ) -> Result:
        """Sets the finalizer and evaluates the policy. Errors go into the status, except Conflict and NotFound."""
        reconcile = None
        state.prune_timers.pop(stored["metadata"]["uid"], None)
        try:
            policy = _policy_of(stored | {"spec": state.spec} if state.spec else stored)
            state.spec = policy.spec
            # The finalizer comes first, or deleting the policy now would leave the objects that it creates.
            wants_finalizer = await self._pruner.wants_finalizer(policy)
            self.policies.remember(await self._pruner.set_finalizer(stored, present=wants_finalizer))
            reconcile = PolicyReconcile(
                policy,
                status,
                state,
                self.watches,
                self._namespace_watches,
                self._pruner,
                self._schemas,
                writer,
                self._rule_environment,
            )
            with metrics.time_evaluation(policy.metadata.name):
                requeue_at = await reconcile.run()
            if reconcile.throttled_seconds:
                self.queue.postpone(policy.key, seconds=reconcile.throttled_seconds)
            return Result(reconcile.status, requeue_at)
        except (Conflict, NotFound):
            raise
        except Unreadable as error:
            failure = Evaluation.of_whole_policy(
                ComplianceState.INVALID, "Invalid spec", f"the policy cannot be read: {error}"
            )
        except KubeError as error:
            message = f"the policy's finalizer could not be set: {error}"
            failure = Evaluation.of_whole_policy(ComplianceState.UNKNOWN, "api error", message)
        except Exception as error:
            failure = internal_error(key_of(stored), error)
        status = reconcile.status if reconcile else status
        generation = stored["metadata"]["generation"]
        return Result(next_status(status, failure, generation=generation, now=clock.now()), state.next_retry())

    async def _finalize(self, stored: Object, status: ConfigurationPolicyStatus, state: ReconcileState) -> Result:
        """Prunes the objects of a policy that is unwanted or being deleted, and then lets the policy go."""
        metadata, pruned, name_wait = stored["metadata"], PruneResult(), None
        is_deleted, records = metadata.get("deletionTimestamp"), records_of(status)
        with suppress(Unreadable):  # Then we cannot tell what to prune, and must not block deletion for ever.
            policy = _policy_of(stored)
            if _has_finalizer(stored) and await self._pruner.wants_finalizer(policy):
                name_wait = None if is_deleted else await self._pruner.hand_over(policy, records, state.prune_timers)
                candidates = prunable(policy.spec, records)
                writer = ChangeWriter(self._recorder, stored)
                pruned = await self._pruner.prune(policy, candidates, state.prune_timers, writer)
                if is_deleted and is_deleted_unordered(policy) and not pruned.remaining:
                    self._inherited[policy.key] = records
                # The others stay on record for a Policy that takes over the name.
                done = {entry.managed_uid for entry in candidates}
                records = [entry for entry in records if entry.managed_uid not in done]
        if _has_finalizer(stored) and not (pruned.remaining or name_wait):
            if not is_deleted:
                await self.client.delete(self.resource, key_of(stored), version=metadata["resourceVersion"])
                return Result()
            await self._pruner.set_finalizer(stored, present=False)
            if metadata["finalizers"] == [PRUNE_FINALIZER]:
                return Result()  # The policy is gone now.
        status = terminating_status(
            status, generation=metadata["generation"], now=clock.now(), remaining=pruned.remaining, others=records
        )
        if not (pruned.remaining or name_wait):
            return Result(status)
        return Result(
            status, min(filter(None, (state.next_retry(), pruned.delayed_until, name_wait and name_wait.until)))
        )


def _policy_of(stored: Object) -> ConfigurationPolicy:
    return ConfigurationPolicy.read(stored | {"status": None})


def _revision(policy: Object) -> object:
    """A value that changes whenever the policy's meaning does."""
    # Starting to delete an object also raises its generation.
    metadata, stopped = policy["metadata"], (templates.is_stopped(policy), templates.is_unwanted(policy))
    return metadata["uid"], metadata["generation"], stopped, rendering_settings(annotations_of(policy))


def _has_finalizer(policy: Object) -> bool:
    return PRUNE_FINALIZER in (policy["metadata"].get("finalizers") or ())


def _is_too_large(error: ApiError) -> bool:
    # etcd's size errors reach us as plain server errors.
    return error.code == 413 or any(phrase in str(error) for phrase in ("too large", "larger than max"))
