"""`dueline status`: who is running, and what waits where."""

from dueline.settings import Settings
from dueline_services.cli.looking import ask
from dueline_services.cli.options import AmqpUrl, DatabaseUrl, Json, Namespace
from dueline_services.cli.output import plain, print_json, print_table


def status(
    json: Json = False,
    amqp_url: AmqpUrl = None,
    database_url: DatabaseUrl = None,
    namespace: Namespace = None,
) -> None:
    """Show the nodes, the queues, and how many schedules are in each state."""
    from dueline_services.survey.status import gather

    settings = Settings.find(amqp_url, database_url, namespace)
    view = ask(settings, lambda ledger: gather(ledger, settings))
    if json:
        print_json(view)
        return
    print_table(list(view["counts"]), [[f"{count:,}" for count in view["counts"].values()]])
    print(
        f"\n{view['recorders']} recorder(s); {view['commands_waiting']:,} command message(s) wait\n"
    )
    if view["nodes"]:
        print_table(
            ("node", "pid", "state", "shards"),
            [
                (n["id"], n["pid"], n["state"], " ".join(map(str, n["shards"])))
                for n in view["nodes"]
            ],
        )
    else:
        print("No node is running, so nothing will be dispatched.")
    if view["queues"]:
        print()
        print_table(
            ("queue", "messages waiting", "runners", "held back"),
            [
                (q["name"], q["messages"], q["runners"], "paused" if q["paused"] else q["rate"])
                for q in view["queues"]
            ],
        )

    for warning in view["warnings"]:
        print(f"\nWarning: {plain(warning['message'])}")
