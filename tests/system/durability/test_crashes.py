import random
import shutil
import time

import pytest

from tests.harness.processes import kill_and_check_for_orphans
from tests.harness.state import differing_keys, dump_state
from tests.harness.workload import APP, Workload

KILLS = 10


@pytest.mark.slow
def test_kills_under_load_lose_nothing_and_a_refold_gives_the_same_state(server, tmp_path):
    chance = random.Random(2)
    server.start("-d", APP.write(tmp_path / "app"))
    with Workload([server.url], seed=2) as load:
        for kill in range(KILLS):
            load.wait_for_progress(chance.randint(1, 12))
            time.sleep(chance.uniform(0, 0.2))
            assert kill_and_check_for_orphans(server) >= 2
            assert "Traceback" not in server.output, server.output
            if kill % 5 == 0:  # once more, while it starts or recovers
                server.launch()
                time.sleep(chance.uniform(0.2, 0.7))
                kill_and_check_for_orphans(server)
            server.start()
    load.check()

    # The restart folds any stale event that was appended while the server stopped.
    server.stop()
    server.start().stop()
    survived = dump_state(server.data_dir)
    assert len(survived) > 10 * len(load.jobs)

    shutil.rmtree(server.data_dir / "state")
    server.start().stop()
    assert differing_keys(survived, dump_state(server.data_dir)) == []
