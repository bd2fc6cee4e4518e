import pytest

from tests.cli.harness import APP


@pytest.mark.slow
def test_an_interrupted_run_goes_on_with_its_retry(account):
    where = ("-d", APP, "--data-dir", account.home / "data")
    command = ("run", *where, "test:cli/flows.approve", '["Well?"]')
    interrupted = account.start(*command)
    old = interrupted.expect(r"(?s) as (E_\w+).*asking")[1]
    interrupted.stop()

    server = account.serve(*where)
    assert account.run("execution", "terminate", old).stdout == "Termination requested\n"
    account.run("execution", "result", "--follow", old, code=1)
    new = account.json("execution", "retry", old)["ok"]
    server.stop()

    account.start(*command).expect(rf"(?s)Resuming .* as {new}.*after 1 finished step")
