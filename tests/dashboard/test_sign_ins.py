from types import SimpleNamespace

from covey_node.users.sign_ins import MAX_PER_USER, SignIns


def test_a_sign_in_runs_out():
    clock = SimpleNamespace(now=lambda: 0)
    links = SignIns(clock, 300)
    code = links.open("token")
    clock.now = lambda: 299
    assert links.find(code).token == "token"
    clock.now = lambda: 300
    assert links.close(code) is None


def test_many_sign_ins_push_out_only_their_own_users_oldest():
    sessions = SignIns(SimpleNamespace(now=lambda: 0), 300)
    other = sessions.open("other")
    oldest, *rest = [sessions.open("token") for _ in range(MAX_PER_USER + 1)]
    assert not sessions.find(oldest) and all(map(sessions.find, [other, *rest]))
