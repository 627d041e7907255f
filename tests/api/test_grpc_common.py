import grpc
import pytest

from covey.errors import InvalidArgument
from covey.mesh.joining import refusal_of
from covey_node.api.grpc_common import refuse


async def test_a_refusal_that_quotes_wide_characters_fits_the_default_limit_for_trailers():
    async def handle(_, context):
        await refuse(context, InvalidArgument("🪶" * 3000))

    handler = grpc.method_handlers_generic_handler("s", {"m": grpc.unary_unary_rpc_method_handler(handle)})
    server = grpc.aio.server(handlers=[handler])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    # Past the default limit a call is dropped only now and then, so here it is made a hard one.
    options = [
        ("grpc.absolute_max_metadata_size", 8192),
        ("grpc.max_metadata_size", 8192),
        ("grpc.enable_http_proxy", 0),
    ]
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", options) as channel:
        with pytest.raises(grpc.aio.AioRpcError) as refused:
            await channel.unary_unary("/s/m")(b"")
    await server.stop(0)
    assert isinstance(refusal_of(refused.value), InvalidArgument)
