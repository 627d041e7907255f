"""Shrinks a history without asking a model, which could not read it either."""

from collections.abc import Iterator, Sequence

from pydantic_ai import messages as ai

_LINE_CHARS = 240
_SHORTEST_ANSWER_CHARS = 400
_PREAMBLE = (
    "From Covey. This is observed state, not the user's words. The history was compacted to fit the context. "
    "These are the starts of its last entries, all of which have already happened:"
)
_END = "End of the history."


def size_chars(messages: Sequence[ai.ModelMessage]) -> int:
    return sum(len(text) for message in messages for _, text in _entries(message))


def compacted(messages: Sequence[ai.ModelMessage], room_chars: int, task: str) -> list[ai.ModelMessage]:
    """A digest, then `task` whole, then the newest steps of this turn. The digest and the steps share the room.

    A step is a response with the answers to its calls, and is kept or dropped as one.
    """
    prompt_at = max(at for at, message in enumerate(messages) if is_prompt(message))
    kept: list[ai.ModelMessage] = []
    left_chars, end = room_chars * 2 // 3, len(messages)
    for start in range(end - 1, prompt_at, -1):
        if isinstance(messages[start], ai.ModelResponse):
            step = list(messages[start:end])
            if not kept:
                share_chars = (left_chars - size_chars(step[:1])) // max(len(step) - 1, 1)
                step[1:] = [_shortened(answer, max(share_chars, _SHORTEST_ANSWER_CHARS)) for answer in step[1:]]
            # The model has not yet seen the newest answers, so they stay unless the calls alone are too long.
            if size_chars(step if kept else step[:1]) > max(left_chars, 0 if kept else _SHORTEST_ANSWER_CHARS):
                break
            kept[:0], left_chars, end = step, left_chars - size_chars(step), start
    dropped = [*messages[:prompt_at], *messages[prompt_at + 1 : end]]
    digest = _digest(dropped, max(room_chars - size_chars(kept), room_chars // 3))
    return [ai.ModelRequest([ai.UserPromptPart(f"{digest}\n\n{task}" if digest else task)]), *kept]


def is_prompt(message: ai.ModelMessage) -> bool:
    return any(isinstance(part, ai.UserPromptPart) for part in message.parts)


def _shortened(answer: ai.ModelMessage, most_chars: int) -> ai.ModelMessage:
    (part,) = answer.parts
    if not isinstance(part, ai.ToolReturnPart) or len(text := str(part.content)) <= most_chars:
        return answer
    half = most_chars // 2
    gap = f"\n[{len(text) - 2 * half:,} characters left out to fit the context]\n"
    return ai.ModelRequest([ai.ToolReturnPart(part.tool_name, text[:half] + gap + text[-half:], part.tool_call_id)])


def _digest(dropped: Sequence[ai.ModelMessage], room_chars: int) -> str:
    lines: list[str] = []
    for label, text in reversed([entry for message in dropped for entry in _entries(message)]):
        if text.startswith(_PREAMBLE):
            # An earlier digest. What matters of it is the task that it ends with.
            text = text.partition(f"\n{_END}\n")[2]
        line = f"- {label}: {' '.join(text[:_LINE_CHARS].split())}"
        room_chars -= len(line) + 1
        # The last call and its answer are always told, so that the call is not made twice.
        if room_chars < 0 and len(lines) >= 2:
            break
        lines.append(line)
    return "\n".join([_PREAMBLE, *reversed(lines), _END]) if lines else ""


def _entries(message: ai.ModelMessage) -> Iterator[tuple[str, str]]:
    for part in message.parts:
        match part:
            case ai.UserPromptPart():
                yield "you were told", str(part.content)
            case ai.TextPart():
                yield "you said", part.content
            case ai.ThinkingPart():
                yield "you thought", part.content
            case ai.ToolCallPart():
                yield f"you called {part.tool_name}", str(part.args)
            case ai.ToolReturnPart():
                yield f"{part.tool_name} answered", str(part.content)
