"""Joins the hub, renews the agent's credentials, and reports how that goes."""

import asyncio
from datetime import datetime, timedelta

from muster_agent.registration.hub_transport import HubTransport
from muster_agent.registration.identity import BootstrapSecret, Identity, IdentitySecret, Step, next_step
from muster_agent.registration.joining import join
from muster_agent.registration.kubeconfig import InvalidSecret
from muster_agent.registration.renewal import renew
from muster_agent.registration.store import JoinProgress, RegistrationStore
from muster_common import clock
from muster_common.api import membership
from muster_common.api.cluster import ManagedCluster
from muster_common.errors import ApiError, Forbidden, KubeError, MusterError, Unreachable
from muster_common.kube import Client, WorkQueue
from muster_common.objects import LEASES, Key
from muster_common.tasks import run_all

_CHECK_SECONDS = 60
_LONGEST_POLL_SECONDS = 5
_BETWEEN_RENEWALS = timedelta(minutes=1)


class IdentityController:
    """The controller of the agent's identity on the hub."""

    def __init__(
        self, local: Client, namespace: str, transport: HubTransport, candidate: HubTransport, lifetime: int | None
    ) -> None:
        """`transport` gets the agent's credentials. `candidate` is for bootstrap ones, and for trying new ones."""
        self.cluster_names: asyncio.Queue[str] = asyncio.Queue()
        """Receives the cluster's name once it is known, and whenever it changes. That does not need the hub."""
        self.cluster_name = ""
        self._transport, self._hub = transport, Client(transport, local.manager)
        self._candidate, self._candidate_hub = candidate, Client(candidate, local.manager)
        self._lifetime = lifetime
        self._queue: WorkQueue[None] = WorkQueue("registration", self._reconcile, workers=1)
        self._store = RegistrationStore(local, namespace, self._notice_change)
        self._changed_at = self._no_renewal_before = clock.now()
        self._has_read_secrets = False
        self._has_just_joined = False

    async def run(self) -> None:
        await run_all(self._store, self._queue)

    def why_not_ready(self) -> str | None:
        return self._store.problem() or (
            None if self._has_read_secrets else "the agent's Secrets have not been read yet"
        )

    def _notice_change(self) -> None:
        self._changed_at = clock.now()
        self._queue.add(None)

    async def _reconcile(self, _: None) -> datetime | None:
        if self._store.problem():
            return None
        secret = self._store.bootstrap_secret
        bootstrap, fault = None, None
        try:
            bootstrap = BootstrapSecret.read(secret) if secret else None
        except InvalidSecret as error:
            fault = JoinProgress("Failed", f"cannot use the Secret {membership.BOOTSTRAP_SECRET}: {error}")
        if known := self._store.stored.identity or bootstrap:
            self._set_cluster_name(known.cluster)
        self._has_read_secrets = True
        try:
            progress, again = await self._advance(bootstrap)
        except (ApiError, Unreachable):
            raise  # Our own cluster failed, so the progress cannot be written either.
        except MusterError as error:
            progress, again = JoinProgress("Failed", str(error)), clock.after(_CHECK_SECONDS)
        if progress:
            stored = self._store.stored
            joining = bootstrap is not None and stored.joining_bootstrap == bootstrap.content_hash
            agent = stored.identity.agent if stored.identity and not joining else stored.joining_agent
            version = secret["metadata"]["resourceVersion"] if secret else ""
            await self._store.write_progress(fault or progress, agent=agent, bootstrap_version=version)
        return again

    def _set_cluster_name(self, cluster_name: str) -> None:
        if cluster_name != self.cluster_name:
            self.cluster_name = cluster_name
            self.cluster_names.put_nowait(cluster_name)

    async def _advance(self, bootstrap: BootstrapSecret | None) -> tuple[JoinProgress | None, datetime | None]:
        """Takes one step. Returns the progress to report, unless it is about to change, and when to reconcile again."""
        stored = self._store.stored
        current, step = stored.identity, next_step(stored, bootstrap)
        if current and (step is Step.KEEP or bootstrap is None):
            if self._has_just_joined and (waiting := await self._wait_for_roles(current)):
                return waiting, self._next_poll()
            self._has_just_joined = False
            return await self._use_and_renew(current)
        if bootstrap is None:
            return JoinProgress("WaitingForBootstrap", "this cluster has no hub yet; run `muster join`"), None
        if current:
            await self._use_and_renew(current, check=False)  # Until the hub grants a new identity.
        if (current := self._store.stored.identity) and step is Step.KEEP_IF_IT_WORKS:
            moved = current.with_hub_of(bootstrap)
            self._candidate.use(moved.access)
            try:
                refusal = await _check_identity(self._candidate_hub, moved)
            except KubeError as error:
                return JoinProgress("Requesting", f"cannot reach the hub yet: {error}"), self._next_poll()
            if not refusal:
                await self._store.save(IdentitySecret(moved, bootstrap.content_hash, rotate=self._store.stored.rotate))
                return None, clock.now()
        if self._store.bootstrap_secret is None:
            return None, clock.now()  # Deleted while we asked the hub. Joining now would bring a detached cluster back.
        self._candidate.use(bootstrap.access)
        progress = await join(self._candidate_hub, self._store, bootstrap, self._lifetime)
        self._has_just_joined = progress is None
        return progress, self._next_poll() if progress else clock.now()

    async def _wait_for_roles(self, identity: Identity) -> JoinProgress | None:
        """The progress while the hub has yet to give a new identity its roles, and otherwise None.

        A certificate can be signed before they exist, and every controller would then report that it is forbidden.
        """
        self._candidate.use(identity.access)
        try:
            # The role in the cluster's namespace is the last that the hub grants.
            await self._candidate_hub.get(LEASES, Key(identity.cluster, membership.CLUSTER_LEASE))
        except Forbidden:
            return JoinProgress(
                "WaitingForApproval",
                "the request is approved, and the agent awaits its roles; if that lasts, check that `muster hub` is "
                f"running, and run `muster accept {identity.cluster}` on the hub",
            )
        except KubeError:
            pass  # The check of the identity reports it.
        return None

    async def _use_and_renew(self, identity: Identity, *, check: bool = True) -> tuple[JoinProgress | None, datetime]:
        self._transport.use(identity.access)
        joined = f"joined as {identity.cluster}"
        try:
            if check and (refusal := await _check_identity(self._hub, identity)):
                return refusal, self._next_poll()
        except KubeError as error:
            return JoinProgress("Joined", f"{joined}, but the hub is out of reach: {error}"), self._next_poll()
        due = max(identity.renew_at, self._no_renewal_before)
        if clock.now() < due and not self._store.stored.rotate:
            return JoinProgress("Joined", joined), min(due, clock.after(_CHECK_SECONDS))
        try:
            if not await renew(self._hub, self._store, identity, self._lifetime):
                return JoinProgress(
                    "Joined", f"{joined}; the hub has yet to renew the {identity.auth}"
                ), self._next_poll()
        except MusterError as error:
            message = f"{joined}, but cannot renew the {identity.auth}: {error}"
            return JoinProgress("Joined", message), self._next_poll(_CHECK_SECONDS)
        # With a wrong clock, or a CA near its end, new credentials would be due for renewal at once.
        renewed = self._store.stored.identity or identity
        self._no_renewal_before = clock.now() + max(_BETWEEN_RENEWALS, (renewed.renew_at - renewed.validity[0]) / 4)
        return None, clock.now()

    def _next_poll(self, longest: float = _LONGEST_POLL_SECONDS) -> datetime:
        """When to poll the hub, where we may not watch. Polls slow down, as an answer is likeliest at the start."""
        waited = (clock.now() - self._changed_at).total_seconds()
        return clock.after(min(0.2 + waited / 10, longest))


async def _check_identity(hub: Client, identity: Identity) -> JoinProgress | None:
    """None if the hub accepts the identity, and otherwise the progress that says why not. Raises if unreachable."""
    try:
        cluster = await hub.get(ManagedCluster.resource, Key("", identity.cluster))
    except ApiError as error:
        if error.code == 401:
            end = identity.validity[1]
            why = f"expired at {clock.rfc3339(end)}" if end <= clock.now() else "is no longer known to the hub"
            return JoinProgress("Failed", f"the agent's {identity.auth} {why}; run `muster join` again")
        if error.code != 403:
            raise
        cluster = None
    if cluster and ManagedCluster.read(cluster).is_member:
        return None
    return JoinProgress(
        "WaitingForApproval",
        f"the hub does not accept this agent; run `muster accept {identity.cluster}` there, "
        "or `muster join` here if the cluster was detached or replaced",
    )
