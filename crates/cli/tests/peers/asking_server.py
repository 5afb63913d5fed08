"""A server on the official Python SDK whose one tool takes two rounds."""

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult

server = MCPServer("asking")


@server.tool()
def delete(ctx: Context) -> str | InputRequiredResult:
    if ctx.input_responses:
        return "deleted"
    schema = {"type": "object", "properties": {"sure": {"type": "boolean"}}}
    question = ElicitRequest(params=ElicitRequestFormParams(message="Sure?", requested_schema=schema))
    return InputRequiredResult(input_requests={"confirm": question}, request_state="asked")


server.run()
