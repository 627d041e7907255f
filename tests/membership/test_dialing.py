import gc
import weakref
from types import SimpleNamespace
from unittest.mock import Mock

import grpc
import pytest

from covey.errors import Unavailable
from covey.transport import open_channel
from covey.v1.mesh_pb2 import Frame, Member
from covey_node.membership.dialing import Dialer
from tests.cluster import free_address


async def test_a_failed_dial_lets_go_of_its_channel_which_would_else_go_on_connecting(monkeypatch):
    address, opened = free_address(), weakref.WeakSet()

    def channel(*_):
        opened.add(channel := open_channel(address, grpc.ssl_channel_credentials(), "b"))
        return channel

    monkeypatch.setattr("covey_node.membership.dialing.open_channel", channel)
    monkeypatch.setattr("covey_node.membership.dialing.mutual_tls", Mock())
    directory = SimpleNamespace(on_changed=[], has_other_authorities=False, members={"b": Member()})
    dialer = Dialer(
        Mock(), directory, Mock(address_of=lambda _: address, greeting=lambda *_, **__: Frame()), None, None
    )
    gc.disable()
    try:
        with pytest.raises(Unavailable):
            await dialer._dial("b")
        assert not opened
    finally:
        gc.enable()
