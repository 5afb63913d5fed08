"""Part of `test_confined_setups.py`, run with a `/proc` of its own."""

import sys
from pathlib import Path

from test_confined_setups import ask
from test_sandbox import PRYING, Owner

Path(sys.argv[1]).mkdir()
owner = Owner(Path(sys.argv[1]), is_ordinary=False)
proxy = owner.start(*owner.wrapped(*PRYING, flags=["--confine"]))
for _ in range(2):
    for file in ["self/stat", "self/oom_score", "meminfo", "sys/kernel/pid_max"]:
        answer = ask(proxy, f"read /proc/{file}")
        assert "done" in answer, (file, answer)
    owner.run("mount", "-o", "remount", "/proc")
proxy.communicate()
