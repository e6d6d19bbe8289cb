"""A small shop, to fill the console with something like real work."""

import time

from dueline import App, Move, Run

app = App()
order = app.workflow("order", start="placed")


@app.activity(queue="mail")
def send_reminder(run: Run):
    time.sleep(0.002)


@app.activity(queue="billing")
def renew_subscription(run: Run):
    if run.payload.get("card") == "expired":
        raise ConnectionError("the gateway at https://shop:hunter2@pay.example answered 502")


@app.activity
def build_report(run: Run):
    pass


@order.activity(source="placed", target=["paid", "review"], on_failure="declined", retry=1)
def charge(run: Run[str]):
    if run.payload == "expired":
        raise ValueError("the card has expired")
    return Move("review" if run.payload == "odd" else "paid")


@order.activity(source="review", target="placed", on="approved")
def approve(run: Run):
    return Move("placed", "visa")


@order.activity(source="review", target="declined", after="2d")
def give_up(run: Run):
    pass


@order.activity(source="paid", target="shipped", on="packed")
def ship(run: Run):
    pass


@order.activity(source="paid", every="1d")
def remind(run: Run):
    pass


@order.activity(source="paid", target="refunded", after="3d")
def refund(run: Run):
    pass
