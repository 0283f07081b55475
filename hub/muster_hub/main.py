"""The entry point of the hub: builds its controllers and runs them against one API server."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from muster_common.backlog import BacklogMonitor, Unfinished
from muster_common.kube import Client
from muster_common.process import Readiness
from muster_common.tasks import run_all
from muster_hub import metrics
from muster_hub.caches import Caches
from muster_hub.placement.controllers import PlacementControllers
from muster_hub.propagation.controller import Propagator
from muster_hub.registration.approver import Approver
from muster_hub.registration.controller import RegistrationController
from muster_hub.registration.global_binding import GlobalBinder
from muster_hub.registration.label_controller import LabelController
from muster_hub.registration.liveness_controller import LivenessMonitor
from muster_hub.registration.secret_grants import SecretGrantMigration
from muster_hub.revision_history.controller import RevisionHistoryController
from muster_hub.rollout.controller import RolloutReconciler
from muster_hub.status.controller import StatusController


async def run_hub(
    client: Client,
    readiness: Readiness,
    *,
    key_lifetime: timedelta,
    namespace: str,
    auto_approve: bool = False,
    bind_global: Sequence[str] = (),
) -> None:
    """Runs every controller of the hub until it is cancelled."""
    caches = Caches(client)
    placements = PlacementControllers(client, caches)
    propagator = Propagator(client, caches, placements.is_behind, key_lifetime=key_lifetime)
    propagator.fleet.scheduling.expressions_of = placements.expressions.of
    placements.expressions.on_change(propagator.cluster_changed)
    monitor = LivenessMonitor(client, caches)
    status = StatusController(
        client, caches, propagator, RolloutReconciler(client, caches, propagator), monitor.last_seen
    )
    monitor.on_heartbeat = status.observe_heartbeat

    def unfinished() -> Iterator[Unfinished]:
        """The outstanding work of each step that a root's status depends on."""
        yield from placements.unfinished(propagator.fleet)
        yield from propagator.unfinished()
        yield from status.unfinished()
        yield from monitor.unfinished()

    backlog = BacklogMonitor("the hub", unfinished)
    readiness.check, readiness.unverified = caches.problem, backlog.unverified
    readiness.replica_lag = propagator.lag
    await run_all(
        caches,
        RegistrationController(client, caches),
        Approver(client, caches, auto_approve=auto_approve, namespace=namespace),
        LabelController(client, caches),
        monitor,
        GlobalBinder(client, caches, bind_global),
        SecretGrantMigration(client, namespace),
        placements,
        propagator,
        status,
        RevisionHistoryController(client, caches),
        backlog,
        metrics.governance_info(propagator.fleet.roots, backlog.unverified),
        *metrics.policy_gauges(propagator.fleet.roots, backlog.unverified),
        *metrics.availability_gauges(caches.clusters.items, backlog.unverified),
    )
