"""Make the dashboard's pictures in docs/images from the demo. Run `python docs/screenshot.py`; it needs Chromium."""

import io
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, sync_playwright

IMAGES = Path(__file__).with_name("images")
TIMEOUT_MS, WAIT_FOR_SHOTS_MS = 180_000, 3500


@contextmanager
def running_demo() -> Iterator[str]:
    """Run the demo, and yield its URL."""
    command = [sys.executable, "-m", "squadsense", "demo", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            announced = (re.search(r"http://\S+", line) for line in process.stdout or ())
            yield next(filter(None, announced))[0]
        finally:
            process.terminate()


def save(page: Page, name: str) -> None:
    """Save a screenshot with a palette, which makes the file much smaller."""
    image = Image.open(io.BytesIO(page.screenshot(full_page=True))).convert("RGB")
    image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=100).save(IMAGES / name, optimize=True)


def main() -> None:
    with running_demo() as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1360, "height": 840}, device_scale_factor=1.5)
        page.on("pageerror", lambda error: print(error.stack))
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(f"{url}/#live?match=skirmish-1")
        page.locator(".squad", has_text="ambush sprung").wait_for()
        page.wait_for_timeout(WAIT_FOR_SHOTS_MS)
        save(page, "dashboard.png")

        page.goto(f"{url}/#matches?match=skirmish-1")
        page.locator(".fight").first.wait_for()
        save(page, "review.png")
        page.locator(".fight").first.click()
        page.get_by_role("button", name="Play").click()
        page.wait_for_timeout(WAIT_FOR_SHOTS_MS)
        save(page, "dashboard-matches.png")

        page.get_by_role("link", name="Styles").click()
        page.locator(".life").first.wait_for()
        save(page, "dashboard-styles.png")


if __name__ == "__main__":
    main()
