"""Requests that schemathesis makes from /openapi.json, valid and not, get no 5xx and replies as described."""

import json
import os
import subprocess
import sys
from pathlib import Path

from harness import FULL, Daemon

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
PHASES, EXAMPLES = ("coverage,fuzzing", 150) if FULL else ("fuzzing", 5)
ENTRIES = [
    {"name": "w", "type": "!quant.uniform<i8:f32:0, {0.5, 0.25}>"},
    {"name_regex": "[0-9]", "scheme": {"storage": "i4"}},
]
# Without this, nearly every call on a model would end at not_found.
SETTINGS = """
[dictionaries.models]
values = ["m", "m@1", "m@2", "m@prod"]

[parameters]
"path.model" = { dictionary = "models", probability = 0.8 }
"""


def test_no_request_is_a_server_error(tmp_path):
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    with Daemon(tmp_path / "data", "--memory-budget", "64M", "--log-level", "error") as daemon:
        for entries in ENTRIES[:1], ENTRIES:
            daemon.call("PUT /v1/models/m", {"entries": entries}).ok()
        daemon.call("PUT /v1/models/m/labels/prod", {"version": 1}).ok()
        run = subprocess.run(
            [
                Path(sys.executable).with_name("schemathesis"),
                *["run", f"{daemon.url}/openapi.json", "--checks", CHECKS, "--phases", PHASES],
                *["--seed", "1", "--max-examples", str(EXAMPLES), "--suppress-health-check", "all"],
                *["--warnings", "off", "--max-redirects", "0", "--report-json-path", "report.json"],
            ],
            cwd=tmp_path,
            env=os.environ | {"no_proxy": "127.0.0.1"},
            capture_output=True,
            text=True,
        )
        assert run.returncode == 0, run.stdout + run.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["operations"]["tested"] == report["operations"]["total"] > 0
    print(report["test_cases"])
