"""Compares the bank's books, the clients' acknowledgements and the `history` topic."""

from collections import Counter

from tests.chaos.bank import ACCOUNTS, OPENING_BALANCE, memo


def findings(bank, clients, histories):
    """Every inconsistency."""
    if (total := sum(bank.balances.values())) != OPENING_BALANCE * len(ACCOUNTS):
        yield f"the bank holds {total}"
    roots = {key: events for key, events in histories.items() if "." not in key}
    yield from (f"{lost} was acknowledged and is lost" for lost in clients.acknowledged - roots.keys())
    yield from (f"nobody submitted {stray}" for stray in roots.keys() - clients.tried.keys())

    expected = {}
    for transfer_id in roots.keys() & clients.tried.keys():
        transfer, outcome = clients.tried[transfer_id], outcome_of(roots[transfer_id])
        withdrawal = {"withdraw": (transfer.source, -transfer.amount)}
        postings = {
            "rejected": {},
            "declined": {},
            "moved": withdrawal | {"deposit": (transfer.target, transfer.amount)},
            "refunded": withdrawal | {"refund": (transfer.source, transfer.amount)},
        }
        if outcome not in postings or (outcome == "rejected") == transfer.is_approved:
            yield f"{transfer} ended as {outcome}"
        expected |= {f"{transfer_id} {step}": entry for step, entry in postings.get(outcome, {}).items()}
    for key in expected.keys() | bank.posted.keys():
        if expected.get(key) != bank.posted.get(key):
            yield f"{key}: history says {expected.get(key)}, and the bank {bank.posted.get(key)}"

    starts = Counter()
    for events in histories.values():
        created = events[0]["event"]["created"]
        if created["ffqn"].endswith(".post"):
            key = created["params"][1]
            transfer_id = key.split()[0]
            sent = clients.marked_memos.get(transfer_id) or memo(transfer_id)
            if "".join(created["params"][0].partition("?")[1:]) != sent:
                yield f"{key} was given another memo than its transfer"
            if key in starts:
                yield f"{key} was asked for by two children"
            starts[key] = sum("locked" in event["event"] for event in events)
    for key, calls in bank.calls.items():
        if calls > starts[key]:
            yield f"{key} reached the bank {calls} times, with {starts[key]} attempts in its history"


def outcome_of(events):
    last = events[-1]["event"]
    if "finished" not in last:
        return "unfinished"
    retval = last["finished"]["retval"]
    return retval["ok"]["value"] if "ok" in retval else str(retval)
