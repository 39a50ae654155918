import sys
from itertools import cycle

import pytest

from kvserver import busy_poll

AT_ONCE, IN_TIME, TOO_LATE = 0, 1, 2


def share_of_waits_that_spin(monkeypatch, outcomes, crowded=False):
    """`outcomes` says, for one spin after another, when the answer comes. A spin is two polls."""
    monkeypatch.setattr(busy_poll, "SPIN_SECONDS", -1)
    monkeypatch.setattr(busy_poll, "cores_are_taken", lambda: crowded)
    outcomes, spins, polls = cycle(outcomes), [], []

    def poll(timeout):
        if not polls:
            spins.append(next(outcomes))
        polls.append(timeout)
        return len(polls) > spins[-1]

    spinner, answered = busy_poll.BusyPoll(poll), 0
    for _ in range(10_000):
        polls.clear()
        answered += bool(spinner.spin())
    assert answered == len(spins) - spins.count(TOO_LATE)
    return len(spins) / 10_000


@pytest.mark.parametrize("outcomes", [[AT_ONCE], [IN_TIME], [IN_TIME] * 3 + [TOO_LATE]])
def test_it_keeps_spinning_while_that_pays(monkeypatch, outcomes):
    assert share_of_waits_that_spin(monkeypatch, outcomes) == 1


@pytest.mark.parametrize("outcomes", [[TOO_LATE], [IN_TIME, TOO_LATE], [AT_ONCE] * 3 + [TOO_LATE]])
def test_it_only_probes_now_and_then_when_it_does_not(monkeypatch, outcomes):
    assert 0.005 < share_of_waits_that_spin(monkeypatch, outcomes) < 0.04


def test_it_never_spins_while_others_wait_for_a_core(monkeypatch):
    assert share_of_waits_that_spin(monkeypatch, [IN_TIME], crowded=True) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("cores", "taken"), [(0, True), (1_000_000, False)])
def test_runnable_processes_are_counted_against_the_cores(monkeypatch, cores, taken):
    monkeypatch.setattr(busy_poll, "_CORES", cores)
    assert busy_poll.cores_are_taken() is taken
