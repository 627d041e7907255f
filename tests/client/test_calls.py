from google.protobuf.wrappers_pb2 import BytesValue

from covey import calls
from covey.v1.batch_pb2 import Call, CallBatch


async def test_an_answer_too_large_for_the_stream_is_refused_and_the_others_go_out(monkeypatch):
    monkeypatch.setattr(calls, "_MAX_ANSWER_BYTES", 5)

    async def echo(call):
        return BytesValue(value=call.request)

    answers = []
    open_calls = calls.OpenCalls(
        echo, lambda _, response, refusal: answers.append((refusal and refusal.code, response))
    )
    open_calls.receive(CallBatch(calls=[Call(id=1, request=b"four"), Call(id=2, request=b"two")]))
    await open_calls.finish()
    assert answers == [("limit_exceeded", b""), (None, BytesValue(value=b"two").SerializeToString())]
