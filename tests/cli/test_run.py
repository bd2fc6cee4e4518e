import json
import os
import pty
import re
import shutil
import signal
import subprocess

import pytest

from tests.cli.harness import APP, HOSTILE, REPO, is_harmless, shell_blocks

RUN = ("run", "-d", APP)
APPROVE = (*RUN, ".../flows.approve", '["ok?"]')
STUB_COMMAND = r"\n +(tekhen execution stub .*)\n"
TRIP = REPO / "examples" / "trip"


def steps(output):
    """The lines of steps, without their times."""
    return re.findall(r"^ *(?:[\d.]+s|before)  (.*)$", output, re.MULTILINE)


@pytest.mark.slow
def test_steps_go_to_stderr_in_order_and_the_result_to_stdout(account):
    done = account.run(*RUN, "test:cli/flows.nest", "--", "2", '"no"')
    assert done.stdout == "2\n"
    assert re.match(r'Running test:cli/flows.nest\(2, "no"\) as E_\w{26}\n', done.stderr)
    assert steps(done.stderr) == [
        "info    no 2",
        'start   flows.nest(1, "no")',
        "info      no 1",
        'start     flows.nest(0, "no")',
        "info        no 0",
        "sleep       5ms",
        "wake        after 5ms",
        'start       values.fail("no")',
        'retry       values.fail("no") → "no"; trying again in 1ms',
        'err         values.fail("no") → "no"',
        'ok        flows.nest(0, "no") → 0',
        'ok      flows.nest(1, "no") → 1',
    ]


@pytest.mark.slow
def test_an_error_exits_1_and_users_text_stays_text(account):
    done = account.run(*RUN, ".../values.fail", json.dumps([HOSTILE]), code=1)
    assert json.loads(done.stdout.removeprefix("Error: ")) == HOSTILE
    assert [step.split()[0] for step in steps(done.stderr)] == ["retry"]
    nested = account.run(*RUN, ".../flows.nest", json.dumps([1, HOSTILE]), "--json")
    assert nested.stdout == '{"ok":1}\n'
    assert is_harmless(done.stdout + done.stderr + nested.stderr)


def test_a_wrong_name_or_parameter_is_refused_before_anything_is_stored(account):
    assert "  test:cli/values.echo\n" in account.run(*RUN, "echo", code=1).stderr
    assert "values.echo(text: string)" in account.run(*RUN, ".../values.echo", "[1]", code=1).stderr
    assert list(account.home.iterdir()) == []


