import asyncio

from covey_node import clock


async def test_a_far_timer_rings_unless_it_was_cancelled_early_or_late(monkeypatch):
    monkeypatch.setattr(clock, "_FAR_S", 0)
    monkeypatch.setattr(clock, "_YOUNG_S", 0)
    real, rung, last = clock.Clock(), [], asyncio.Event()
    early, late, _ = (real.call_later(0.05, lambda name=name: rung.append(name)) for name in ("early", "late", "kept"))
    real.call_later(0.06, last.set)
    early.cancel()
    asyncio.get_running_loop().call_later(1e-6, late.cancel)
    await last.wait()
    assert rung == ["kept"]
