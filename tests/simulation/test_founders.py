"""Seeded runs and stories of the list of members and users: who writes it, and how it spreads."""

import asyncio
import shutil
from collections import Counter

import pytest

from covey.errors import Unavailable, WrongState
from covey.mesh import certificates
from covey.mesh.link import Link
from covey.v1.mesh_pb2 import Frame, RosterNews
from covey.v1.node_pb2 import User
from covey_node.membership import patches
from covey_node.membership.founder import Founder
from covey_node.users import lineage
from tests.membership.forging import forgeries
from tests.simulation.founders import NAMES, Founders
from tests.simulation.sabotage import sabotage
from tests.simulation.world import seeds

SEEDS = seeds("0-7")


@pytest.fixture
def play(tmp_path, monkeypatch, logged_errors):
    template = Founders(tmp_path / "template", "template")
    template.run(template.found(monkeypatch))

    def play(story, seed=0):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        world = Founders(shutil.copytree(template.folder, tmp_path / "run"), seed)

        async def main():
            await world.start(NAMES)
            await asyncio.sleep(10)
            await story(world)
            world.raise_failures()
            assert not logged_errors()
            assert all(len(lists) == 1 for lists in world.accepted.values()), (
                "no member accepts two lists of one version"
            )

        world.run(main())
        return world

    return play


async def change_things(world, odds):
    """Admins try things on whichever node says that it is the founder, whatever else is under way."""
    dice, restored, copied = world.dice("admins"), set(), set()
    world.faulty, world.crash_rate = True, 0.04
    for number in range(40):
        await asyncio.sleep(dice.uniform(0, 1))
        claimants = [name for name, each in sorted(world.directories().items()) if each.founder == name]
        node, other = dice.choice(claimants or NAMES), dice.choice(NAMES)
        match dice.choices(list(odds), list(odds.values()))[0]:
            case "add":
                world.spawn(world.try_to(node, "AddUser", f"u{number}"))
            # The founder's own name would take back a promotion that is under way.
            case "promote" if other != node or "part" in odds:
                world.spawn(world.try_to(node, "PromotePeer", other))
            case "standby":
                world.spawn(world.try_to(node, "SetStandby", other))
            case "take over":
                for name in [name for name, each in sorted(world.directories().items()) if each.standby == name]:
                    if dice.random() < 0.7:
                        world.isolate(world.cores[name].mesh.directory.founder)
                    world.spawn(world.try_to(name, "PromotePeer", name))
            case "part":
                world.isolate(dice.choice([node, other])) if dice.random() < 0.6 else world.part()
            case "restore" if node in copied:
                copied.remove(node)
                restored.add(node)
                world.restore(node, 0.5, database_alone=True)
            case "restore":
                copied.add(node)
                world.copy(node)
    world.faulty = False
    world.part()
    await asyncio.sleep(40)
    return restored


def the_list(world, names=NAMES):
    directories = [world.directories()[name] for name in names]
    assert len({each.signed.roster for each in directories}) == 1, "all members end with one list"
    return directories[0]


async def orderly(world):
    most = []
    world.on_commit = lambda _: most.append(len(world.writers()))
    await change_things(world, {"add": 4, "promote": 3, "standby": 1})
    assert max(most) == 1, "two founders never write at once"
    assert world.writers() == [the_list(world).founder]
    assert set(world.added) <= set(the_list(world).accounts), "a promotion loses no change"


async def rough(world):
    first = world.cores["a"].mesh
    last, key, root = (
        first.directory.signed,
        certificates.load_key(first.identity.ca_key),
        first.identity.ca_certificate,
    )
    restored = await change_things(
        world, {"add": 6, "promote": 1, "standby": 3, "take over": 3, "part": 2, "restore": 2}
    )
    final = the_list(world)
    assert world.writers() == [final.founder]
    for user, node in world.added.items():
        if user not in final.accounts and node not in restored:
            world.done["lost"] += 1
            told = (await world.told(node)).replace(";", ".")
            assert f"added the user {user}." in told, f"a founder tells what was lost, but {node} not of {user}"
    if final.founder != "a":
        await world.ask(final.founder, "RemovePeer", "a")
        await asyncio.sleep(5)
        for forged in forgeries(last, key, root):
            for name in "bcd":
                world.cores[name].mesh.directory.learn(forged, root)
        assert "intruder" not in the_list(world, "bcd").accounts, "a removed founder signs nothing that counts"


@pytest.mark.timeout(60 + 10 * len(SEEDS))
@pytest.mark.parametrize("story", [orderly, rough])
def test_one_list_counts_through_promotions_and_faults(play, story):
    done = sum((play(story, seed).done for seed in SEEDS), Counter())
    print(dict(done))
    assert done["PromotePeer"]
    if len(SEEDS) >= 50:
        assert set(done) == {"AddUser", "PromotePeer", "SetStandby", *["lost"] * (story is rough)}


