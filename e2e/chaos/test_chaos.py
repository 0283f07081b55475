"""Random events under random faults: one run with a fixed seed and every kind of event, or many with `make soak`."""

import os
import random
import shutil
from collections import Counter, defaultdict

import pytest
import yaml

from e2e.chaos import invariants
from e2e.chaos.accidents import IN_ORDER
from e2e.chaos.hand_overs import HAND_OVERS
from e2e.chaos.plans import ROUND_EDITS, complete_plan, random_plan
from e2e.chaos.proxied_fleet import start_proxied_fleet
from e2e.chaos.run import Run, never_killed_in
from e2e.chaos.steps import PLAYBOOK
from e2e.chaos.typos import TYPOS
from e2e.harness import assert_eventually, config_map

RUNS = int(os.environ.get("MUSTER_SOAK_RUNS") or 0)
SEED = os.environ.get("MUSTER_SOAK_SEED")
STEPS = int(os.environ.get("MUSTER_SOAK_STEPS") or ROUND_EDITS)
SEEDS = [int(seed) for seed in SEED.split(",")] if SEED else random.sample(range(10**6), RUNS) or [3]

pytestmark = [pytest.mark.own_sandbox, pytest.mark.timeout(600 + 10 * STEPS)]


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    with start_proxied_fleet(tmp_path_factory.mktemp("chaos")) as running:
        yield running
        shutil.copytree(running.sandbox.directory / "logs", tmp_path_factory.getbasetemp() / "chaos-logs")


@pytest.fixture(scope="module")
def run_log(proxied, tmp_path_factory):
    path = tmp_path_factory.mktemp("playbook") / "run_log"
    path.touch()
    play = {"hosts": "localhost", "gather_facts": False, "tasks": [{"raw": f"echo {{{{ token }}}} >> '{path}'"}]}
    playbook = config_map(PLAYBOOK, "muster-hub", **{"playbook.yaml": yaml.safe_dump([play])})
    playbook["metadata"]["labels"] = {"muster.dev/playbook": "true"}
    proxied.hub.apply(playbook)
    return path


@pytest.fixture(scope="module")
def sizes():
    """By process id, the sizes of a spared controller at rest."""
    return defaultdict(list)


@pytest.fixture(scope="module")
def first_watches():
    return Counter()


# Runs that spare the same controller follow one another, so that one process lives through them all.
@pytest.mark.parametrize("seed", sorted(SEEDS, key=never_killed_in))
def test_the_fleet_converges_and_keeps_its_promises(proxied, run_log, sizes, first_watches, tmp_path, capsys, seed):
    spared = never_killed_in(seed)
    pid, size = proxied.memory(spared)
    sizes[pid] = sizes[pid] or [size]

    run = Run(proxied, seed, run_log, tmp_path)
    run.play(random_plan(seed, STEPS) if RUNS else complete_plan(STEPS))
    assert min(run.checked["UIDs"], run.checked["prunes"], run.checked["greens"]) > 0
    if not RUNS:
        assert run.happened >= {event.__name__ for event in (*HAND_OVERS, *TYPOS, *IN_ORDER)}

    if not first_watches:
        first_watches.update(run.baseline_watches)

    def nothing_of_the_run_is_held():
        watches = proxied.watches()
        assert not {each: f"{first_watches[each]} before, {watches[each]} now" for each in watches - first_watches}
        assert not [line for line in proxied.exported(spared) if run.namespace in line]

    assert_eventually(nothing_of_the_run_is_held)
    same_pid, size = proxied.memory(spared)
    assert same_pid == pid
    sizes[pid].append(size)
    assert not [*invariants.growth(sizes[pid])], spared
    if RUNS:
        with capsys.disabled():
            print(f"checked {dict(run.checked)}; {proxied.watches().total()} watches; {spared} {size:.1f} MB", end=" ")
