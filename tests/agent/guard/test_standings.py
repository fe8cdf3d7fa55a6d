import numpy as np
import pytest

from stepwire.guard.standings import Score, Standings


def contest(seed, edge, turns=80, travel=lambda entrant: 1.0, level=lambda turn: 100.0):
    """Scores have a deviation of 5, and turns differ in hardness by as much again. Returns who had each."""
    chance, standings, roles = np.random.default_rng(seed), Standings(["tracker"], True), []
    for turn in range(turns):
        if (role := standings.next_role()) is None:
            standings.challenger, role = standings.next_entrant(), "challenger"
        entrant, demand = getattr(standings, role, None) or standings.baseline, chance.exponential()
        reward = level(turn) - 5 * demand + chance.normal(0, 5) + (entrant.kind != "baseline") * edge(turn)
        standings.record(role, Score(reward, travel(entrant), [demand], 250), None)
        roles.append(role)
    return standings, roles


def runs_with_a_promotion(edge):
    return sum(contest(seed, lambda turn: edge)[0].promotions > 0 for seed in range(100))


def test_a_worse_challenger_is_never_promoted_and_an_equal_one_seldom():
    assert runs_with_a_promotion(-10) == 0
    assert runs_with_a_promotion(0) <= 10


def test_a_better_challenger_is_promoted():
    assert runs_with_a_promotion(10) >= 95


@pytest.mark.parametrize("seed", range(5))
def test_bad_challengers_cost_little_of_the_reward(seed):
    _, roles = contest(seed, lambda turn: -60, turns=200)
    assert 0 < roles.count("challenger") * 0.6 / len(roles) < 0.05


@pytest.mark.parametrize("seed", range(5))
def test_a_champion_that_decays_gives_way(seed):
    standings, roles = contest(seed, lambda turn: 20 if turn < 40 else -50)
    assert "champion" in roles[:40]
    assert standings.champion is None
    assert roles[40:].count("champion") <= 4


def test_conditions_that_change_for_all_promote_and_demote_nobody():
    eased = [
        contest(seed, lambda turn: -10, level=lambda turn: 100.0 + 40 * (turn > 5)) for seed in range(30)
    ]
    assert sum(standings.promotions for standings, _ in eased) == 0
    worsened = [
        contest(seed, lambda turn: 12, level=lambda turn: 100.0 - 16 * (turn > 30)) for seed in range(30)
    ]
    assert sum(standings.champion is not None for standings, _ in worsened) >= 27


def test_of_two_equally_good_policies_the_smoother_wins():
    def mean_rung(travel):
        return np.mean([contest(seed, lambda turn: 20, 150, travel)[0].champion.rung for seed in range(10)])

    assert mean_rung(lambda entrant: 2.0**entrant.rung) < 0
    assert mean_rung(lambda entrant: 2.0**-entrant.rung) > 1
