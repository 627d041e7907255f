import itertools

from covey_node.landing.search import longest_good


async def searched(verdicts):
    tried = []

    async def passes(length):
        tried.append(length)
        return verdicts[length - 1]

    return await longest_good(len(verdicts), passes), tried


async def test_what_lands_has_passed_and_the_one_that_is_blamed_has_failed_whatever_the_verdicts():
    for verdicts in (each for length in range(1, 9) for each in itertools.product((True, False), repeat=length)):
        good, tried = await searched(verdicts)
        assert not good or (good in tried and verdicts[good - 1])
        assert good == len(verdicts) or (good + 1 in tried and not verdicts[good])


async def test_twenty_take_one_run_and_with_a_bad_one_at_most_six():
    assert await searched([True] * 20) == (20, [20])
    for bad in range(20):
        good, tried = await searched([length < bad for length in range(20)])
        assert good == bad and len(tried) <= 6
