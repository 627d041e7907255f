"""Ways to use the dashboard: in Chromium, and as a browser without scripts meets it, with a cookie and forms."""

import html
import re

import aiohttp
from google.protobuf.empty_pb2 import Empty

from covey.v1.dashboard_pb2 import SignInLink
from tests.http.web import Answer


async def link_for(client):
    return (await client.call("MakeSignInLink", Empty(), SignInLink)).url


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def click(place, name):
    return place.get_by_role("button", name=name, exact=True).click()


async def ask(place, name, confirm=None):
    await click(place, name)
    await click(place.get_by_role("dialog"), confirm or name)


def go(page, path):
    return page.goto(page.url.partition("/ui/")[0] + f"/ui/{path}")


class Tab:
    def __init__(self, node):
        self.origin = f"http://{node.listen['http']}"
        self.session = aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True))

    async def request(self, method, path, **options):
        address = path if path.startswith("http") else f"{self.origin}/ui/{path}"
        async with self.session.request(method, address, allow_redirects=False, **options) as response:
            return Answer(response.status, response.headers, await response.text())

    async def get(self, path, **query):
        return await self.request("GET", path, params=query or None)

    async def page(self, path, **query):
        answer = await self.get(path, **query)
        assert answer.status == 200, text_of(answer.text)
        return answer.text

    async def sign_in(self, token, **fields):
        return await self.request("POST", "sign-in", data={"token": token, **fields})

    async def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', await self.page("send"))[1]

    async def post(self, path, headers=None, **fields):
        headers = {"Accept": "application/json", "Origin": self.origin} | (headers or {})
        return await self.request("POST", path, data={"csrf": await self.csrf()} | fields, headers=headers)

    async def submit(self, path, action, **typed):
        """Sends a page's first form for the action, with the hidden fields that the page gave it."""
        form = re.search(f'action="/ui/{action}".*?</form>', await self.page(path), re.DOTALL)[0]
        hidden = {name: html.unescape(value) for name, value in re.findall('"hidden" name="(.+?)" value="(.*?)"', form)}
        assert all(f'name="{name}"' in form for name in typed)
        return await self.post(action, **hidden, **typed)


ORDER = """\
---
schema_version: "1.0"
---

# Count the sites

## Goal
Count the lines of the site list.

## General Setting
- cycle: 2
- retry: 0

## Expected Outputs
- count.txt

## Execution Procedure

## Step 1
- name: Count
- prompt: Count the sites.
- on failure: stop
- execute: mkdir -p outputs && find . -name sites.txt -exec cat {} + | wc -l > outputs/count.txt
- check: test -s outputs/count.txt

## Final Verification
- execute: test -s outputs/count.txt
- success condition: The count is written.
"""
