import random

import pytest

from covey_node.workers.queues import WorkerQueue


@pytest.mark.parametrize("seed", range(5))
def test_a_line_gives_its_oldest_task_whose_session_is_idle_whatever_was_undone(seed):
    dice, queue, waiting = random.Random(seed), WorkerQueue(), {}
    for seq in range(1, 2000):
        session, action = ("ada", dice.choice("uvwxyz")), dice.choice(["add", "add", "take", "remove", "undo", "free"])
        if action == "add":
            queue.add(seq, "ada", session)
            waiting[seq] = session
        elif action == "take":
            entry = queue.take(())
            assert (entry and entry.seq) == next((n for n, its in waiting.items() if its not in queue.busy), None)
            if entry:
                queue.occupy(waiting.pop(entry.seq))
        elif action == "free":
            if session in queue.busy:
                queue.vacate(session)
        elif waiting:
            entry = queue.remove(dice.choice(list(waiting)))
            queue.put_back(entry) if action == "undo" else waiting.pop(entry.seq)
        assert len(queue) == len(waiting)


def test_tasks_behind_a_busy_session_are_not_looked_at():
    class Counting(set):
        asked = 0

        def __contains__(self, session):
            self.asked += 1
            return super().__contains__(session)

    queue = WorkerQueue()
    queue.busy = Counting()
    queue.occupy(("ada", "chain"))
    for seq in range(5000):
        queue.add(seq, "ada", ("ada", "chain"))
    queue.add(5000, "ada", ("ada", "other"))
    queue.busy.asked = 0
    assert (queue.take(()).seq, queue.take(())) == (5000, None)
    assert queue.busy.asked < 10


def test_lines_take_turns_and_a_halted_user_is_passed_over():
    queue = WorkerQueue()
    for seq, user in enumerate(["ada", "ada", "bob", "bob", "cy"]):
        queue.add(seq, user, (user, str(seq)))
    assert [queue.take({"cy"}).seq for _ in range(4)] == [0, 2, 1, 3]
    assert (queue.take({"cy"}), queue.take(()).seq) == (None, 4)
