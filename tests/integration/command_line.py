"""Runs the real binary as a user would."""

import os
import re
import resource
import subprocess

from harness import BINARY

USAGE, INVALID, NOT_FOUND, CONFLICT, UNREACHABLE, DENIED, PROBLEMS, DIFFERENT = range(2, 10)


def quantd(*arguments, daemon=None, status=0, env=None, most_file_bytes=None, **options):
    """Requires the exit status, or one of a tuple. Without `daemon`, there is none to reach."""
    url = daemon.url if daemon else f"unix:{BINARY}.no-socket"
    limit = most_file_bytes and (lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_file_bytes,) * 2))
    result = subprocess.run(
        [BINARY, *map(str, arguments)],
        env=os.environ | {"QUANTD_URL": url} | (env or {}),
        preexec_fn=limit,
        check=False,
        timeout=120,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
    )
    assert result.returncode in (status if isinstance(status, tuple) else [status]), result.stderr
    assert "Sanitizer" not in str(result.stderr)
    return result


def rows(output):
    """The cells of a table, without its headings and the sentences after it."""
    return [re.split(r"  +", line) for line in output.splitlines()[1:] if "  " in line]
