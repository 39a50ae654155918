import sys
from itertools import cycle

import pytest

from kvserver import busy_poll


def share_of_waits_that_spin(monkeypatch, outcomes, crowded=False):
    """`outcomes` says, for one spin after another, whether the answer comes in time."""
    monkeypatch.setattr(busy_poll, "SPIN_SECONDS", -1)
    monkeypatch.setattr(busy_poll, "cores_are_taken", lambda: crowded)
    outcomes, spins = cycle(outcomes), []

    def poll(timeout):
        spins.append(next(outcomes))
        return spins[-1]

    spinner = busy_poll.BusyPoll(poll)
    assert sum(bool(spinner.spin()) for _ in range(10_000)) == sum(spins)
    return len(spins) / 10_000


@pytest.mark.parametrize("outcomes", [[True], [True, True, True, False]])
def test_it_keeps_spinning_while_that_pays(monkeypatch, outcomes):
    assert share_of_waits_that_spin(monkeypatch, outcomes) == 1


@pytest.mark.parametrize("outcomes", [[False], [True, False]])
def test_it_only_probes_now_and_then_when_it_does_not(monkeypatch, outcomes):
    assert 0.005 < share_of_waits_that_spin(monkeypatch, outcomes) < 0.03


def test_it_never_spins_while_others_wait_for_a_core(monkeypatch):
    assert share_of_waits_that_spin(monkeypatch, [True], crowded=True) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("cores", "taken"), [(0, True), (1_000_000, False)])
def test_runnable_processes_are_counted_against_the_cores(monkeypatch, cores, taken):
    monkeypatch.setattr(busy_poll, "_CORES", cores)
    assert busy_poll.cores_are_taken() is taken
