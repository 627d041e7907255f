import aiohttp

from tests.cluster import free_address


async def test_the_listener_answers_in_json(cluster):
    node = cluster.node(listen={"http": free_address()})
    async with aiohttp.ClientSession() as session, session.get(f"http://{node.listen['http']}/nowhere") as response:
        assert (response.status, (await response.json())["error"]) == (404, "not_found")
