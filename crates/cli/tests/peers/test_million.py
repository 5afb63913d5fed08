"""What a log of a million entries costs to read."""

import json

import pytest

from conftest import OPTIMISED, User

MIB = 1024
pytestmark = pytest.mark.release


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("million"))
    # Unoptimised, its code alone would fill most of 32 MiB.
    user.binary = OPTIMISED / "mcp-receipt"
    user.run(OPTIMISED / "examples/many_calls", 500_000)
    yield user
    user.log.unlink()


def peak(user, *arguments):
    """The output, and the most memory used, in KiB."""
    done = user.run("/usr/bin/time", "-f", "%M", user.binary, *arguments)
    return done.stdout, int(done.stderr)


def test_it_verifies_in_under_32_mib(owner):
    report, memory = peak(owner, "verify", "--json")
    assert json.loads(report)["entries"] > 1_000_000
    assert memory < 32 * MIB


def test_a_proof_is_under_2_kb_and_made_in_under_64_mib(owner):
    _, memory = peak(owner, "prove", "--entry", 500_001, "--out", "p")
    assert memory < 64 * MIB
    assert (owner.folder / "p").stat().st_size < 2000
    code, report = owner.verify("p")
    assert code == 0 and report["size"] > 1_000_000


def test_a_bundle_of_one_call_grows_only_with_the_checkpoints(owner):
    _, memory = peak(owner, "bundle", "--entry", 500_001, "--out", "b")
    assert memory < 64 * MIB
    # Its hashes stop at each checkpoint, so that it can be held against any.
    assert (owner.folder / "b").stat().st_size < 600 * owner.verify()[1]["kinds"]["checkpoint"]
    assert owner.verify("b")[1]["kinds"]["call"] == 1


def test_the_report_summarises(owner, browse):
    _, memory = peak(owner, "report", "--out", "report.html")
    assert memory < 64 * MIB
    assert (owner.folder / "report.html").stat().st_size < 2_000_000
    page = browse(owner.folder / "report.html")
    assert "500,000" in page.inner_text(".figures")
    page.fill("#query", "read_file")
    assert page.inner_text("#found") == "10,000 of 10,000"
    page.click("#more")
    assert page.locator("#rows tr").count() == 200
