"""The built-in runner of AnsibleJobs. A job's phase is set to Running before it runs, so it runs at most once."""

import asyncio
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import structlog
from prometheus_client import Counter

from muster_common import clock
from muster_common.api.automation import AnsibleJob, AnsibleJobStatus, PolicyAutomation
from muster_common.api.secret_grants import JOB_SECRETS
from muster_common.errors import Forbidden, MusterError
from muster_common.kube import Client
from muster_common.kube.queue import QUEUE_DEPTH, RECONCILE_SECONDS, RECONCILES
from muster_common.objects import CONFIG_MAPS, SECRETS, Key, Object
from muster_hub.automation import playbooks, variables
from muster_hub.automation.daemons import ReconcileDaemons
from muster_hub.automation.execution import execute
from muster_hub.automation.jobs import MADE_BY_AUTOMATION, was_restored
from muster_hub.automation.playbooks import CannotRun, Playbook
from muster_hub.automation.slots import JobSlots

_DELETION_CHECK_SECONDS = 10
_CLAIM_CHECK_SECONDS = 0.5
_FORBIDDEN_RETRY_SECONDS = 10  # We do not watch RBAC, so a grant causes no event.
_LONGEST_WAIT_FOR_GRANT = timedelta(days=1)  # A grant that comes weeks later must not start old remediations.
_INTERRUPTED = AnsibleJobStatus(
    phase="Interrupted",
    reason="RunnerStopped",
    message="Its runner stopped, so the playbook may have run in part. It is not run again; make a new job to retry.",
)
_RESTORED = AnsibleJobStatus(
    phase="Interrupted",
    reason="Restored",
    message=f"It may have run before it was restored. To run it, copy it without the annotation {MADE_BY_AUTOMATION}.",
)

_JOBS = Counter("muster_ansible_jobs_total", "AnsibleJobs that have ended.", ["phase"])

log = structlog.get_logger()


@dataclass(frozen=True)
class RunnerOptions:
    """The runner's flags. `namespace` holds the playbooks' ConfigMaps, and `timeout` is in seconds."""

    namespace: str
    project: Path | None
    timeout: float
    concurrency: int


@dataclass
class _Run:
    """A job that is waiting for a slot, is running, or has a result that is not yet in its status."""

    key: Key
    task: asyncio.Task[AnsibleJobStatus | None]
    has_started: bool = False


