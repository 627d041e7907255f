"""What apprise's own code for each service would send. Nothing leaves the process."""

import re

import apprise
import pytest

from covey.v1.watcher_pb2 import Notification
from covey_node.watchers.digests import digest

SEE_ALL = "covey watcher notifications"
DISCORD = f"discord://{'1' * 24}/{'t' * 64}"
# With the longest text that each service documents.
SERVICES = [
    (DISCORD, 2000),
    (f"{DISCORD}?format=markdown", 4096),
    (f"pover://{'u' * 30}@{'t' * 30}", 1024),
    ("tgram://123456789:abcdefg_hijklmnop/100", 4096),
    ("slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ/#ops", 40_000),
    ("mmost://127.0.0.1/3ccdd113474722377935511fc85d3dd4", 4000),
    ("gchat://workspace/key/token", 4096),
    ("ntfy://127.0.0.1/topic?mode=private", 4096),
    (f"twilio://AC{'a' * 32}:{'b' * 32}@15550000001/15550000002", 160),
    ("kodi://127.0.0.1", 32_768),
]


def notes(count, text, task_id="t"):
    return [
        Notification(title=f"Task {task_id}{n} failed", text=text, action=f"covey watcher done w-{n}")
        for n in range(count)
    ]


def sent(url, notifications):
    sender, calls = apprise.Apprise(url), []
    sender[0].send = lambda body, title="", **_: calls.append((title, body)) or True
    sender[0].throttle = lambda **_: None
    title, body = digest(sender[0], "a", notifications[:20], len(notifications))
    assert sender.notify(body, title, body_format=apprise.NotifyFormat.TEXT)
    return calls


@pytest.mark.parametrize(("url", "limit"), SERVICES, ids=[url.partition(":")[0] for url, _ in SERVICES])
def test_a_digest_fits_its_service_and_counts_what_it_leaves_out(url, limit):
    for count in (1, 2, 7, 40):
        for text in ("it broke", "word " * 80, "<&*_." * 80, "失敗😀" * 130, "long " * 2000):
            ((title, body),) = sent(url, notes(count, text))
            assert len(f"{title}\r\n{body}".encode()) <= limit
            body = body.replace("&nbsp;", " ")
            more = re.search(rf"(?:And (\d+) more|(\d+) things? needs? you): {SEE_ALL}", body)
            assert len(re.findall(r"Task t\d+ failed\s*(?:<br/?>|\n)(?!\s*Task)", body)) + int(
                more[1] or more[2] if more else 0
            ) in (count, count + (count == 1))
            assert SEE_ALL in body or body.count("covey watcher done") == count


def test_a_url_that_asks_for_splitting_gets_everything():
    calls = sent(f"pover://{'u' * 30}@{'t' * 30}?overflow=split", notes(10, "word " * 80))
    assert "".join(body for _, body in calls).count("w-") == 10 and max(len(body) for _, body in calls) <= 1024


@pytest.mark.parametrize("url", [url for url, _ in SERVICES], ids=lambda url: url.partition(":")[0])
def test_no_mention_fires(url):
    text = "@everyone x@here _@channel <@123> <@&4> <!here> <users/all> @ada"
    ((title, body),) = sent(url, notes(1, text, task_id="@everyone"))
    assert not re.search(r"@[\w&]|<\\?[!@]|<users", title + body)


def test_markup_stays_inside_a_block_where_plain_text_is_rendered_and_a_webhook_gets_it_as_it_is():
    hostile = notes(1, "````\n[bank](https://example.com) **now** ~~~", task_id="**x**")
    ((title, body),) = sent(DISCORD, hostile)
    assert title == "Covey on a: 1 thing needs you"
    assert body.startswith("```\n") and body.endswith("\ncovey watcher done w-0\n```") and body.count("```") == 2
    assert hostile[0].text in body.replace("\u200b", "")
    ((title, body),) = sent("json://127.0.0.1", notes(1, "@ada ```", task_id="**x**"))
    assert (title, body.splitlines()[1]) == ("Covey on a: Task **x**0 failed", "@ada ```")
