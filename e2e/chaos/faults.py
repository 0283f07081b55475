"""Deals the faults of one storm. Each is a context manager, which is held for some steps."""

from contextlib import contextmanager
from typing import NamedTuple

from e2e.chaos.stage import CONTROLLERS, LINKS, SERVERS

_WRITES = "POST|PUT|PATCH|DELETE"
_ROUTING = ("placements", "placementdecisions", "placementbindings", "policysets", "managedclusters")


class Spell(NamedTuple):
    first: int
    last: int
    fault: object
    arguments: tuple

    def __str__(self):
        return f"{self.fault.__name__}{self.arguments} until step {self.last}"


def deal(rng, steps, *, spared):
    """Every storm has every kind of fault, so that even one short run tries them all."""
    deck = [(killed, (process,)) for process in CONTROLLERS if process != spared]
    deck.append((killed, (f"apiserver/{rng.choice(['hub', *SERVERS])}",)))
    deck.append((stalled, (LINKS[0], rng.choice(_ROUTING))))
    for link in LINKS:
        deck += [
            (refusing, (link, rng.choice([".*", "GET", _WRITES]), rng.choice([429, 500]), rng.choice([0.3, 0.6, 1]))),
            (losing_answers, (link,)),
            rng.choice([(cut, (link,)), (expired, (link,))]),
            (slow, (link, rng.choice([0.1, 0.5, 1.5]))),
        ]
    spells = []
    for fault, arguments in deck:
        first = rng.randrange(steps)
        spells.append(Spell(first, first + rng.randint(0, 2 if fault is killed else 7), fault, arguments))
    return spells


@contextmanager
def killed(stage, process):
    stage.kill(process)
    yield
    stage.revive(process)


def refusing(stage, link, method, status, chance):
    return stage.proxies[link].failing(method, "", status, chance=chance)


def losing_answers(stage, link):
    return stage.proxies[link].failing(_WRITES, "", 500, chance=0.5, late=True)


def stalled(stage, link, plural):
    return stage.proxies[link].stalling(rf"/{plural}\?")


@contextmanager
def cut(stage, link):
    stage.proxies[link].cut_watches()
    yield
    stage.proxies[link].cut_watches()


@contextmanager
def expired(stage, link):
    with stage.proxies[link].failing("GET", "watch=true", 410, chance=0.7):
        stage.proxies[link].cut_watches()
        yield


@contextmanager
def slow(stage, link, seconds):
    stage.proxies[link].delay = seconds
    yield
    stage.proxies[link].delay = 0
