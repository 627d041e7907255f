"""One chaos run, from the hub of its network: start five nodes, send and break, heal, then audit."""

import asyncio
import contextlib
import statistics
import time
from collections import Counter

from tests.chaos import audit, faults
from tests.chaos.network import HOSTS
from tests.chaos.traffic import Traffic
from tests.chaos.work import ROLE
from tests.cluster import Node, python_worker, until, until_linked

CONCURRENCY, ROLE_CONCURRENCY = 64, 8
FAULTS_AT_ONCE = 4
SETTLING_S = 240
# These accept no connection, so all between them goes through one of the others.
RELAYED = "de"


class Storm:
    def __init__(self, network, folder, options):
        self.network, self.folder, self.options = network, folder, options
        self.nodes = {name: self._node(name) for name in HOSTS}
        self.struck, self.open_at_strikes, self.dropped = [], [], 0
        self.began = time.monotonic()

    def _node(self, name):
        address, runs = self.network.address(name), self.folder / f"{name}.runs"
        runs.touch()
        node = Node(
            self.folder / name,
            name,
            env={"CHAOS_RUNS": str(runs), "CHAOS_NODE": name},
            listen={"api": f"{address}:7400", "mesh": "off" if name in RELAYED else f"{address}:7401"},
            workers={
                "work": python_worker("chaos.work:work", concurrency=CONCURRENCY),
                "hand": python_worker("chaos.work:work", concurrency=ROLE_CONCURRENCY, role=ROLE),
            },
        )
        node.wrapper = self.network.inside(name)
        return node

    async def run(self):
        """Returns what went wrong."""
        async with contextlib.AsyncExitStack() as stack:
            for node in self.nodes.values():
                stack.callback(node.kill)
            traffic = Traffic(self.options.seed, await self._form_mesh(stack))
            async with asyncio.TaskGroup() as group:
                senders = [group.create_task(sender) for sender in traffic.senders()]
                await self._break_things(traffic)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(SETTLING_S):
                        await traffic.until(lambda: traffic.ended == traffic.allowed)
                        # Children outlive a parent that was interrupted, and no client waits for them.
                        while any(audit.has_open_tasks(node.home / "covey.db") for node in self.nodes.values()):
                            await asyncio.sleep(0.5)
                for sender in senders:
                    sender.cancel()
        # The nodes were killed, so only what they had on disk counts.
        return self._audit(traffic)

    async def _form_mesh(self, stack):
        await asyncio.gather(*(asyncio.to_thread(node.start) for node in self.nodes.values()))
        owners = {name: await stack.enter_async_context(node.client()) for name, node in self.nodes.items()}
        founder, clients = owners[HOSTS[0]], {}
        for name in HOSTS[1:]:
            await owners[name].join((await founder.invite()).invite)
        for name, node in self.nodes.items():
            user = await founder.add_user(f"user-{name}", node=name)
            clients[name] = await stack.enter_async_context(node.client(user))
        for name, owner in owners.items():

            async def knows_everyone(owner=owner):
                return {f"user-{host}" for host in HOSTS} <= {user.name for user in await owner.users()}

            await until(owner, knows_everyone)
            for peer in HOSTS.replace(name, ""):
                await until_linked(owner, peer)
        return clients

    async def _break_things(self, traffic):
        """Each fault waits for its share of the tasks to be under way, so that it hits work on any machine."""
        options, under_way = self.options, {}
        share = options.tasks / options.faults
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(options.minutes * 60):
                for fault in faults.draw(options.seed, options.faults):
                    while len(under_way) >= FAULTS_AT_ONCE or any(_clash(fault, other) for other in under_way.values()):
                        for healed in (await asyncio.wait(under_way, return_when=asyncio.FIRST_COMPLETED))[0]:
                            self.dropped += healed.result()
                            del under_way[healed]
                    traffic.allow(round(fault.number * share))
                    enough = len(traffic.sent) + share // 4
                    await traffic.until(lambda enough=enough: len(traffic.sent) >= enough)
                    await traffic.until(lambda: traffic.numbers.qsize() <= share / 2)
                    under_way[asyncio.create_task(faults.inflict(fault, self.network, self.nodes))] = fault
                    self._note(fault, traffic)
        self.dropped += sum(await asyncio.gather(*under_way))

    def _note(self, fault, traffic):
        self.struck.append(fault)
        self.open_at_strikes.append(len(traffic.sent) - traffic.ended)
        print(
            f"{time.monotonic() - self.began:5.0f} s {len(traffic.sent):7,} tasks  fault {fault.number}: "
            f"{fault.kind} of {' and '.join(fault.victims)} for {fault.lasts_s:.1f} s",
            flush=True,
        )

    def _audit(self, traffic):
        killed = [name for fault in self.struck if fault.kind == faults.KILL for name in fault.victims]
        stored = {name: audit.read_store(node.home / "covey.db") for name, node in self.nodes.items()}
        late = sum(not sent.executor for sent in traffic.sent)
        children = audit.children_of(traffic.sent, stored)
        evidence = audit.Evidence(
            [*traffic.sent, *children],
            stored,
            {name: audit.read_runs(self.folder / f"{name}.runs") for name in self.nodes},
            Counter(killed * (CONCURRENCY + ROLE_CONCURRENCY)),
        )
        wrong = audit.violations(evidence)
        wrong += [f"{name} logged an error" for name, node in self.nodes.items() if " ERROR " in node.log()]
        if (len(traffic.sent), len(self.struck)) != (self.options.tasks, self.options.faults):
            wrong.append("time ran out before all tasks and faults")
        print(f"\nSeed {self.options.seed}, {time.monotonic() - self.began:.0f} s")
        print(f"{len(traffic.sent):,} tasks: {_tally(sent.heard for sent in traffic.sent)}")
        print(f"{late:,} of them for a role, and {len(children):,} children: {_tally(sent.heard for sent in children)}")
        print(f"{len(self.struck)} faults: {_tally(fault.kind for fault in self.struck)}")
        print(f"{statistics.median(self.open_at_strikes or [0]):.0f} tasks were open at the median fault")
        print(f"{self.dropped:,} packets dropped, {sum(runs.total() for runs in evidence.runs.values()):,} runs")
        links = sum(node.log().count(f"Linked to {RELAYED[1]} through") for node in self.nodes.values())
        print(f"{links} links through a relay")
        return wrong


def _clash(one, other):
    on_processes = {one.kind, other.kind} <= {faults.KILL, faults.STOP}
    return on_processes and set(one.victims) & set(other.victims)


def _tally(words):
    return ", ".join(f"{count:,} {word or 'open'}" for word, count in Counter(words).most_common())
