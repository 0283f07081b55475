"""One run: a fresh namespace, storms of edits and faults with a calm after each, and a return to rest."""

import random
import time
from collections import Counter
from contextlib import ExitStack

from e2e.chaos import faults, invariants
from e2e.chaos.author import Author
from e2e.chaos.snapshot import Snapshot
from e2e.chaos.stage import CONTROLLERS
from e2e.chaos.witness import witnessed
from e2e.harness import eventually, unique

STORM_STEPS = 25
PLAYBOOK = "chaos"
_STEP_SECONDS = (0, 0.05, 0.2, 0.6)
_PATIENCE = 150  # Seconds. A work queue backs off for up to 30.


def spared_by(seed):
    """The controller that this run never kills, so that a leak in it has time to show."""
    return CONTROLLERS[seed % len(CONTROLLERS)]


class Run:
    def __init__(self, stage, seed, ledger):
        """`ledger` is the file to which the playbook adds its token."""
        self.namespace = unique("chaos")
        self.checked = Counter()
        self.standing_watches = Counter()
        """The watches that were open before the first fault, and are not for this run's namespace."""
        self._stage, self._seed, self._ledger = stage, seed, ledger
        self._rng = random.Random(seed)
        self._author = Author(stage, self._rng, self.namespace, PLAYBOOK)

    def play(self, steps):
        stage, author = self._stage, self._author
        with ExitStack() as stack:
            stack.callback(self._clear_away)
            self._greens = stack.enter_context(witnessed(stage.hub, self.namespace))
            author.begin()
            settled = self._converged()
            self.standing_watches = stage.watches(apart_from=self.namespace)
            for done in range(0, steps, STORM_STEPS):
                author.renew_licence()
                self._storm(min(STORM_STEPS, steps - done))
                before, settled = settled, self._converged(since=settled)
                staying = [*invariants.should_stay(before.held, author.drafts, author.licence)]
                self.checked["UIDs"] += len(staying)
                _expect_none(invariants.replaced(before, settled, staying))
            self._check_jobs()
            author.renew_licence()
            author.withdraw()
            self._converged(since=settled)

    def _storm(self, steps):
        stage, rng, active = self._stage, self._rng, {}
        spells = faults.deal(rng, steps, spared=spared_by(self._seed))
        for step in range(steps):
            for spell in (spell for spell in spells if spell.first == step):
                _tell(f"step {step}: {spell}")
                active[spell] = ExitStack()
                active[spell].enter_context(spell.fault(stage, *spell.arguments))
            _tell(f"step {step}: {self._author.edit()}")
            time.sleep(rng.choice(_STEP_SECONDS))
            self._check_greens()
            for spell in [spell for spell in active if spell.last == step]:
                active.pop(spell).close()
        for undo in active.values():
            undo.close()
        stage.calm()
        _tell("calm")

    def _converged(self, since=None):
        def check():
            if crashed := self._stage.crashed():
                raise RuntimeError(f"{crashed} exited")
            started, snapshot = time.monotonic(), Snapshot(self._stage, self.namespace)
            unpruned = invariants.unpruned(since, snapshot, self._author.licence) if since else ()
            if differences := [*snapshot.differences(), *unpruned]:
                _tell(f"waiting for {len(differences)}, such as: {differences[0][:300]}")
                time.sleep(2 * (time.monotonic() - started))  # Looking must leave the fleet the CPU to converge.
            _expect_none(differences)
            return snapshot

        snapshot = eventually(check, _PATIENCE)
        _tell("converged")
        self._check_greens()
        return snapshot

    def _check_greens(self):
        for _ in range(len(self._greens)):
            green = self._greens.popleft()
            if not self._stage.is_up(green.cluster):
                self._greens.append(green)
                continue
            receipts = self._stage.servers[green.cluster].get("ConfigMap", f"{green.name}-receipts", self.namespace)
            draft = self._author.generations[green.uid, green.generation]
            self.checked["greens"] += 1
            _expect_none(invariants.false_green(green, draft, receipts["data"] if receipts else {}))

    def _check_jobs(self):
        def ended():
            automations = self._stage.hub.list("PolicyAutomation", self.namespace)
            jobs = self._stage.hub.list("AnsibleJob", self.namespace)
            _expect_none(invariants.unfinished_automations(automations, jobs))
            return [jobs]

        [jobs] = eventually(ended, _PATIENCE)
        tokens = [token for token in self._ledger.read_text().split() if token in self._author.automations]
        self.checked["playbook runs"] += len(tokens)
        _expect_none(invariants.miscounted_runs(tokens, jobs))

    def _clear_away(self):
        self._stage.calm()
        self._author.withdraw()
        for server in self._stage.servers.values():
            server.delete("Namespace", self.namespace)


def _expect_none(breaches):
    __tracebackhide__ = True
    if found := list(breaches):
        raise AssertionError("\n".join(found))


def _tell(text):
    """pytest shows the story of a run that fails."""
    print(time.strftime("%H:%M:%S", time.gmtime()), text)
