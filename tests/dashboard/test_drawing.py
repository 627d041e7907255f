import asyncio

from covey.v1.node_pb2 import Peer, Status
from covey.v1.task_pb2 import Task
from covey_node.api.dashboard.drawing import MAX_GRAPH_TASKS, MAX_MAP_PEERS, mesh_map, task_graph


async def test_a_task_stands_right_of_all_that_it_comes_after():
    tasks = [Task(task_id="c", after=["a"], after_any=["b"]), Task(task_id="b", after=["a"]), Task(task_id="a")]
    graph = await task_graph(tasks, tasks[0])
    assert [box.of.task_id for box in sorted(graph.boxes, key=lambda box: box.x)] == ["a", "b", "c"]
    assert sorted(line.kind for line in graph.lines) == ["after", "after", "after-any"]


async def test_a_big_tree_is_drawn_around_the_task_in_view():
    chain = [Task(task_id=str(number), after=[str(number - 1)]) for number in range(2000)]
    graph = await task_graph(chain, chain[1000])
    assert {int(box.of.task_id) for box in graph.boxes} == set(range(970, 1030))
    assert graph.left_out == 2000 - MAX_GRAPH_TASKS


async def test_two_wide_stages_are_drawn_from_either_side_while_others_are_served():
    first = [Task(task_id=f"a{number}") for number in range(200)]
    second = [Task(task_id=f"b{number}", after=[task.task_id for task in first]) for number in range(200)]
    for focus in (first[-1], second[-1]):
        served = asyncio.create_task(asyncio.sleep(0))
        graph = await task_graph(first + second, focus)
        assert served.done()
        assert (len(graph.boxes), len(graph.lines)) == (MAX_GRAPH_TASKS, MAX_GRAPH_TASKS - 1)


async def test_tasks_that_seem_to_wait_for_each_other_are_still_drawn():
    tasks = [Task(task_id="a", parent_id="b"), Task(task_id="b", parent_id="a")]
    assert len((await task_graph(tasks, tasks[0])).boxes) == 2


def test_the_map_tells_a_relayed_link_from_a_direct_one():
    peers = [Peer(name="hub", connected=True), Peer(name="laptop", connected=True, relay="hub")]
    assert [line.kind for line in mesh_map(Status(node="a", peers=peers), []).lines] == ["linked", "linked relayed"]


def test_a_big_mesh_still_shows_the_peer_that_is_down():
    drawn = mesh_map(Status(node="a", peers=[Peer(name=f"n{n}", connected=n != 99) for n in range(100)]), [])
    assert "n99" in [box.of.name for box in drawn.boxes] and drawn.left_out == 100 - MAX_MAP_PEERS
