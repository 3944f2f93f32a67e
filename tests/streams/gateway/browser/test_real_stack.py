"""The page in Chromium, on Kafka and Redis, with a process for each job and the archive on S3."""

import re

from playwright.sync_api import expect

from tests.game import end, skirmish
from tests.streams.gateway.browser.conftest import INKED


def test_a_match_is_watched_live_and_then_reviewed_and_corrected(deploy, bucket, new_page, send):
    stack = deploy(archive=bucket, partitions=1)
    gateway, formations = stack.start("gateway"), stack.start("worker", "formations")
    archive = stack.start("worker", "archive", module="tests.streams.gateway.browser.impatient")
    for process in (gateway, formations, archive):
        process.wait()

    send(gateway, skirmish())
    page = new_page(f"{gateway.url}/#live?match=m1")
    expect(page.locator(".squad .name")).to_have_text(["blue alpha", "blue charlie", "red bravo"])
    expect(page.locator(".feed")).to_contain_text("out of place in its line")
    expect(page.get_by_role("link", name="Health ⚠ 1")).to_be_visible()  # there is no styles worker

    send(gateway, [end(winner="blue")])
    page.get_by_role("link", name="See its review").click()
    expect(page.locator(".story h1")).to_have_text("blue beat red")
    expect(page.get_by_role("table", name="Players").locator("tbody tr").first).to_contain_text("Ada <b>300")

    page.locator(".fight").first.click()
    gateway.wait_until(lambda: page.locator("#replay-map").evaluate(INKED))
    page.get_by_label("The right label").select_option("wedge")
    page.get_by_role("button", name="Mark", exact=True).click()
    expect(page.locator("#marks li")).to_have_text(re.compile("blue alpha: wedge"))
    page.reload()
    expect(page.locator(".squad[aria-pressed=true] .now")).to_contain_text("wedge")