class Runner:
    """The AnsibleJob controller. Its playbooks are tasks of their own, so they outlive a restart of kopf."""

    def __init__(self, client: Client, options: RunnerOptions) -> None:
        self._client = client
        self._options = options
        self._runs: dict[str, _Run] = {}  # By the job's UID.
        self._tasks: set[asyncio.Task[AnsibleJobStatus | None]] = set()  # Also those that are being cancelled.
        self._slots = JobSlots(options.concurrency)
        self.daemons = ReconcileDaemons(
            "ansible job",
            client,
            AnsibleJob.resource,
            reconcile=self._reconcile,
            forget=self._cancel_run,
            is_in_progress=lambda uid: uid in self._runs,
        )
        self._successes, self._errors = RECONCILES.labels("playbook", "success"), RECONCILES.labels("playbook", "error")
        self._seconds = RECONCILE_SECONDS.labels("playbook")
        QUEUE_DEPTH.labels("playbook").set_function(lambda: self._slots.waiting)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.daemons.run())
                tasks.create_task(self._cancel_runs_of_deleted_jobs())
        finally:
            for uid in list(self._runs):
                self._cancel_run(uid)
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _cancel_runs_of_deleted_jobs(self) -> None:
        """Stops the playbooks of deleted jobs even while kopf's watch is down."""
        while True:
            await asyncio.sleep(_DELETION_CHECK_SECONDS)
            for uid, run in list(self._runs.items()):
                with suppress(MusterError):
                    if run.has_started and await self._read(run.key, uid) is None:
                        self._cancel_run(uid)

    def _cancel_run(self, uid: str) -> None:
        if run := self._runs.pop(uid, None):
            run.task.cancel()

    async def _read(self, key: Key, uid: str) -> AnsibleJob | None:
        """The job, unless it is deleted or AWX has taken it."""
        stored = await self._client.get(AnsibleJob.resource, key)
        if stored is None:
            return None
        job = AnsibleJob.read(stored)
        is_ours = job.metadata.uid == uid and not job.metadata.deletion_timestamp and not job.status.ansible_job_result
        return job if is_ours else None

    async def _reconcile(self, stored: Object) -> datetime | None:
        job = AnsibleJob.read(stored)
        uid = job.metadata.uid
        if job.status.ansible_job_result:  # AWX runs it.
            self._cancel_run(uid)
            return None
        if run := self._runs.get(uid):
            return await self._collect_result(job, run) if run.task.done() else None
        match job.status.phase:
            case None if was_restored(job):
                await self._finish(job, _RESTORED)
            case None:
                if await self._is_still_claimed(job):
                    return clock.after(_CLAIM_CHECK_SECONDS)
                await self._write(job, AnsibleJobStatus(phase="Pending"))
                self._start_run(job)
            case "Pending":
                self._start_run(job)
            case "Running":
                await self._finish(job, _INTERRUPTED)
            case _ if job.spec.job_ttl is not None and job.status.completion_time:
                expires_at = job.status.completion_time + timedelta(seconds=job.spec.job_ttl)
                if clock.now() < expires_at:
                    return expires_at
                await self._client.delete(AnsibleJob.resource, job.key, uid=uid)
        return None

    async def _is_still_claimed(self, job: AnsibleJob) -> bool:
        """Whether the job is its automation's `claimedJob`. If it ran and was deleted now, it would be made again."""
        for owner in job.metadata.owner_references:
            if owner.get("kind") == PolicyAutomation.resource.kind:
                stored = await self._client.get(PolicyAutomation.resource, Key(job.metadata.namespace, owner["name"]))
                if (stored or {}).get("status", {}).get("claimedJob", {}).get("name") == job.metadata.name:
                    return True
        return False

    def _start_run(self, job: AnsibleJob) -> None:
        uid = job.metadata.uid
        task = asyncio.create_task(self._run_in_slot(job.key, uid))
        self._runs[uid] = _Run(job.key, task)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self.daemons.wake(uid))

    async def _collect_result(self, job: AnsibleJob, run: _Run) -> datetime:
        """Writes the result of a run that has ended. If the run could not claim the job, this raises its error."""
        if error := run.task.exception():
            self._runs.pop(job.metadata.uid)
            raise error
        result = run.task.result()
        if result and result.phase == "Pending":
            self._runs.pop(job.metadata.uid, None)
            if job.status.phase == "Pending" and job.status.message != result.message:
                await self._write(job, result)
            return clock.after(_FORBIDDEN_RETRY_SECONDS)
        if result and job.status.phase in ("Pending", "Running"):
            await self._finish(job, result)
        self._runs.pop(job.metadata.uid, None)
        return clock.now()

    async def _run_in_slot(self, key: Key, uid: str) -> AnsibleJobStatus | None:
        async with self._slots.hold(key.namespace):
            self._runs[uid].has_started = True
            with self._seconds.time(), self._errors.count_exceptions(Exception):
                result = await self._claim_and_execute(key, uid)
        self._successes.inc()
        return result

    async def _claim_and_execute(self, key: Key, uid: str) -> AnsibleJobStatus | None:
        """Returns the job's result, which is Pending while it waits for a grant. None if it is no longer Pending."""
        job = await self._read(key, uid)
        if job is None or job.status.phase != "Pending":
            return None
        try:
            playbook, secret = await self._playbook(job), await self._secret(job)
            extra_vars = job.spec.extra_vars
            if refusal := variables.why_refused([*extra_vars, *secret]) or variables.why_too_deep(extra_vars):
                raise CannotRun("VariablesRefused", refusal)
        except CannotRun as error:
            age = clock.now() - (job.metadata.creation_timestamp or clock.now())
            waits = error.reason == "SecretForbidden" and age < _LONGEST_WAIT_FOR_GRANT
            return AnsibleJobStatus(phase="Pending" if waits else "Failed", reason=error.reason, message=str(error))
        await self._write(job, AnsibleJobStatus(phase="Running", start_time=clock.now().replace(microsecond=0)))
        return await self._execute(job, playbook, secret)

    async def _execute(self, job: AnsibleJob, playbook: Playbook, secret: dict[str, str]) -> AnsibleJobStatus:
        log.info("job started", job=str(job.key), playbook=job.spec.job_template_name)
        try:
            return await execute(playbook, job.spec.extra_vars, secret, timeout=self._options.timeout)
        except Exception as error:
            message = f"Ansible could not be run ({type(error).__name__}). Check the pod's resources."
            return AnsibleJobStatus(phase="Failed", reason="RunnerFailed", message=message)

    async def _playbook(self, job: AnsibleJob) -> Playbook:
        # Ignoring tags would run tasks that were not wanted. Obeying them would let a job skip an admin's checks.
        if given := [name for name in ("workflow_template_name", "job_tags", "skip_tags") if getattr(job.spec, name)]:
            raise CannotRun(
                "NeedsAWX", f"Only AWX can run a job with {given[0]}. Remove it, or use the external runner."
            )
        name, hub_namespace = job.spec.job_template_name, self._options.namespace
        config_map = (
            await self._client.get(CONFIG_MAPS, Key(hub_namespace, name)) if playbooks.NAME.fullmatch(name) else None
        )
        return playbooks.choose(
            name, job.metadata.namespace, config_map, hub_namespace=hub_namespace, project=self._options.project
        )

    async def _secret(self, job: AnsibleJob) -> dict[str, str]:
        if not (name := job.spec.connection_secret or job.spec.tower_auth_secret):
            return {}
        key = Key(job.metadata.namespace, name)
        try:
            secret = await self._client.get(SECRETS, key) if playbooks.NAME.fullmatch(name) else None
            if secret is None:
                raise CannotRun("SecretNotFound", f"There is no Secret {key}. Create it, or name none.")
            return {field: b64decode(value or "").decode() for field, value in secret.get("data", {}).items()}
        except Forbidden:
            command = JOB_SECRETS.command(key.namespace, self._options.namespace)
            message = f"The runner may not read the Secret {key}. An admin of the hub must run `{command}`."
            raise CannotRun("SecretForbidden", message) from None
        except UnicodeDecodeError:
            raise CannotRun("VariablesRefused", f"The Secret {key} holds a value that is not UTF-8 text.") from None

    async def _finish(self, job: AnsibleJob, result: AnsibleJobStatus) -> None:
        times = {"start_time": job.status.start_time, "completion_time": clock.now().replace(microsecond=0)}
        await self._write(job, result.model_copy(update=times))
        _JOBS.labels(result.phase).inc()
        log.info("job ended", job=str(job.key), phase=result.phase, reason=result.reason)

    async def _write(self, job: AnsibleJob, status: AnsibleJobStatus) -> None:
        """Replaces the job's status. It fails with a Conflict if the job has changed since we read it."""
        await self._client.update(job.resource, job.status_update(status), subresource="status")
