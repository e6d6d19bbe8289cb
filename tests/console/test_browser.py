"""The console in a real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.console.driving import HOSTILE, PAGES, TOKEN, Console

pytestmark = pytest.mark.javascript


def test_every_page_fits_a_phone_in_the_dark_and_asks_only_the_console(browser, console):
    phone = {"width": 360, "height": 700}
    with browser.new_page(viewport=phone, color_scheme="dark", base_url=console.address) as page:
        asked, complaints = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        for path in PAGES:
            page.goto(path)
            assert page.evaluate("document.documentElement.scrollWidth") <= phone["width"], path
            assert page.title().endswith("Dueline")
        expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")
    assert complaints == []
    assert all(address.startswith(f"{console.address}/") for address in asked)


def test_logging_in_finding_and_mending_without_a_script(browser, shop):
    id = f"on call {HOSTILE}"
    shop.client.schedule("build_report", id=id, delay="1d")
    shop.client.pause(id)
    with (
        Console(shop, DUELINE_CONSOLE_TOKEN=TOKEN) as console,
        browser.new_page(java_script_enabled=False) as page,
    ):
        page.goto(f"{console.address}/schedules")
        page.get_by_label("Token").fill(TOKEN)
        page.get_by_role("button", name="Log in").click()
        page.get_by_label("Id starts with").fill("on call")
        page.get_by_role("button", name="Search").click()
        page.get_by_role("link", name="on call").click()
        expect(page.locator("#why")).to_contain_text("is paused")
        page.get_by_role("button", name="Resume").click()
        expect(page.get_by_role("status")).to_contain_text("Resumed")
        page.get_by_role("link", name="Cancel").click()
        page.get_by_role("button", name="Cancel it").click()
        expect(page.get_by_role("status")).to_contain_text("Cancelled")
        console.role.stop()
    assert shop.client.get(id).schedule["state"] == "cancelled"


def test_a_page_refreshes_only_while_somebody_is_looking(browser, shop, console):
    def set_hidden(hidden):  # a headless tab is never really hidden
        page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    def fetches_in(milliseconds):
        before = page.evaluate("fetches")
        page.clock.fast_forward(milliseconds)
        return page.evaluate("fetches") - before

    shop.client.schedule("build_report", id="watched", delay="1d", wait=True)
    with browser.new_page() as page:
        page.clock.install(time=0)
        page.clock.pause_at(60)
        page.add_init_script(
            "fetches = 0; const real = fetch; fetch = (...all) => (fetches++, real(...all))"
        )
        page.goto(f"{console.address}/schedule?id=watched")
        shop.client.pause("watched")
        assert fetches_in(6000) == 1
        expect(page.locator("#why")).to_contain_text("is paused")

        set_hidden(True)
        shop.client.resume("watched")
        assert fetches_in(60_000) == 0
        set_hidden(False)
        expect(page.locator("#why")).to_contain_text("is not due")

        assert fetches_in(16 * 60_000) == 0
        page.get_by_label("From now").press_sequentially("2h")
        assert fetches_in(6000) == 0
        expect(page.get_by_label("From now")).to_have_value("2h")


def test_a_double_click_acts_once(browser, shop, console):
    shop.client.schedule("build_report", id="clicked", cron="0 0 1 1 *", wait=True)
    with browser.new_page() as page:
        posted = []
        page.on("request", lambda it: it.method == "POST" and posted.append(it.url))
        page.goto(f"{console.address}/schedule?id=clicked")
        page.get_by_role("button", name="Run now").click()
        expect(page.get_by_role("status")).to_contain_text("Triggered")
        # The answer can be quicker than the finger, so the second click lands on the new page.
        page.get_by_role("button", name="Run now").hover()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        page.get_by_role("button", name="Pause").click()
        expect(page.get_by_role("status")).to_contain_text("Paused")
    assert sum("/act/trigger" in address for address in posted) == 1
