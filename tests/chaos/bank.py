"""A mock bank that records every call, and the workflow that moves money through it."""

import json
import random
import threading
from collections import Counter

from tests.harness.app import App

ACCOUNTS = [f"account-{number}" for number in range(10)]
FROZEN = ACCOUNTS[0]  # takes no deposits, so transfers to it are refunded
OPENING_BALANCE = 1000
APPROVAL_FROM = 80

APP = App()
APP.activity(
    "bank:core/ledger.post",
    """
    export default async function post(url, key, account, amount) {
      let response;
      try {
        response = await fetch(url, { method: "POST", body: JSON.stringify({ key, account, amount }) });
      } catch {
        throw "unreachable";
      }
      if (response.status === 409) throw "permanent_refusal";
      if (!response.ok) throw "unreachable";
    }
    """,
    {"url": "string", "key": "string", "account": "string", "amount": "s32"},
    "result<_, variant { permanent-refusal, unreachable, execution-failed }>",
    allowed_host=[{"pattern": "http://127.0.0.1:*", "methods": ["POST"]}],
    max_retries=100,
    retry_exp_backoff={"milliseconds": 20},
)
APP.stub("bank:core/clerk.approve", returns="result<bool>")
TRANSFER = APP.workflow(
    "bank:core/transfer.run",
    f"""
    import {{ post }} from "bank:core/ledger";
    import {{ approve }} from "bank:core/clerk";

    export default function transfer(url, from, to, amount) {{
      const id = obelisk.executionIdCurrent();
      if (amount >= {APPROVAL_FROM} && !approve()) return "rejected";
      try {{
        post(url, `${{id}} withdraw`, from, -amount);
      }} catch {{
        return "declined";
      }}
      obelisk.sleep({{ milliseconds: 10 * amount }});
      try {{
        post(url, `${{id}} deposit`, to, amount);
        return "moved";
      }} catch {{
        post(url, `${{id}} refund`, from, amount);
        return "refunded";
      }}
    }}
    """,
    {"url": "string", "from": "string", "to": "string", "amount": "s32"},
)


def memo(transfer_id):
    """Added to the bank's URL, it gives some transfers a large value to pass on."""
    chance = random.Random(transfer_id)
    return f"?memo={chance.randbytes(1500).hex()}" if chance.random() < 0.25 else ""


class Bank:
    """A key is decided once. Some answers are lost after the money has moved."""

    def __init__(self, seed):
        self.balances = dict.fromkeys(ACCOUNTS, OPENING_BALANCE)
        self.calls = Counter()  # by key
        self.posted = {}  # account and amount by key
        self._chance = random.Random(seed)
        self._lock = threading.Lock()

    def respond(self, seen):
        call = json.loads(seen.body)
        key, account, amount = call["key"], call["account"], call["amount"]
        with self._lock:
            self.calls[key] += 1
            is_refused = self.balances[account] + amount < 0 or (
                account == FROZEN and key.endswith("deposit")
            )
            if self.calls[key] == 1 and not is_refused:
                self.balances[account] += amount
                self.posted[key] = (account, amount)
            status = 500 if self._chance.random() < 0.05 else 200 if key in self.posted else 409
        return status, {}, b""
