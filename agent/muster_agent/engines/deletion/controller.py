"""Checks that each DeletionPolicy is registered with the API server, and that the webhook answers a probe for it."""

from muster_agent.admission.deletion_guard.rules import Guard
from muster_agent.admission.deletion_guard.webhooks import (
    GUARD_CONFIGURATION_NAME,
    GUARD_CONFIGURATION_RESOURCE,
    PROBE_LABEL,
    probe_message,
)
from muster_agent.admission.last_valid import StoredRevisions
from muster_agent.admission.revisions import DELETION_POLICIES, Revision, last_valid
from muster_agent.engines import probing
from muster_agent.engines.controller import EngineController, Result
from muster_agent.engines.deletion import status
from muster_agent.engines.status import Verdict, invalid_spec
from muster_common import clock
from muster_common.api.base import Unreadable
from muster_common.api.deletion import DeletionPolicy
from muster_common.errors import KubeError
from muster_common.kube import Client
from muster_common.objects import Key, Object
from muster_common.tasks import Runnable


class DeletionController(EngineController):
    """Reports whether the webhook really enforces each DeletionPolicy."""

    name = "deletion"
    resource = DeletionPolicy.resource
    workers = 2

    def __init__(self, client: Client, own_namespace: str) -> None:
        super().__init__(client)
        self._probe_key = Key(own_namespace, "muster-guard-probe")
        self._grace_period = probing.GracePeriod()
        self._revisions = StoredRevisions(client, DELETION_POLICIES, own_namespace)

    def background_tasks(self) -> list[Runnable]:
        return [self._revisions]

    async def evaluate(self, key: Key, policy: Object) -> Result:
        try:
            guard = Guard.read(policy)
        except Unreadable as error:
            return await self._evaluate_invalid(key, policy, str(error))
        return await self._evaluate_guard(key, policy, guard)

    async def _evaluate_invalid(self, key: Key, policy: Object, problem: str) -> Result:
        """Reports an invalid policy, and whether its last valid guard is in force."""
        if not self._revisions.tried.is_set():
            return self.postpone(key, seconds=probing.GRACE_RETRY_SECONDS)
        edited = Revision.of(DELETION_POLICIES, policy)
        revision, guard = await last_valid(DELETION_POLICIES, edited, self._revisions.of(key.name).values())
        if not (revision and guard):
            return Result(invalid_spec(problem), requeue_at=clock.now() + probing.RETRY_INTERVAL)
        result = await self._evaluate_guard(key, policy, guard)
        if not isinstance(result.status, Verdict):
            return result
        return result._replace(status=status.invalid_edit(problem, revision.generation, result.status))

    async def _evaluate_guard(self, key: Key, policy: Object, guard: Guard) -> Result:
        verdict = await self._check_webhook(key, guard)
        now = clock.now()
        if verdict.reason == "InForce":
            self._grace_period.reset(key)
        elif self._grace_period.is_active(key, policy, now):
            return self.postpone(key, seconds=probing.GRACE_RETRY_SECONDS)
        interval = probing.PROBE_INTERVAL if verdict.state == "Compliant" else probing.RETRY_INTERVAL
        return Result(verdict, requeue_at=now + interval)

    async def forget(self, key: Key) -> None:
        self._grace_period.reset(key)

    async def _check_webhook(self, key: Key, guard: Guard) -> Verdict:
        try:
            with self.watches.reader(key) as reader:
                configuration = await reader.get(GUARD_CONFIGURATION_RESOURCE, Key("", GUARD_CONFIGURATION_NAME))
        except KubeError as error:
            return status.could_not_test(str(error))
        return status.registration_fault(guard, configuration) or await self._probe(guard)

    async def _probe(self, guard: Guard) -> Verdict:
        labels = {PROBE_LABEL: guard.revision}
        try:
            answered = await probing.is_answered(
                self.client, self._probe_key, labels, answer=probe_message(guard), domain="guard.muster.dev"
            )
        except KubeError as error:
            return status.could_not_test(str(error))
        return status.in_force(guard) if answered else status.not_answering()