def test_it_fails_if_a_founder_writes_on_after_naming_its_successor(play, monkeypatch):
    sabotage(monkeypatch, Founder, "_require_writer", ".at_once and not taking_back", ".at_once and False")
    with pytest.raises(AssertionError, match="two founders never write"):
        for seed in range(50):
            play(orderly, seed)


async def restored_founder_writes_alone(world):
    world.copy("a")
    await world.cores["a"].store.write(lambda tx: world.cores["a"].mesh.founder.record(tx, "b", "elsewhere:1", b""))
    await world.ask("a", "AddUser", "ann")
    await world.ask("a", "AddUser", "bob")
    world.isolate("a")
    world.restore("a", 0.1, database_alone=True)
    await asyncio.sleep(1)
    await world.ask("a", "AddUser", "cat")
    world.part()
    await asyncio.sleep(10)
    assert list(the_list(world).accounts) == ["ann", "bob"]
    (need,) = (await world.ask("a", "GetStatus", "")).notifications
    assert need.text.endswith("are lost: added the user cat.")
    await world.ask("a", "AddUser", "cat")
    assert not (await world.ask("a", "GetStatus", "")).notifications


def test_a_restored_founder_repeats_no_version_and_tells_what_it_lost(play, monkeypatch):
    play(restored_founder_writes_alone)
    monkeypatch.setattr(lineage, "_MOMENT_BITS", 0)
    with pytest.raises(AssertionError, match="two lists of one version"):
        play(restored_founder_writes_alone)


def test_nothing_that_a_restored_founder_does_by_itself_or_alone_brings_a_removed_user_back(play):
    async def story(world):
        def add(tx):
            for name, lasts_s in (("ann", 10**6), ("guest", 4), ("visitor", 5)):
                world.cores["a"].mesh.founder.add_user(tx, User(name=name, token_expires_at=tx.now + lasts_s), name)

        await world.cores["a"].store.write(add)
        await asyncio.sleep(1)
        world.copy("a")
        world.isolate("d")
        await world.ask("a", "RemoveUser", "ann")
        world.part("ab", "ac", "ad", "db", "dc")
        world.crash("b", 8)
        world.restore("a", 0.1, database_alone=True)
        await asyncio.sleep(1)
        for name in ("bob", "cat"):
            await world.ask("a", "AddUser", name)
        # It first meets a member that slept through the removal, and goes on to drop the tokens that end.
        world.part("ab", "ac", "db", "dc")
        await asyncio.sleep(10)
        assert not world.directories()["d"].accounts["visitor"].token_sha256
        world.part()
        await asyncio.sleep(10)
        assert list(the_list(world).accounts) == ["guest", "visitor"]
        assert "are lost: added the user bob; added the user cat." in await world.told("a")

    play(story)


def test_a_member_tells_of_a_removal_that_the_standby_never_saw(play):
    async def story(world):
        await world.ask("a", "SetStandby", "b")
        for name in ("ann", "bob"):
            await world.ask("a", "AddUser", name)
        world.part("ba", "bc", "da", "dc")
        await world.ask("a", "RemoveUser", "ann")
        world.part("ab", "ac", "ad", "cb", "cd")
        await world.ask("b", "PromotePeer", "b")
        await world.ask("b", "RemoveUser", "bob")
        world.isolate("a")
        await asyncio.sleep(10)
        (need,) = (await world.ask("c", "GetStatus", "")).notifications
        assert (need.text.partition("lost: ")[2], need.action) == ("removed the user ann.", "Make them again on b.")
        assert not await world.told("d")
        await world.ask("b", "RemoveUser", "ann")
        assert not (await world.ask("c", "GetStatus", "")).notifications

    play(story)


def test_a_replaced_standby_gives_way_even_if_it_never_heard_and_was_promoted(play):
    async def story(world):
        await world.ask("a", "SetStandby", "b")
        world.part("ab", "ad", "cb", "cd")
        assert list((await world.ask("a", "SetStandby", "c")).not_reached) == ["b", "d"]
        await world.ask("b", "PromotePeer", "b")
        for standby in ("d", "", "d", ""):
            await world.ask("b", "SetStandby", standby)
        await world.ask("b", "AddUser", "ann")
        world.part()
        await asyncio.sleep(10)
        assert (the_list(world).founder, the_list(world).standby, world.writers()) == ("a", "c", ["a"])
        assert "are lost: added the user ann." in await world.told("b")
        with pytest.raises(WrongState, match="only the founder can promote b"):
            await world.ask("b", "PromotePeer", "b")

    play(story)


def test_a_standby_first_takes_the_newest_list_and_a_sleeper_follows_several_promotions(play):
    async def story(world):
        await world.ask("a", "SetStandby", "b")
        world.part("ba", "bc", "bd", "da", "dc")
        await world.ask("a", "AddUser", "ann")
        world.part("ab", "ac", "ad", "db", "dc")
        await world.ask("b", "PromotePeer", "b")
        await world.ask("b", "PromotePeer", "c")
        await world.ask("c", "RemovePeer", "b")
        world.part()
        await asyncio.sleep(20)
        assert (the_list(world, "acd").founder, list(the_list(world, "acd").accounts)) == ("c", ["ann"])
        assert "lost" not in await world.told("a")

    play(story)


