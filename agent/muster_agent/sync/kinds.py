"""The CRDs that are labelled as templates, and what the status of their objects says."""

from dataclasses import dataclass

from muster_agent.sync import reports
from muster_common.api import names
from muster_common.api.policy import Compliance
from muster_common.objects import Object

TEMPLATE_CRDS = f"{names.POLICY_TYPE}=template"
_STATES: tuple[Compliance, ...] = ("Compliant", "Pending", "NonCompliant", "Unknown")


@dataclass(frozen=True, slots=True)
class Reading:
    """What an object's own status says."""

    state: Compliance | None
    current: bool | None
    """Whether its engine has observed its generation. None if the engine does not say."""
    doubtful: bool
    """The state is no real verdict: it stands for an error or a wait."""


def read(obj: Object) -> Reading:
    status = _status(obj)
    observed = [status[field] for field in ("observedGeneration", "lastEvaluatedGeneration") if field in status]
    conditions = status.get("conditions")
    doubtful = isinstance(conditions, list) and any(
        isinstance(condition, dict) and (condition.get("type"), condition.get("status")) == ("Compliant", "Unknown")
        for condition in conditions
    )
    return Reading(
        state=next((state for state in _STATES if state == status.get("compliant")), None),
        current=obj["metadata"].get("generation") in observed if observed else None,
        doubtful=doubtful,
    )


def reports_of(obj: Object, policy: str) -> list[reports.Report]:
    return reports.from_status(_status(obj), policy)


def request_for_report(written: Object) -> Object | None:
    """The status patch that makes an engine report again, for one that cannot tell us which generation it judged."""
    reading = read(written)
    if reading.current is not None or reading.state is None:
        return None
    return {"metadata": {"resourceVersion": written["metadata"]["resourceVersion"]}, "status": {"compliant": None}}


def _status(obj: Object) -> Object:
    status = obj.get("status")
    return status if isinstance(status, dict) else {}
