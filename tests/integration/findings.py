"""What `kvyard doctor --json` reported."""

import json
from subprocess import CompletedProcess


class Findings:
    def __init__(self, done: CompletedProcess[str]) -> None:
        assert "Sanitizer" not in done.stderr
        report = json.loads(done.stdout)
        self.checks = report["checks"]
        self.problems = {c["check"] for c in self.checks if c["status"] == "problem"}
        assert done.returncode == int(not report["ok"]) == int(bool(self.problems))

    def of(self, check: str, status: str) -> str:
        found = [c for c in self.checks if (c["check"], c["status"]) == (check, status)]
        assert found, self.checks
        return "\n".join(f"{c['detail']}; {c['fix']}" for c in found)
