"""Imports a slow library at its first use. That takes seconds, in which the node must go on answering."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable
from types import ModuleType
from typing import Any

# Not `sys.modules`, which also holds a module that another thread is still running.
_loaded: dict[str, ModuleType] = {}


async def load(module: str) -> ModuleType:
    if module not in _loaded:
        _loaded[module] = await asyncio.to_thread(importlib.import_module, module)
    return _loaded[module]


def lazily(module: str, function: str) -> Callable[..., Awaitable[Any]]:
    async def call(*arguments: object) -> Any:
        return await getattr(await load(module), function)(*arguments)

    return call
