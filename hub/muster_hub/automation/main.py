"""The entry point of `muster automation`."""

from muster_common.api.automation import AnsibleJob, PolicyAutomation
from muster_common.kube import Client
from muster_common.process import Readiness
from muster_common.tasks import Runnable, run_all
from muster_hub.automation.dispatcher import Dispatcher
from muster_hub.automation.kopf_operator import KopfOperator
from muster_hub.automation.runner import Runner, RunnerOptions


async def run_automation(client: Client, readiness: Readiness, *, runner: RunnerOptions | None) -> None:
    """Creates AnsibleJobs for violations, and runs them. With no `runner`, another program such as AWX runs them."""
    dispatcher = Dispatcher(client, external_runner=runner is None)
    operators = [
        KopfOperator(client, PolicyAutomation.resource, dispatcher.daemons.register, dispatcher.daemons.keep_only)
    ]
    daemons = [dispatcher.daemons]
    parts: list[Runnable] = [dispatcher.daemons, dispatcher.roots, dispatcher.replicas]
    if runner:
        # An operator of its own, so that jobs go on while the other one waits for a missing CRD.
        builtin = Runner(client, runner)
        operators.append(KopfOperator(client, AnsibleJob.resource, builtin.daemons.register, builtin.daemons.keep_only))
        daemons.append(builtin.daemons)
        parts.append(builtin)
    readiness.check = lambda: next(filter(None, (each.why_not_ready() for each in operators)), dispatcher.roots.problem)
    readiness.warnings = lambda: [warning for each in daemons for warning in each.warnings()]
    await run_all(*operators, *parts)
