import subprocess
import sys
from pathlib import Path

import httpx

from tests.game import as_lines, battles, season


def test_the_schemas_have_names_that_a_generated_client_can_use(embedded):
    schemas = httpx.get(f"{embedded('serve').url}/openapi.json").json()["components"]["schemas"]
    assert [name for name in schemas if not name.isalpha()] == []


def test_generated_requests_get_no_server_error_and_only_documented_answers(embedded, tmp_path):
    url = embedded("serve").url
    httpx.post(f"{url}/v1/events", content=as_lines([*season(300), *battles(1, 2)]), timeout=60)
    # A stream never ends and a long poll is slow by design, so the one is left out and the other does not wait.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.wait" = 0\n')
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json", "--checks", checks]
    command += [
        "--exclude-path-regex",
        "/stream$",
        "--phases",
        "coverage,fuzzing",
        "--max-examples",
        "30",
        "--seed",
        "0",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
