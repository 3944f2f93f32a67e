"""What the review of a recording costs, beside reading its positions. It needs Chromium.

Run `python -m benchmarks.archive.review RECORDING`.
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Browser, sync_playwright

from benchmarks.publishing import publish
from deploy.local.services import Squadsense, free_port, serving
from squadsense.archive.reader import ArchivedMatch, list_matches
from squadsense.archive.review import review_match
from squadsense.archive.schema import POSITIONS
from squadsense.archive.storage import Archive
from squadsense.gateway.pages import review_page


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def seconds_to_open(browser: Browser, url: str) -> float:
    page, started = browser.new_page(), time.monotonic()
    page.goto(url)
    page.locator(".story h1").wait_for()
    return time.monotonic() - started


def measure(recording: str, folder: Path) -> dict[str, object]:
    location, file = str(folder / "archive"), folder / "review.html"
    replay = [sys.executable, "-m", "squadsense", "replay", recording, "--archive", location]
    subprocess.run(replay, stdout=subprocess.DEVNULL, check=True)
    match = ArchivedMatch(Archive(location), list_matches(Archive(location), 1)[0]["match_id"])
    file.write_text(review_page(match, {}), "utf-8")
    costs = {"review": partial(review_match, match), "reading the positions": partial(match.rows, POSITIONS)}
    server = Squadsense(folder, "serve", free_port(), ["serve", "--archive", location], {})
    with serving(server), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        urls = {"file": file.as_uri(), "dashboard, for its first reader": f"{server.url}/#matches?match={match.id}"}
        return {
            "recording": Path(recording).name,
            "positions": len(match.rows(POSITIONS)),
            "file_mb": file.stat().st_size / 1e6,
            "cpu_s": {name: cpu_seconds(work) for name, work in costs.items()},
            "opens_in_s": {name: seconds_to_open(browser, url) for name, url in urls.items()},
        }


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        publish("archive-review", measure(sys.argv[1], Path(scratch)))
