"""What FastMCP hands its middleware, as JSON-RPC messages."""

from collections.abc import Sequence
from typing import Any

from fastmcp.prompts import PromptResult
from fastmcp.resources import ResourceResult
from fastmcp.server.middleware import MiddlewareContext
from fastmcp.tools import ToolResult
from mcp import MCPError, types
from pydantic_core import to_jsonable_python

Message = dict[str, Any]

UNRECORDED = {"code": types.INTERNAL_ERROR, "message": "mcp-receipt: the message could not be recorded"}
# For each list: the field that holds it, the server's method that makes it, and each item's that encodes it.
LISTS = {
    "tools/list": ("tools", "list_tools", "to_mcp_tool"),
    "prompts/list": ("prompts", "list_prompts", "to_mcp_prompt"),
    "resources/list": ("resources", "list_resources", "to_mcp_resource"),
    "resources/templates/list": ("resourceTemplates", "list_resource_templates", "to_mcp_template"),
}


def request(number: int, context: MiddlewareContext[Any]) -> Message:
    message = context.message
    params = _plain(message.params if isinstance(message, types.Request) else message) or {}
    # FastMCP leaves the client's `_meta`, and so its `traceparent`, out of what it hands over.
    received = context.fastmcp_context and context.fastmcp_context.request_context
    if received and received.meta:
        params["_meta"] = _plain(received.meta) | params.get("_meta", {})
    return {"jsonrpc": "2.0", "id": number, "method": context.method, "params": params}


def cancellation(number: int) -> Message:
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}}


def answer(number: int, context: MiddlewareContext[Any], result: Any) -> Message:
    if context.method in LISTS and isinstance(result, Sequence):
        return page(number, context.method, result)
    return _success(number, _plain(_as_in_mcp(result, context)) or {})


def failure(number: int | str, method: str | None, error: Exception) -> Message:
    if isinstance(error, MCPError):
        return {"jsonrpc": "2.0", "id": number, "error": _plain(error.error)}
    if method == "tools/call":
        return _success(number, {"content": [{"type": "text", "text": str(error)}], "isError": True})
    return {"jsonrpc": "2.0", "id": number, "error": {"code": types.INTERNAL_ERROR, "message": str(error)}}


async def list_anew(method: str, context: MiddlewareContext[Any]) -> Sequence[Any]:
    """Asks the server that `context` is of."""
    _, lister, _ = LISTS[method]
    server = context.fastmcp_context and context.fastmcp_context.fastmcp
    items: Sequence[Any] = await getattr(server, lister)()
    return items


def page(number: int | str, method: str, items: Sequence[Any]) -> Message:
    field, _, encoder = LISTS[method]
    return _success(number, {field: [_plain(getattr(item, encoder)()) for item in items]})


def keep_listed(method: str | None, items: Sequence[Any], result: Message) -> list[Any]:
    """Those of `items` that are in the `result`. If one version of an item is not, a call to any is refused."""
    field, _, encoder = LISTS[method or ""]
    # A key ends in the item's version.
    names = [item.key.rpartition("@")[0] for item in items]
    encoded = [_plain(getattr(item, encoder)()) for item in items]
    hidden = {name for name, own in zip(names, encoded, strict=True) if own not in result[field]}
    return [item for name, item in zip(names, items, strict=True) if name not in hidden]


def _as_in_mcp(result: Any, context: MiddlewareContext[Any]) -> Any:
    if question := getattr(result, "input_required", None):
        return question
    match result:
        case ToolResult():
            return types.CallToolResult(
                content=result.content,
                structured_content=result.structured_content,
                is_error=result.is_error,
                _meta=result.meta,
            )
        case ResourceResult():
            return result.to_mcp_result(context.message.uri)
        case PromptResult():
            return result.to_mcp_prompt_result()
    return result


def _success(number: int | str, result: Message) -> Message:
    return {"jsonrpc": "2.0", "id": number, "result": result}


def _plain(value: Any) -> Any:
    return to_jsonable_python(value, by_alias=True, exclude_none=True)