def test_under_a_founder_that_does_not_listen_no_one_tells_other_machines_of_a_loopback_address(play):
    async def story(world):
        world.cores["a"].mesh.links.advertise("big.example:7401")
        await world.ask("a", "PromotePeer", "b")
        for name in "bc":
            mesh = world.cores[name].mesh
            mesh.reach.mesh.bound = "127.0.0.1:7401"
            mesh.reach.publish()
            assert not mesh.links.address

    play(story)


def test_a_promotion_whose_successor_is_lost_midway_can_be_taken_back(play):
    async def story(world):
        def lose_b(name):
            if not world.writers() and "b" in world.cores:
                world.crash("b", 10**6)

        world.on_commit = lose_b
        with pytest.raises(Unavailable, match="b has not yet said"):
            await world.ask("a", "PromotePeer", "b")
        with pytest.raises(Unavailable, match="b has been promoted"):
            await world.ask("a", "AddUser", "ann")
        with pytest.raises(Unavailable, match="b has been promoted"):
            await world.ask("a", "PromotePeer", "c")
        await world.ask("a", "PromotePeer", "a")
        await world.ask("a", "AddUser", "ann")
        assert (the_list(world, "acd").founder, list(the_list(world, "acd").accounts)) == ("a", ["ann"])

    play(story)


def test_a_member_that_was_given_a_rival_list_misleads_no_other_and_comes_back_by_invite(play, monkeypatch):
    async def story(world):
        old = world.cores["a"].mesh
        root = old.identity.ca_certificate
        *_, rival = forgeries(old.directory.signed, certificates.load_key(old.identity.ca_key), root)
        world.isolate("d")
        await world.ask("a", "PromotePeer", "b")
        await world.ask("b", "RemovePeer", "a")
        world.cores["d"].mesh.directory.learn(rival, root)
        world.part("ad")
        await asyncio.sleep(10)
        assert "intruder" in world.directories()["d"].accounts
        assert not the_list(world, "bc").accounts
        await world.join("d", "b", monkeypatch)
        await world.ask("b", "AddUser", "ann")
        await asyncio.sleep(10)
        assert list(the_list(world, "bcd").accounts) == ["ann"]

    play(story)


@pytest.fixture
def sent(monkeypatch):
    """Each frame that is sent, with its receiver."""
    frames, send = [], Link.send

    def note(link, frame):
        send(link, frame)
        frames.append((link.peer, Frame.FromString(frame.SerializeToString())))

    monkeypatch.setattr(Link, "send", note)
    return frames


def add_quietly(world, name):
    """With no call after it, which would take the list along."""
    founder = world.cores["a"]
    return founder.store.write(lambda tx: founder.mesh.founder.add_user(tx, User(name=name), name))


def test_a_node_that_is_behind_gets_only_what_it_lacks_from_one_peer(play, sent):
    async def story(world):
        for number in range(30):
            await add_quietly(world, f"early{number}")
        await asyncio.sleep(1)
        world.part("ad", "bd", "cd")
        await add_quietly(world, "ann")
        await asyncio.sleep(1)
        sent.clear()
        await add_quietly(world, "bob")
        await asyncio.sleep(1)
        world.part("ad")
        await asyncio.sleep(10)
        given = [(to, frame) for to, frame in sent if frame.news.patches or frame.HasField("roster")]
        assert sorted((to, len(frame.news.patches)) for to, frame in given) == [("b", 1), ("c", 1), ("d", 2)]
        assert all(frame.ByteSize() < the_list(world).signed.ByteSize() / 5 for _, frame in given)

    play(story)


def test_a_peer_that_announces_what_it_never_gives_holds_no_one_up_for_long(play):
    async def story(world):
        world.part("ad")
        liar = world.cores["b"].mesh.links
        liar.spreading._give = lambda *_, **__: None
        await add_quietly(world, "ann")
        for _ in range(30):
            liar.get("d").send(Frame(news=RosterNews(path=[10**6], version=1)))
            await asyncio.sleep(0.1)
        assert "ann" in the_list(world).accounts

    play(story)


def test_a_wrong_patch_is_not_believed_and_the_whole_list_is_fetched(play, monkeypatch):
    between = patches.between
    monkeypatch.setattr(patches, "between", lambda old, new, base: between(old, new.replace(b"ann", b"eve"), base))

    async def story(world):
        await add_quietly(world, "ann")
        await asyncio.sleep(1)
        assert list(the_list(world).accounts) == ["ann"]

    play(story)


def test_a_call_does_not_overtake_the_list_that_it_rests_on(play):
    async def story(world):
        async def knows(peer, request):
            return User(admin=request.name in world.cores["b"].mesh.directory.accounts)

        world.cores["b"].mesh.links.answer("Knows", User, knows)
        await add_quietly(world, "ann")
        assert (await world.cores["a"].mesh.links.call("b", "Knows", User(name="ann"), User)).admin

    play(story)
