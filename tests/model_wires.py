"""How each provider's API spells a request and an answer, for `scripted_model.py`.

`chat_of` gives a request's history in the form of OpenAI's chat completions, or of Anthropic's messages.
"""

import itertools
import json

_ids = itertools.count(1)


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


def _halves(text):
    return filter(None, (text[: len(text) // 2], text[len(text) // 2 :]))


class Chat:
    def __init__(self, model, reply):
        self.text = reply.text
        self.head = {"id": f"chat-{next(_ids)}", "created": 1, "model": model}
        self.calls = [
            {"id": f"call_{next(_ids)}", "type": "function", "function": {"name": name, "arguments": as_text(given)}}
            for name, given in reply.calls
        ]
        self.finish = reply.stop or ("length" if reply.truncated else "tool_calls" if self.calls else "stop")
        self.usage = {
            "prompt_tokens": reply.input_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
        }

    def whole(self):
        message = {"role": "assistant", "content": self.text or None, "tool_calls": self.calls or None}
        choice = {"index": 0, "message": message, "finish_reason": self.finish}
        return self.head | {"object": "chat.completion", "choices": [choice], "usage": self.usage}

    def opening(self):
        yield self._chunk({"role": "assistant"})
        yield from (self._chunk({"content": half}) for half in _halves(self.text))

    def closing(self):
        yield from (self._chunk({"tool_calls": [call | {"index": at}]}) for at, call in enumerate(self.calls))
        yield self._chunk({}, self.finish)
        yield self._chunk({}) | {"choices": [], "usage": self.usage}
        yield "[DONE]"

    def _chunk(self, delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return self.head | {"object": "chat.completion.chunk", "choices": [choice]}


class Anthropic:
    def __init__(self, model, reply):
        self.text = reply.text
        self.calls = [
            {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": given}
            for name, given in reply.calls
        ]
        self.stop = reply.stop or ("max_tokens" if reply.truncated else "tool_use" if self.calls else "end_turn")
        self.usage = {
            "input_tokens": reply.input_tokens - reply.cached_tokens,
            "cache_read_input_tokens": reply.cached_tokens,
            "output_tokens": reply.output_tokens,
        }
        self.head = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": model}

    def whole(self):
        content = [{"type": "text", "text": self.text}] * bool(self.text) + self.calls
        return self.head | {"content": content, "stop_reason": self.stop, "usage": self.usage}

    def opening(self):
        usage = self.usage | {"output_tokens": 0}
        yield {"type": "message_start", "message": self.head | {"content": [], "usage": usage}}
        if self.text:
            deltas = [{"type": "text_delta", "text": half} for half in _halves(self.text)]
            yield from self._block(0, {"type": "text", "text": ""}, deltas)

    def closing(self):
        for at, call in enumerate(self.calls, bool(self.text)):
            delta = {"type": "input_json_delta", "partial_json": as_text(call["input"])}
            yield from self._block(at, call | {"input": {}}, [delta])
        yield {"type": "message_delta", "delta": {"stop_reason": self.stop}, "usage": self.usage}
        yield {"type": "message_stop"}

    def _block(self, index, start, deltas):
        yield {"type": "content_block_start", "index": int(index), "content_block": start}
        yield from ({"type": "content_block_delta", "index": int(index), "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": int(index)}


class Responses:
    def __init__(self, model, reply):
        self.reply = reply
        self.head = {"id": f"resp_{next(_ids)}", "object": "response", "created_at": 1, "model": model, "output": []}
        self.head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "status": "in_progress"}
        self.part = {"type": "output_text", "text": reply.text, "annotations": []}
        message = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "status": "completed"}
        self.messages = [message | {"content": [self.part]}] * bool(reply.text)
        self.calls = [self._call(name, given) for name, given in reply.calls]

    def _call(self, name, given):
        """A name may be `namespace.tool`. Codex's `exec` takes plain text."""
        namespace, _, name = name.rpartition(".")
        call = {"id": f"fc_{next(_ids)}", "call_id": f"call_{next(_ids)}", "name": name, "status": "completed"}
        if name == "exec":
            return call | {"type": "custom_tool_call", "input": given["input"]}
        call |= {"type": "function_call", "arguments": as_text(given)}
        return call | ({"namespace": namespace} if namespace else {})

    def whole(self):
        reply = self.reply
        usage = {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.input_tokens + reply.output_tokens,
        }
        why = reply.stop or ("max_output_tokens" if reply.truncated else "")
        ending = {"status": "incomplete", "incomplete_details": {"reason": why}} if why else {"status": "completed"}
        return self.head | ending | {"output": self.messages + self.calls, "usage": usage}

    def opening(self):
        yield self._event("created", response=self.head)
        for message in self.messages:
            place = {"output_index": 0, "item_id": message["id"], "content_index": 0}
            yield self._event("output_item.added", output_index=0, item=message | {"content": []})
            yield self._event("content_part.added", **place, part=self.part | {"text": ""})
            for half in _halves(self.reply.text):
                yield self._event("output_text.delta", **place, delta=half, logprobs=[])

    def closing(self):
        yield from (self._event("output_item.done", output_index=0, item=message) for message in self.messages)
        for at, call in enumerate(self.calls, len(self.messages)):
            if "arguments" in call:
                yield self._event("output_item.added", output_index=at, item=call | {"arguments": ""})
                delta = {"item_id": call["id"], "delta": call["arguments"]}
                yield self._event("function_call_arguments.delta", output_index=at, **delta)
            yield self._event("output_item.done", output_index=at, item=call)
        whole = self.whole()
        yield self._event(whole["status"], response=whole)

    def _event(self, kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": next(_ids), **fields}


class Gemini:
    def __init__(self, model, reply):
        self.model, self.reply = model, reply
        self.calls = [{"functionCall": {"name": name, "args": given}} for name, given in reply.calls]

    def whole(self):
        return self._ending([{"text": self.reply.text}] * bool(self.reply.text) + self.calls)

    def opening(self):
        yield from (self._chunk([{"text": half}]) for half in _halves(self.reply.text))

    def closing(self):
        yield self._ending(self.calls or [{"text": ""}])

    def _ending(self, parts):
        reply = self.reply
        usage = {
            "promptTokenCount": reply.input_tokens,
            "cachedContentTokenCount": reply.cached_tokens,
            "candidatesTokenCount": reply.output_tokens,
            "totalTokenCount": reply.input_tokens + reply.output_tokens,
        }
        finish = reply.stop or ("MAX_TOKENS" if reply.truncated else "STOP")
        return self._chunk(parts, finishReason=finish) | {"usageMetadata": usage}

    def _chunk(self, parts, **more):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **more}
        return {"candidates": [candidate], "modelVersion": self.model}


def wire_for(path):
    if path.endswith((":generateContent", ":streamGenerateContent")):
        return Gemini
    return {"/v1/chat/completions": Chat, "/v1/messages": Anthropic, "/v1/responses": Responses}.get(path)


def chat_of(body):
    if "contents" in body:
        parts = [("system", part) for part in body.get("systemInstruction", {}).get("parts", [])]
        parts += [(content["role"], part) for content in body["contents"] for part in content["parts"]]
        return [_from_gemini(role, part) for role, part in parts]
    if "input" in body:
        system = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
        items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        return system + [_from_responses(item) for item in items]
    return body["messages"]


def _from_responses(item):
    kind = item.get("type", "message")
    if kind.endswith("_call"):
        return {"role": "assistant", "tool_calls": [item | {"id": item["call_id"]}]}
    if kind.endswith("_output"):
        return {"role": "tool", "tool_call_id": item["call_id"], "content": item.get("output")}
    return {"role": "assistant"} | item


def _from_gemini(role, part):
    if call := part.get("functionCall"):
        return {"role": "assistant", "tool_calls": [call | {"id": call["name"]}]}
    if result := part.get("functionResponse"):
        return {"role": "tool", "tool_call_id": result["name"], "content": json.dumps(result["response"])}
    return {"role": "assistant" if role == "model" else role, "content": part.get("text")}


def tool_names(body):
    offered = [item["tools"] for item in chat_of(body) if item.get("type") == "additional_tools"]
    return [name for tools in (body.get("tools") or [], *offered) for name in _names(tools)]


def _names(tools, namespace=""):
    for tool in tools:
        if inner := tool.get("functionDeclarations") or tool.get("tools"):
            yield from _names(inner, f"{tool['name']}." if "name" in tool else "")
        else:
            yield namespace + tool.get("function", tool).get("name", tool.get("type", ""))
