import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MCP_RECEIPT_HOME", str(tmp_path / "home"))


@pytest.fixture
def anyio_backend():
    return "asyncio"
