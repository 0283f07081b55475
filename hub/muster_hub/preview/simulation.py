"""Simulates the hub's placement controllers on a list of objects, and builds the Fleet that results."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import TypeVar

from muster_common.api import names
from muster_common.api.base import Kind, Unreadable
from muster_common.api.cluster import ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding
from muster_common.api.cluster_labels import with_automatic_labels
from muster_common.api.placement import AddOnPlacementScore, Placement, PlacementDecision, PlacementRule
from muster_common.api.policy import Policy
from muster_common.digest import same_json
from muster_common.objects import Key, Object, annotations_of
from muster_common.text import some_of
from muster_hub.fleet.decisions import is_scheduling_disabled
from muster_hub.fleet.fleet import Fleet
from muster_hub.fleet.replica import is_replica
from muster_hub.placement.candidates import PlacementCandidates
from muster_hub.placement.cluster_sets import bound_sets
from muster_hub.placement.criteria import Criteria, Misconfigured
from muster_hub.placement.decision_pages import ListedClusters, Page, pages_of, placement_of
from muster_hub.placement.expressions import WorkerExpressions
from muster_hub.placement.placement_rule import RuleCandidates, has_other_scheduler, schedule_rule
from muster_hub.placement.scheduling import InputErrors, is_ours_to_schedule, schedule
from muster_hub.preview.apply import ObjectId

K = TypeVar("K", bound=Kind)

_MAX_ROUNDS = 10  # Placements that use the Balance prioritizer can take a few rounds to stop changing.


class SimulatedHub:
    """The state that a hub with these objects reaches once every Placement and PlacementRule is scheduled.

    With `earlier`, scheduling starts from that hub's decisions, and reuses the objects that it parsed and evaluated.
    """

    def __init__(
        self, objects: Mapping[ObjectId, Object], now: datetime, earlier: "SimulatedHub | None" = None
    ) -> None:
        self._given: Mapping[ObjectId, Object] = objects
        self.objects: dict[ObjectId, Object] = dict(objects)
        for id_, obj in objects.items():
            if earlier and earlier._given.get(id_) is obj:
                self.objects[id_] = earlier.objects[id_]
            elif id_.model is ManagedCluster:
                self.objects[id_] = with_automatic_labels(obj)
        self.notes: list[str] = []
        self.unreadable: dict[ObjectId, str] = {}
        self._models: dict[ObjectId, Kind] = {}
        for id_, obj in self.objects.items():
            if earlier and id_ in earlier._models and same_json(earlier.objects[id_], obj):
                self._models[id_] = earlier._models[id_]
            else:
                self._read(id_, obj)
        self.clusters = {key.name: cluster for key, cluster in self._all(ManagedCluster).items()}
        self._scores = self._all(AddOnPlacementScore)
        same_clusters = earlier and (earlier.clusters, earlier._scores) == (self.clusters, self._scores)
        self._candidates_by_spec: dict[str, PlacementCandidates] = (
            earlier._candidates_by_spec if earlier and same_clusters else {}
        )
        self._expressions_by_spec: dict[str, WorkerExpressions] = earlier._expressions_by_spec if earlier else {}
        self._placements = self._all(Placement)
        self._rules = self._all(PlacementRule)
        self._decisions: defaultdict[Key, list[PlacementDecision]] = defaultdict(list)
        for decision in self._all(PlacementDecision).values():
            self._decisions[placement_of(decision)].append(decision)
        if earlier:
            self._continue_from(earlier)
        self._schedule_placements(now)
        self._schedule_rules(now)
        scheduled = (Placement, PlacementRule, PlacementDecision)
        self.fleet = Fleet(
            [
                *(model for id_, model in self._models.items() if id_.model not in scheduled),
                *self._placements.values(),
                *self._rules.values(),
                *(decision for decisions in self._decisions.values() for decision in decisions),
            ],
            now=now,
        )
        self.fleet.scheduling.expressions_of = self._expressions_of

    def _expressions_of(self, placement: Placement) -> WorkerExpressions:
        """They remember what was stopped, so a runaway expression costs the plan its time only once."""
        spec = repr((placement.metadata.namespace, placement.spec))
        return self._expressions_by_spec.setdefault(spec, WorkerExpressions())

    def _read(self, id_: ObjectId, obj: Object) -> None:
        if id_.model is None or (id_.model is Policy and is_replica(obj)):
            return
        annotations = {name: value for name, value in annotations_of(obj).items() if name != names.LAST_APPLIED}
        if id_.model is Policy:
            stored = obj.get("status") or {}
            delivery_status = {name: stored.get(name) for name in ("rollout", "brake", "lastSelection")}
            obj = {
                "metadata": obj["metadata"],
                "spec": {"disabled": False} | (obj.get("spec") or {}),
                "status": delivery_status,
            }
        try:
            self._models[id_] = id_.model.read(obj | {"metadata": obj["metadata"] | {"annotations": annotations}})
        except Unreadable as error:
            self.unreadable[id_] = str(error)
            self.notes.append(f"{id_} is left out, as it is not valid ({error}).")

    def _all(self, model: type[K]) -> dict[Key, K]:
        return {id_.key: found for id_, found in self._models.items() if type(found) is model}

    def _unreadable_of(self, model: type[Kind]) -> dict[Key, str]:
        return {id_.key: error for id_, error in self.unreadable.items() if id_.model is model}

    def _continue_from(self, earlier: "SimulatedHub") -> None:
        """Takes over the decisions and status that the earlier hub ended with."""
        for key in earlier._placements.keys() - self._placements.keys():
            self._decisions.pop(key, None)
        for key, placement in self._placements.items():
            if (old := earlier._placements.get(key)) and not is_scheduling_disabled(placement):
                generation = old.metadata.generation + (old.spec != placement.spec)
                metadata = placement.metadata.model_copy(update={"generation": generation})
                self._placements[key] = placement.model_copy(update={"metadata": metadata, "status": old.status})
                self._decisions[key] = earlier._decisions[key]
        for key, rule in self._rules.items():
            if key in earlier._rules and not has_other_scheduler(rule):
                self._rules[key] = rule.model_copy(update={"status": earlier._rules[key].status})

    def _schedule_placements(self, now: datetime) -> None:
        """Schedules each Placement, and then those that rank again and again, until no decision changes."""
        pages: dict[Key, Mapping[str, Page]] = {key: pages_of(found) for key, found in self._decisions.items()}
        stored = dict(pages)
        sets, bindings = self._all(ManagedClusterSet), self._all(ManagedClusterSetBinding)
        errors = InputErrors(
            watch_error=None,
            clusters=self._unreadable_of(ManagedCluster),
            scores=self._unreadable_of(AddOnPlacementScore),
            sets=self._unreadable_of(ManagedClusterSet),
            set_bindings=self._unreadable_of(ManagedClusterSetBinding),
            readable_set_bindings=bindings,
        )
        pending = {
            key: self._candidates_of(placement, bound_sets(key.namespace, sets.values(), bindings.values()))
            for key, placement in sorted(self._placements.items())
            if is_ours_to_schedule(placement)
        }
        ranking = {key for key in pending if self._placements[key].spec.number_of_clusters is not None}
        total_usage = Counter(cluster for own in pages.values() if ranking for cluster in ListedClusters(own))
        for _ in range(_MAX_ROUNDS):
            changed = False
            for key, candidates in pending.items():
                placement, existing = self._placements[key], pages.get(key, {})
                before = ListedClusters(existing).keys()
                usage = total_usage - Counter(before) if key in ranking else {}
                result = schedule(placement, candidates, existing, usage=usage, errors=errors, now=now)
                pages[key] = result.pages
                self._placements[key] = placement.model_copy(update={"status": result.status})
                if ranking and (after := ListedClusters(result.pages).keys()) != before:
                    total_usage.subtract(before)
                    total_usage.update(after)
                    changed = True
            if not changed:
                break
            pending = {key: candidates for key, candidates in pending.items() if key in ranking}
        for key, own in pages.items():
            if own != stored.get(key):
                self._decisions[key] = [_decision_from_page(Key(key.namespace, name), own[name]) for name in own]

    def _candidates_of(
        self, placement: Placement, bound: Mapping[str, ManagedClusterSet]
    ) -> PlacementCandidates | Misconfigured:
        """Evaluates the clusters, once for all Placements with the same spec, and notes what the user should know."""
        key = placement.key
        try:
            criteria = Criteria(placement, bound, self._expressions_of(placement))
        except Misconfigured as error:
            self.notes.append(f"Placement {key} is misconfigured, and keeps its last decision: {error}.")
            return error
        if advice := criteria.why_no_sets():
            self.notes.append(f"Placement {key} selects nothing. {advice}")
        spec = repr((key.namespace, placement.spec, {name: found.spec for name, found in bound.items()}))
        if spec not in self._candidates_by_spec:
            self._candidates_by_spec[spec] = PlacementCandidates(criteria, self.clusters.values(), self._scores)
        candidates = self._candidates_by_spec[spec]
        if undecided := candidates.undecided():
            reason = undecided[min(undecided)]
            self.notes.append(f"Placement {key} neither adds nor drops {some_of(undecided)}: {reason}.")
        return candidates

    def _schedule_rules(self, now: datetime) -> None:
        unreadable = self._unreadable_of(ManagedCluster)
        for key, rule in self._rules.items():
            if has_other_scheduler(rule):
                continue
            candidates: RuleCandidates | Misconfigured
            try:
                candidates = RuleCandidates(rule.spec, self.clusters.values())
            except Misconfigured as error:
                self.notes.append(f"PlacementRule {key} is misconfigured, and keeps its last decision: {error}.")
                candidates = error
            status = schedule_rule(rule, candidates, unreadable=unreadable, now=now)
            self._rules[key] = rule.model_copy(update={"status": status})


def _decision_from_page(key: Key, page: Page) -> PlacementDecision:
    metadata = {"name": key.name, "namespace": key.namespace, "labels": dict(page.labels)}
    decisions = [{"clusterName": cluster} for cluster in page.clusters]
    return PlacementDecision.read({"metadata": metadata, "status": {"decisions": decisions}})
