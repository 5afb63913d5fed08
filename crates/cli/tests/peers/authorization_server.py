"""The official Python SDK's authorization server. It agrees to all, and a refresh token works once."""

import secrets
import time

from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken


class Provider:
    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued = 0

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex()
        fields = params.model_dump() | {"scopes": params.scopes or [], "expires_at": time.time() + 600}
        self.codes[code] = AuthorizationCode(code=code, client_id=client.client_id, **fields)
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, _client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self.issue(client, code.scopes)

    async def load_refresh_token(self, _client, token):
        return self.refresh.pop(token, None)

    async def exchange_refresh_token(self, client, _token, scopes):
        return self.issue(client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    def issue(self, client, scopes):
        self.issued += 1
        access, refresh = f"access-{secrets.token_hex()}", f"refresh-{secrets.token_hex()}"
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=scopes)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=scopes)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600, scope=" ".join(scopes))


def protect(origin):
    provider = Provider()
    settings = AuthSettings(
        issuer_url=origin,
        resource_server_url=f"{origin}/mcp",
        required_scopes=["use"],
        validate_token_resource=False,
        client_registration_options=ClientRegistrationOptions(enabled=True, default_scopes=["use"]),
    )
    server = MCPServer("remote", auth_server_provider=provider, auth=settings, log_level="CRITICAL")

    @server.tool()
    def forget(tokens: list[str]):
        """Drops the `access` or `refresh` tokens, and says how many pairs were ever issued."""
        for sort in tokens:
            getattr(provider, sort).clear()
        return str(provider.issued)

    return server
