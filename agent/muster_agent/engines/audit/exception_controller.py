"""Writes the status of each AdmissionException: whether it is valid, and in force in the webhook."""

from datetime import datetime

from muster_agent.admission.evaluation import load_exception, load_rule_set
from muster_agent.admission.exception_cache import ExceptionCache
from muster_agent.admission.rule_set import RuleSet
from muster_agent.admission.rules.exceptions.names import PolicyRef
from muster_agent.admission.stored_exception import StoredException
from muster_agent.engines import probing
from muster_agent.engines.audit import exception_status
from muster_agent.engines.audit.exception_status import Effect
from muster_agent.engines.audit.probe import is_served
from muster_agent.engines.controller import EngineController, Result
from muster_agent.engines.status import Verdict
from muster_common import clock
from muster_common.api.admission import rules_document
from muster_common.api.admission_exception import AdmissionException, NamespacedAdmissionException
from muster_common.api.base import Unreadable
from muster_common.digest import same_json
from muster_common.errors import KubeError
from muster_common.kube import Client, Informer
from muster_common.objects import Key, Object


class ExceptionController(EngineController):
    """Judges AdmissionExceptions. It only reports: the webhook and the audit read them through an ExceptionCache."""

    name = "exception"
    resource = AdmissionException.resource
    workers = 4

    def __init__(self, client: Client, own_namespace: str, cache: ExceptionCache, rules: Informer[Object]) -> None:
        """`rules` is the audit's informer for AdmissionPolicies."""
        super().__init__(client)
        self._own_namespace, self._cache, self._rules = own_namespace, cache, rules
        self._rules_by_ref = rules.index(lambda stored: [PolicyRef.to(rules_document(stored))])
        self._grace_period = probing.GracePeriod()
        cache.on_change(self._enqueue_all)
        rules.on_health(self._enqueue_all)
        rules.on_change(self._rules_changed)

    def _enqueue_all(self) -> None:
        for key in self.policies.items:
            self.queue.add(key)

    def _rules_changed(self, _: Key, old: Object | None, new: Object | None) -> None:
        if not (old and new) or not same_json(old.get("spec"), new.get("spec")):
            self._enqueue_all()

    async def forget(self, key: Key) -> None:
        self._grace_period.reset(key)

    async def evaluate(self, key: Key, policy: Object) -> Result:
        if not self._cache.counts_in(key.namespace):
            return Result(exception_status.not_counted(key.namespace))
        exception = StoredException.of(policy)
        try:
            expires = await load_exception(exception)
        except Unreadable as error:
            return Result(exception_status.invalid(str(error)))
        if expires and expires <= clock.now():
            return Result(exception_status.expired(expires))
        verdict = await self._verdict(exception)
        if verdict.state != "Unknown":
            self._grace_period.reset(key)
            return Result(verdict, requeue_at=expires)
        return self._unconfirmed(key, policy, verdict, clock.now())

    def _unconfirmed(self, key: Key, stored: Object, verdict: Verdict, now: datetime) -> Result:
        if self._grace_period.is_active(key, stored, now, has_changed=True):
            return self.postpone(key, seconds=probing.GRACE_RETRY_SECONDS)
        return Result(verdict, requeue_at=now + probing.RETRY_INTERVAL)

    async def _verdict(self, exception: StoredException) -> Verdict:
        if problem := self._rules.problem:
            return exception_status.not_checked(problem)
        effects = {}
        for ref in exception.policies:
            for stored in [self._rules.items[key] for key in sorted(self._rules_by_ref[ref])]:
                try:
                    effects[ref] = await self._effect(exception, await load_rule_set(stored))
                except Unreadable:
                    continue  # The policy's own status says so.
                except KubeError as error:
                    return exception_status.not_checked(f"the webhook could not be tested: {error}")
                if effects[ref] is not Effect.IN_FORCE:
                    break
        return exception_status.verdict(exception, effects)

    async def _effect(self, exception: StoredException, rule_set: RuleSet) -> Effect:
        if exception.only_informs and not rule_set.only_warns:
            return Effect.WITHHELD
        rule_set = await self._cache.apply(rule_set)
        if exception.revision not in rule_set.exceptions:
            return Effect.NOT_APPLIED
        return Effect.IN_FORCE if await is_served(self.client, self._own_namespace, rule_set) else Effect.NOT_SERVED


class NamespacedExceptionController(ExceptionController):
    """Judges NamespacedAdmissionExceptions, in every namespace."""

    name = "namespaced exception"
    resource = NamespacedAdmissionException.resource
