"""One reconcile of one ConfigurationPolicy: evaluates it if it is due, prunes, and computes its new status."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial

import structlog

from muster_agent.changes.writer import ChangeWriter
from muster_agent.engines.configuration import conflicts, early_save, prune_decisions, schedule
from muster_agent.engines.configuration.background.environment import BackgroundCache, RuleEnvironment
from muster_agent.engines.configuration.background.evaluator import BackgroundEvaluation
from muster_agent.engines.configuration.earlier_results import Changes
from muster_agent.engines.configuration.evaluator import EvaluationCache, evaluate
from muster_agent.engines.configuration.live_cluster import LiveCluster, ResponseCache
from muster_agent.engines.configuration.pruner import Pruner
from muster_agent.engines.configuration.rate_limits import RateLimits
from muster_agent.engines.configuration.records import Record, records_of
from muster_agent.engines.configuration.results import ComplianceState, Evaluation, Target
from muster_agent.engines.configuration.served_schemas import ServedSchemas
from muster_agent.engines.configuration.status import dated_status, next_status
from muster_agent.engines.configuration.status_size import room_for_records
from muster_agent.engines.configuration.threads import TenantThreads
from muster_agent.engines.errors import log_unexpected
from muster_agent.engines.namespaces import NamespaceFilter, selectable_part
from muster_agent.sync.prune_delay import Timers
from muster_common import clock
from muster_common.api.configuration import (
    ConfigurationPolicy,
    ConfigurationPolicySpec,
    ConfigurationPolicyStatus,
)
from muster_common.backoff import exponential_delay
from muster_common.errors import KubeError
from muster_common.kube import Reader, Watches
from muster_common.objects import NAMESPACES, Key
from muster_common.selectors import BadSelector

_LONGEST_RETRY = 16  # Seconds. We do not watch RBAC or admission rules, so a fix to them would not queue the policy.
_RESYNC_SECONDS = 300  # Renders templates that read the clock again, and ends watches that are no longer needed.
_MANY_RESULTS = 100  # The status of more is built off the event loop.
_THREADS = TenantThreads("status")

log = structlog.get_logger()


@dataclass(slots=True)
class ReconcileState:
    """What one reconcile keeps in memory for the next, for as long as the policy's revision stays the same."""

    responses: ResponseCache = field(default_factory=ResponseCache)
    prune_timers: Timers = field(default_factory=dict)
    rate_limits: RateLimits = field(default_factory=RateLimits)
    logged_diffs: set[int] = field(default_factory=set)
    spec: ConfigurationPolicySpec | None = None
    cache: EvaluationCache = field(default_factory=EvaluationCache)
    background: BackgroundCache = field(default_factory=BackgroundCache)
    resync_at: datetime | None = None
    """When the whole policy is evaluated, if only changed objects have been since the last time."""
    reported: tuple[Evaluation, ConfigurationPolicyStatus] | None = None
    """The last evaluation and its status, unless the status also depends on pruning or on the time."""
    plain_templates: early_save.PlainTemplates = field(default_factory=dict)
    retries: int = 0

    def next_retry(self) -> datetime:
        """Counts a retry, and returns when it is due."""
        delay = exponential_delay(self.retries, first=0.5, longest=_LONGEST_RETRY)
        self.retries += 1
        return clock.after(delay)


