from covey.backoff import Backoff


def test_pauses_double_up_to_the_longest_and_begin_again_after_a_reset():
    pauses = Backoff.doubling(0.25, 1.5).pauses()
    assert [pauses.next_s() for _ in range(6)] == [0.25, 0.5, 1, 1.5, 1.5, 1.5]
    pauses.reset()
    assert pauses.next_s() == 0.25


def test_any_number_of_retries_has_a_delay():
    assert Backoff.doubling(0.5, 32).delay_s(10**6) == 32


def test_a_spread_shortens_delays_by_no_more_than_its_share():
    delays_s = {Backoff((8,), spread=0.25).delay_s(0) for _ in range(200)}
    assert len(delays_s) > 1 and all(6 <= delay_s <= 8 for delay_s in delays_s)
