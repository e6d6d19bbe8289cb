"""An order is charged, waits to be packed, is reminded daily, and is refunded after three days.

dueline dev orders:app                 # in this folder
python orders.py                       # in a second terminal
dueline signal order-1 packed --payload '{"parcel": "DHL 42"}'
dueline show order-1
"""

from dataclasses import dataclass, replace

from dueline import App, Client, Move, Run

app = App()
order = app.workflow("order", start="placed")


@dataclass
class Order:
    card: str
    cents: int
    charge_id: str | None = None


@order.activity(source="placed", target=["paid", "declined"], on_failure="declined", retry=5)
def charge(run: Run[Order]) -> Move:
    if run.payload.card == "expired":
        return Move("declined")
    # A real gateway would be given `run.id` as its idempotency key.
    print(f"Charging {run.payload.cents} cents for {run.schedule_id}")
    return Move("paid", replace(run.payload, charge_id=run.id))


@order.activity(source="paid", target="shipped", on="packed")
def ship(run: Run[Order]) -> None:
    print(f"Shipping {run.schedule_id}: {run.signal and run.signal.payload}")


@order.activity(source="paid", every="1d")
def remind(run: Run[Order]) -> None:
    print(f"Reminding the warehouse of {run.schedule_id}")


@order.activity(source="paid", target="refunded", after="3d")
def refund(run: Run[Order]) -> None:
    print(f"Refunding charge {run.payload.charge_id}")


if __name__ == "__main__":
    with Client() as client:
        print(client.start(order, Order("visa", 4200), id="order-1", wait=True).outcome)