@dataclass(slots=True)
class PolicyReconcile:
    """One reconcile of one policy. After `run`, `status` is the status to write."""

    policy: ConfigurationPolicy
    status: ConfigurationPolicyStatus
    """The stored status at first. Each evaluation updates it."""
    state: ReconcileState
    watches: Watches[Key]
    namespace_watches: Watches[Key]
    """Watches the selected namespaces. It is separate, as the other watches end during an evaluationInterval."""
    pruner: Pruner
    schemas: ServedSchemas
    writer: ChangeWriter
    rule_environment: RuleEnvironment
    throttled_seconds: float = 0
    """Set by `run` if the policy has to be evaluated, but only after this time."""
    _needs_polling: bool = False
    _prune_at: datetime | None = None

    async def run(self) -> datetime | None:
        """Reconciles the policy, and returns when to do so again."""
        inputs, now = await self._inputs_digest(), clock.now()
        due = schedule.due_at(self.policy, self.status, inputs, now)
        if due is None or due > now:
            self.status = dated_status(self.status, self.policy.spec, now=now)
            return self._next_run(due)
        if delay := self.state.rate_limits.delay():
            self.throttled_seconds = delay
            return None
        if not self.status.compliant:  # Clearing it asks for a new evaluation.
            self.state.cache.earlier = None

        *earlier, last = await self._evaluate_until_settled()
        spec, reported, self.state.reported = self.policy.spec, self.state.reported, None
        if not self.state.rate_limits.paused():
            self.state.plain_templates = last.plain_templates
        if reported and not earlier and reported[0] is last and reported[1] is self.status:
            self.state.reported = reported
            return self._next_check(last)
        for evaluation in earlier:
            await self._update_status(evaluation, self._leftovers(evaluation))
        leftovers = self._leftovers(last)
        pruning_pending = False
        if prune_decisions.is_conclusive(last):
            pruned = await self.pruner.prune(self.policy, leftovers, self.state.prune_timers, self.writer)
            leftovers, self._prune_at = pruned.remaining, pruned.delayed_until
            pruning_pending = bool(leftovers)
        else:
            self.state.prune_timers.clear()
        starts_interval = bool(inputs) and schedule.starts_interval(spec, last) and not pruning_pending
        await self._update_status(
            prune_decisions.with_refusals(last, leftovers), leftovers, interval_inputs=inputs if starts_interval else ""
        )

        if last.repaired:
            return clock.now()
        if starts_interval:
            self.watches.forget(self.policy.key)
            self._needs_polling = False
            return self._next_run(schedule.due_at(self.policy, self.status, inputs, clock.now()))
        if self.state.cache.earlier and not leftovers:
            self.state.reported = last, self.status
        self._needs_polling |= pruning_pending
        return self._next_check(last)

    def _leftovers(self, evaluation: Evaluation) -> list[Record]:
        spec = self.policy.spec
        if not prune_decisions.prunes(spec):
            return []
        return prune_decisions.leftovers(spec, records_of(self.status), evaluation)

    def _next_check(self, evaluation: Evaluation) -> datetime | None:
        """When to evaluate again even if nothing changes, for a policy that does not wait out an interval."""
        watching = schedule.interval(self.policy.spec, compliant=self.status.compliant == "Compliant") == "watch"
        self._needs_polling |= not watching or any(result.retry for result in evaluation.unsettled)
        contested = any(result.outcome.reason == conflicts.REASON for result in evaluation.unsettled)
        pause = min(self.state.rate_limits.paused().values(), default=0)
        times = (clock.after(pause) if contested else None, self.state.resync_at)
        return self._next_run(min(filter(None, times), default=None))

    def _next_run(self, due: datetime | None) -> datetime | None:
        if not self._needs_polling:
            self.state.retries = 0
            return due
        retry = self.state.next_retry()
        return min(filter(None, (retry, due, self._prune_at)))

    async def _inputs_digest(self) -> str:
        """A digest of the inputs whose change ends an evaluationInterval early. Empty if there is no interval."""
        with self.namespace_watches.reader(self.policy.key) as reader:
            if schedule.modes(self.policy.spec) == {"watch"}:
                return ""
            namespaces = []
            try:
                namespace_filter = NamespaceFilter(self.policy.spec.namespace_selector)
                if not namespace_filter.selects_nothing:
                    namespaces = namespace_filter.select(
                        await reader.list(NAMESPACES, "", namespace_filter.labels, trim=selectable_part)
                    )
            except BadSelector:
                pass  # The evaluation reports it.
            except KubeError:
                # Treating this as a change would overwrite objects that were meant to be written once.
                self._needs_polling = True
                return self.status.evaluated_inputs
            return schedule.digest_of_inputs(self.policy, namespaces)

    async def _evaluate_until_settled(self) -> list[Evaluation]:
        """Evaluates, and once more after a repair, so that one status write has both the repair and its result."""
        paused = self.state.rate_limits.paused()
        room = cache(lambda: room_for_records(records_of(self.status)))
        first, used = await self._evaluate(paused.keys(), room)
        if not first.repaired:
            return [first]
        second, _ = await self._evaluate(paused.keys(), lambda: room() - used, first.repaired)
        futile = first.futile_repairs(second)
        return [first.without_repairs_to(futile), second.without_repairs_to(futile)]

    async def _evaluate(
        self, paused: Set[Target], room: Callable[[], int], repaired: Set[Target] = frozenset()
    ) -> tuple[Evaluation, int]:
        """Evaluates once. Also returns the bytes of `room` that it has used."""
        watch = "watch" in schedule.modes(self.policy.spec)
        with self.watches.reader(self.policy.key, watch=watch) as reader:
            cluster = LiveCluster(
                self.watches,
                reader,
                self.state.responses,
                self.schemas,
                self.writer,
                paused=paused,
                room=room,
                watching=watch,
            )
            changes = self._changes(reader, cluster, repaired)
            try:
                if self.policy.spec.kyverno_policy:
                    kept, environment = self.state.background, self.rule_environment
                    evaluation = await BackgroundEvaluation(self.policy, self.status, cluster, kept, environment).run()
                else:
                    evaluation = await evaluate(self.policy, cluster, self.state.cache, changes)
            except Exception as error:
                evaluation = internal_error(self.policy.key, error)
            finally:
                self.writer.drop_early_save()
        # No watch event would name an object that has changed.
        if cluster.needs_polling or reader.missing_kinds or schedule.modes(self.policy.spec) != {"watch"}:
            self.state.cache.earlier = None
        self.state.responses = cluster.responses
        self._needs_polling |= cluster.needs_polling
        self.state.rate_limits.record(evaluation.repaired)
        if not (self.state.reported and evaluation is self.state.reported[0]):
            self._log(evaluation)
        return evaluation, cluster.used_room

    def _changes(self, reader: Reader, cluster: LiveCluster, repaired: Set[Target]) -> Changes | None:
        """The objects that have changed, if it is enough to evaluate those."""
        resync_at, self.state.resync_at = self.state.resync_at, None
        earlier = self.state.cache.earlier
        if earlier is None or reader.changed is None or (resync_at and resync_at <= clock.now()):
            return None
        targets = {*map(Target._make, reader.changed), *repaired}
        changes = Changes(cluster, targets)
        if not self.state.cache.can_recheck(changes):
            return None
        cluster.keep_earlier_reads(targets)
        # Our own repairs start no countdown, or a template that prints the time would be written again at every end.
        if targets - earlier.evaluation.repaired or any(result.retry for result in earlier.evaluation.unsettled):
            resync_at = resync_at or clock.after(_RESYNC_SECONDS)
        self.state.resync_at = resync_at
        return changes

    async def _update_status(
        self, evaluation: Evaluation, leftovers: Sequence[Record], interval_inputs: str = ""
    ) -> None:
        decide = partial(
            next_status,
            self.status,
            evaluation,
            generation=self.policy.metadata.generation,
            now=clock.now(),
            policy=self.policy,
            leftovers=leftovers,
            interval_inputs=interval_inputs,
        )
        # A customMessage is a template, which may use seconds of CPU time.
        is_slow = self.policy.spec.has_custom_message or sum(map(len, evaluation.templates)) > _MANY_RESULTS
        self.status = await _THREADS.run(decide) if is_slow else decide()

    def _log(self, evaluation: Evaluation) -> None:
        policy = str(self.policy.key)
        for result in evaluation:
            if result.logged_diff and hash(result.logged_diff) not in self.state.logged_diffs:
                log.info("difference", policy=policy, object=str(result.target), diff=result.logged_diff)
            if result.wrote:
                log.info("enforced", policy=policy, object=str(result.target), result=result.outcome.reason)
        self.state.logged_diffs = {hash(result.logged_diff) for result in evaluation if result.logged_diff}


def internal_error(key: Key, error: Exception) -> Evaluation:
    """Logs an unexpected error, and returns an Unknown evaluation so that the old status does not look current."""
    return Evaluation.of_whole_policy(ComplianceState.UNKNOWN, "Internal error", log_unexpected(key, error))
