"""A server on the official Python SDK, on a free loopback port, with what the conformance suite calls.

Usage: python remote_server.py [oauth | sse]. It prints its URL.
"""

import json
import socket
import sys
from typing import Annotated

import anyio
import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel, Field

from authorization_server import protect

listener = socket.create_server(("127.0.0.1", 0))
origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
server = protect(origin) if "oauth" in sys.argv else MCPServer("remote", log_level="CRITICAL")

TEXT = types.TextContent(text="Some text.")
IMAGE = types.ImageContent(data="iVBORw0KGgo=", mime_type="image/png")
EMBEDDED = types.EmbeddedResource(
    resource=types.TextResourceContents(
        uri="test://embedded-resource", mime_type="text/plain", text="Inside."
    )
)
NAME = types.ElicitRequest(
    params=types.ElicitRequestFormParams(
        message="Who?", requested_schema={"type": "object", "properties": {"name": {"type": "string"}}}
    )
)
QUESTION = [types.SamplingMessage(role="user", content=TEXT)]
SAMPLE = types.CreateMessageRequest(params=types.CreateMessageRequestParams(messages=QUESTION, max_tokens=9))
ROOTS = types.ListRootsRequest()


def giving(*content):
    return lambda: list(content)


def asking(requests, state=None):
    def tool(ctx: Context) -> str | types.InputRequiredResult:
        if set(requests) <= set(ctx.input_responses or {}):
            return "state-ok"
        return types.InputRequiredResult(input_requests=requests, request_state=state)

    return tool


for name, tool in {
    "simple_text": giving(TEXT),
    "image_content": giving(IMAGE),
    "audio_content": giving(types.AudioContent(data="UklGRg==", mime_type="audio/wav")),
    "embedded_resource": giving(EMBEDDED),
    "multiple_content_types": giving(TEXT, IMAGE, EMBEDDED),
    "error_handling": lambda: 1 / 0,
    "input_required_result_elicitation": asking({"user_name": NAME}),
    "input_required_result_sampling": asking({"capital_question": SAMPLE}),
    "input_required_result_list_roots": asking({"client_roots": ROOTS}),
    "input_required_result_request_state": asking({"confirm": NAME}, "asked"),
    "input_required_result_tampered_state": asking({"confirm": NAME}, "asked"),
    "input_required_result_multiple_inputs": asking({"a": NAME, "b": SAMPLE, "c": ROOTS}, "asked"),
}.items():
    server.add_tool(tool, name=f"test_{name}", description=name)


class Person(BaseModel):
    username: str
    email: str


@server.tool(description="Has its argument mirrored in a header.")
def test_custom_headers(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
    return region


@server.tool(description="Logs.")
async def test_tool_with_logging(ctx: Context):
    for step in range(3):
        await ctx.info(f"step {step}")
        await anyio.sleep(0.05)
    return "logged"


@server.tool(description="Reports progress.")
async def test_tool_with_progress(ctx: Context):
    for done in [0, 50, 100]:
        await ctx.report_progress(done, 100)
        await anyio.sleep(0.05)
    return "done"


@server.tool(description="Samples.")
async def test_sampling(prompt: str, ctx: Context):
    answer = await ctx.session.create_message(QUESTION, max_tokens=9, related_request_id=ctx.request_id)
    return f"{prompt}: {answer.content.text}"


@server.tool(description="Elicits.")
async def test_elicitation(message: str, ctx: Context):
    return (await ctx.elicit(message, Person)).action


@server.tool(description="Says that the tools changed.")
async def test_trigger_tool_change(ctx: Context):
    await ctx.notify_tools_changed()
    return "changed"


@server.resource("test://static-text", description="Text.", mime_type="text/plain")
def text():
    return TEXT.text


@server.resource("test://static-binary", description="Bytes.", mime_type="image/png")
def binary() -> bytes:
    return b"\x89PNG"


@server.resource("test://template/{id}/data", description="By id.", mime_type="application/json")
def templated(id: str):
    return json.dumps({"id": id})


@server.prompt(description="Plain.")
def test_simple_prompt():
    return TEXT.text


@server.prompt(description="With arguments.")
def test_prompt_with_arguments(arg1: str, arg2: str):
    return f"{arg1} {arg2}"


@server.prompt(description="With an image.")
def test_prompt_with_image():
    return [{"role": "user", "content": IMAGE}]


@server.completion()
async def complete(*_):
    return types.Completion(values=[])


app = server.sse_app(sse_path="/mcp") if "sse" in sys.argv else server.streamable_http_app()
print(f"{origin}/mcp", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
