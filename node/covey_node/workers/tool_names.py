"""The names that a worker's `tools` list may have. Settings are read without loading the tools themselves."""

from covey_node.settings.keys import nearest

TOOL_NAMES = (
    *("read_file", "write_file", "edit_file", "search_files", "run_command"),
    *("list_peers", "list_workers", "delegate", "task_status", "read_report"),
    *("follow_up", "retry_task", "stop_task", "wait_for_tasks", "waiting", "watcher_done"),
    *("list_items", "add_item", "claim_item", "update_item"),
    *("remember", "recall", "revise_notes"),
    "run_step_command",
)


def require_tool(name: str) -> None:
    if name not in TOOL_NAMES:
        likely = nearest(name, TOOL_NAMES, cutoff=0.7)
        hint = f"did you mean {likely}?" if likely else f"there are: {', '.join(TOOL_NAMES)}"
        raise ValueError(f"{name[:80]!r} is not a tool; {hint}")
