from squadsense_models.tactics import simulate_fight


def test_a_fight_repeats_from_its_seed():
    first, again, other = ([(e.ts, getattr(e, "tactic", e)) for e in simulate_fight("m", seed)] for seed in (3, 3, 4))
    assert first == again != other