@pytest.mark.parametrize(("how", "code"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
@pytest.mark.slow
def test_the_same_call_resumes_and_the_printed_command_answers_its_stub(account, how, code):
    first = account.start(*APPROVE)
    execution_id = first.expect(r"Running .* as (\S+)")[1]
    first.expect(STUB_COMMAND)
    assert first.stop(how) == code
    assert "Traceback" not in first.output

    second = account.start(*RUN, "test:cli/flows.approve", '[ "ok?" ]')
    account.shell(second.expect(STUB_COMMAND)[1])
    assert second.wait() == 0
    assert second.output.startswith(f'Resuming test:cli/flows.approve("ok?") as {execution_id}\n')
    assert "after 1 finished step," in second.output
    assert steps(second.output)[1:] == [
        'ok      people.ask("ok?") → {"is_fine":true,"note":"text"}',
        'start   values.echo("text")',
        'ok      values.echo("text") → "text"',
    ]
    assert second.output.endswith('\n"text"\n')
    assert account.start(*APPROVE).expect(r"Running .* as (\S+)")[1] != execution_id


@pytest.mark.slow
def test_new_starts_another_and_changed_code_is_pointed_out(account):
    manifest = shutil.copytree(APP.parent, account.home / "app") / APP.name
    approve = ("run", "-d", manifest, ".../flows.approve", '["ok?"]')

    def interrupted(*flags):
        process = account.start(*approve, *flags)
        process.expect(STUB_COMMAND)
        process.stop(signal.SIGKILL)
        return process

    first_id = interrupted().expect(r"Running .* as (\S+)")[1]
    second = interrupted("--new")
    second_id = second.expect(r"Running .* as (\S+)\nOther unfinished executions")[1]
    assert second_id != first_id
    with manifest.with_name("approve.js").open("a") as code:
        code.write("// changed\n")
    interrupted().expect(f"(?s)Resuming .* as {second_id}.*Its code has changed")


@pytest.mark.slow
def test_a_run_that_finished_unseen_is_reported_and_not_repeated(account):
    nap = (*RUN, ".../flows.nap", "[1000000000]")
    account.env["TEKHEN_DATA_DIR"] = str(account.home / "data")
    first = account.start(*nap)
    execution_id = first.expect(r"(?s)as (\S+).* sleep ")[1]
    first.stop(signal.SIGKILL)
    server = account.serve()
    account.run("execution", "cancel", f"Delay_{execution_id[2:]}.o:1-sleep_1")
    account.run("execution", "status", "-f", execution_id)
    server.stop()
    assert re.match(f"Resuming .* as {execution_id}", account.run(*nap, code=1).stderr)


def test_it_works_beside_a_server_and_leaves_its_deployment_alone(user, tmp_path):
    manifest = tmp_path / "deployment.toml"
    manifest.write_text('[[activity_js]]\nffqn = "a:b/c.d"\ncontent = "export default () => {};"')
    assert user.run("run", "-d", manifest, "a:b/c.d").stdout == "null\n"
    assert "not found" in user.run("execution", "submit", "a:b/c.d", code=1).stderr


@pytest.mark.slow
def test_every_step_of_a_long_workflow_is_shown_once(account):
    chain = steps(account.run(*RUN, ".../flows.chain", "[300]").stderr)
    forms = ['start   values.echo("{0}")', 'ok      values.echo("{0}") → "{0}"', "info    got {0}"]
    assert chain == [form.format(step) for step in range(300) for form in forms]
    spread = steps(account.run(*RUN, ".../flows.spread", "[600]").stderr)
    assert sorted(spread) == sorted(form.format(child) for child in range(600) for form in forms[:2])


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour(account, env, coloured):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as reading, open(terminal, "wb") as writing:
        command = ["tekhen", *RUN, ".../flows.chain", "[1]"]
        done = subprocess.run(
            command, env=account.env | env, stdout=subprocess.PIPE, stderr=writing, check=True
        )
        assert (b"\x1b[32mok" in os.read(reading.fileno(), 1 << 16)) == coloured
    assert done.stdout == b"1\n"


@pytest.mark.slow
def test_the_example_survives_a_kill_in_its_sleep(account):
    command = f"exec {shell_blocks(TRIP / 'README.md')[0]}"
    first = account.start("-c", command, program="bash", cwd=TRIP)
    booking = first.expect(r'(?s)ok +flights.hold.* → "(KES-\d+)".* sleep +8s')[1]
    first.stop(signal.SIGKILL)
    assert len(re.findall(r"ok +flights.quote", first.output)) == 3

    second = account.shell(command, cwd=TRIP)
    assert json.loads(second.stdout) == {"booking": booking, "airline": "Kestrel", "price": 125}
    assert "after 4 finished steps" in second.stderr
    assert [step.split()[0] for step in steps(second.stderr)] == ["sleep", "wake", "start", "info", "ok"]


@pytest.mark.slow
def test_the_example_compensates_for_a_declined_payment(account):
    done = account.shell(shell_blocks(TRIP / "README.md")[1], cwd=TRIP, code=1)
    assert done.stdout == 'Error: "could not pay 125 for Lisbon, so the seat was released"\n'
    assert re.fullmatch(r'ok +flights.release\("KES-\d+"\)', steps(done.stderr)[-1])
