"""What the pages claim about signals, missed runs, old runs and a workflow's versions."""

import time

from tests.console.driving import link, words
from tests.support.waiting import wait_until


def test_a_signal_that_was_not_taken_gets_its_true_reason(shop, console):
    def signal(id):
        return console.press("/act/signal", {"name": "packed"}, id=id)

    assert "order-3 has ended" in signal("order-3")
    assert "report is not a task" in signal("report")
    shop.client.start("order", "visa", id="leaving")
    wait_until(lambda: shop.show("leaving") and shop.show("leaving")["stage"] == "paid")
    shop.client.pause("leaving")
    shop.client.signal("leaving", "packed", "first")
    assert "leaving has passed, or is leaving, every stage that takes it" in signal("leaving")
    shop.client.cancel("leaving")


def test_a_missed_run_gets_its_reason(shop, console):
    shop.client.schedule("build_report", id="expired", at=time.time() - 60, expires="5s")
    shop.wait_for_state("expired", "missed")
    page = console.read("/schedule", id="expired")
    assert "did not start within 5s" in page
    assert "before its expires ran out" in page


def test_a_series_leads_to_each_of_its_failed_runs(shop, console):
    failing = {"queue": "billing", "retry": 1, "every": "100ms", "times": 1}
    shop.client.schedule("renew_subscription", {"card": "expired"}, id="dunning", **failing)
    [run] = shop.wait_for_state("dunning")["runs"]
    failed = console.get(link(console.get("/schedule?id=dunning"), r'"([^"]*)">all that failed'))
    page = words(console.get(link(failed, r'href="([^"]*run_id=[^"]*)"')))
    assert f"The run that you chose failedrenew_subscription{run['id']}" in page
    assert "Retry 1 failed run?" in console.read("/bulk", op="retry", id="dunning")


def test_a_stage_leads_to_the_tasks_of_its_version(console):
    stage = link(console.get("/workflow?name=order"), r'href="([^"]*stage=review[^"]*)"')
    assert "order-2" in words(console.get(stage))
    assert "0 found" in words(console.get(stage.replace("version=1", "version=2")))
    assert console.get(stage.replace("version=1", "version=x")).status_code == 422
