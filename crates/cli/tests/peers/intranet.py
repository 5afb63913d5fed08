"""Part of `test_login.py`, run in a network namespace where a private address is ours."""

from pathlib import Path

from conftest import User
from scripted_server import Server
from test_login import Protected

user = User(Path.cwd())
for address, host, token_host in [
    ("10.1.2.3", "intranet.test", "intranet.test"),
    ("10.1.2.3", "10.1.2.3", "intranet.test"),
    ("10.1.2.3", "intranet.test", "10.1.2.3"),
    ("127.0.0.1", "alias.test", "localhost"),
]:
    server = Protected(Server, host=host, address=address)
    server.metadata["token_endpoint"] = f"http://{token_host}:{server.server.server_port}/as/token"
    server.log_in(user)
    server.assert_refreshes(user)
