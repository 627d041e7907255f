"""A model server on loopback that answers as a test tells it to, in the APIs of OpenAI, Anthropic and Google.

with ScriptedModel() as model:
    model.script(call("read_file", path="a.txt"), "RESULT: completed", when="a word of the prompt")
    ...  # point the agent at model.url
    assert model.asked("a word of the prompt")[-1].tool_results == ["..."]
"""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from covey_node.agents.results import ASK_FOR_RESULT
from tests.model_wires import Gemini, as_text, chat_of, tool_names, wire_for


@dataclass
class Reply:
    text: str = ""
    # Pairs of a tool's name and its arguments, which may be a string of broken JSON.
    calls: list = field(default_factory=list)
    input_tokens: int = 100
    output_tokens: int = 10
    # Those of the input that came from the provider's cache.
    cached_tokens: int = 0
    # The answer was stopped by the model's output limit.
    truncated: bool = False
    # Any other reason to stop, in the wire's own word.
    stop: str = ""
    # A stream stops after its text until this is set.
    hold: threading.Event | None = None
    # A stream ends after its text: "drop" breaks the connection, "end" closes it in good order, "error" says why.
    breaks: str = ""


@dataclass
class Error:
    status: int
    message: str = "scripted fault"
    code: str | None = None
    type: str = "api_error"
    headers: dict = field(default_factory=dict)
    # Further fields of the error in the body.
    more: dict = field(default_factory=dict)


def call(tool, /, **arguments):
    return Reply(calls=[(tool, arguments)])


def _text(content):
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if "text" in block)
    return content or ""


@dataclass
class Request:
    path: str
    # With names in lower case.
    headers: dict
    body: dict

    @property
    def model(self):
        return self.body.get("model") or self.path.rpartition("/")[2].partition(":")[0]

    @property
    def messages(self):
        return chat_of(self.body)

    @property
    def text(self):
        """All that the model was told or has said, as JSON."""
        return json.dumps([self.body.get("system"), self.messages], ensure_ascii=False)

    @property
    def instructions(self):
        return _text(self.body.get("system")) + "\n".join(self._said_by("system") + self._said_by("developer"))

    @property
    def prompts(self):
        return self._said_by("user")

    @property
    def tools(self):
        return tool_names(self.body)

    @property
    def tool_results(self):
        return self._said_by("tool") + [_text(block.get("content")) for block in self._blocks("tool_result")]

    @property
    def unanswered(self):
        """Ids that are only a call's or only a result's. Real providers refuse such a history, and so does this."""
        called = [call["id"] for message in self.messages for call in message.get("tool_calls") or []]
        called += [block["id"] for block in self._blocks("tool_use")]
        answered = [message["tool_call_id"] for message in self.messages if message["role"] == "tool"]
        answered += [block["tool_use_id"] for block in self._blocks("tool_result")]
        return set(called) ^ set(answered)

    def _said_by(self, role):
        texts = [_text(message.get("content")) for message in self.messages if message["role"] == role]
        return texts if role == "tool" else list(filter(None, texts))

    def _blocks(self, kind):
        contents = [message["content"] for message in self.messages if isinstance(message.get("content"), list)]
        return [block for content in contents for block in content if block.get("type") == kind]


class ScriptedModel:
    """An answer is a string, a Reply, an Error, or a function from the Request to one of these."""

    def __init__(self, default=None):
        self.requests = []
        # Answers whatever no script does.
        self.default = default or Error(400, "no scripted answer is left")
        # Answers Covey's question after an answer with no result, which is kept apart. None leaves it to the scripts.
        self.when_reminded, self.reminders = Reply("RESULT: completed"), []
        self._scripts = []
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.model = self
        self.root_url = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root_url}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def script(self, *answers, when=""):
        """Answers, in order, requests that hold the text `when` or satisfy the function. The newest script wins."""
        with self._lock:
            self._scripts.insert(0, (when, list(answers)))

    def asked(self, when=""):
        return [request for request in self.requests if _matches(when, request)]

    def _answer(self, request):
        with self._lock:
            if self.when_reminded and _text(request.messages[-1].get("content")).endswith(ASK_FOR_RESULT):
                self.reminders.append(request)
                return self.when_reminded
            self.requests.append(request)
            if request.unanswered:
                return Error(400, f"tool calls and results do not pair: {request.unanswered}")
            left = next((answers for when, answers in self._scripts if answers and _matches(when, request)), None)
            answer = left.pop(0) if left else self.default
        answer = answer(request) if callable(answer) else answer
        return Reply(answer) if isinstance(answer, str) else answer


def _matches(when, request):
    return when(request) if callable(when) else json.dumps(when, ensure_ascii=False)[1:-1] in request.text


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        # Codex tries a WebSocket first, and gives that up at once for this status.
        self._send_json(426, {}, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request(self.path.split("?")[0], {name.lower(): text for name, text in self.headers.items()}, body)
        wire = wire_for(request.path)
        answer = self.server.model._answer(request) if wire else Error(404, f"no such path: {request.path}")
        if isinstance(answer, Error):
            self._send_json(answer.status, _error_body(answer, wire), answer.headers)
        elif body.get("stream") or request.path.endswith(":streamGenerateContent"):
            self._stream(wire(request.model, answer), answer)
        else:
            self._send_json(200, wire(request.model, answer).whole(), {})

    def _send_json(self, status, body, headers):
        data = json.dumps(body).encode()
        self._begin(status, {"content-type": "application/json", "content-length": len(data), **headers})
        self.wfile.write(data)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _stream(self, wire, reply):
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        self._send_events(wire.opening())
        if reply.hold:
            reply.hold.wait(120)
        if reply.breaks == "drop":
            self.close_connection = True
            return
        if reply.breaks == "error":
            self._send_events([_error_body(Error(529, "Overloaded", type="overloaded_error"))])
        elif not reply.breaks:
            self._send_events(wire.closing())
        self.wfile.write(b"0\r\n\r\n")

    def _send_events(self, events):
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            data = f"{name}data: {as_text(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


def _error_body(error, wire=None):
    if wire is Gemini:
        fields = {"code": error.status, "message": error.message, "status": error.code or "UNKNOWN"}
        return {"error": fields | error.more}
    return {"type": "error", "error": {"message": error.message, "type": error.type, "code": error.code} | error.more}
