import subprocess
import sys

# In a process of its own, since the limit would hit the test's other files too.
FAILING_WRITE_THEN_SYNC = """
import resource, sys
from pathlib import Path
from tekhen.disk.rocks import Rocks
from tekhen.protocol.errors import StorageError

rocks = Rocks(Path(sys.argv[1]), is_truth=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
for step in (lambda: rocks.write([(b"key", bytes(300_000))]), rocks.sync, rocks.close):
    try:
        step()
    except StorageError as error:
        print(error)
"""


def test_every_fault_after_a_failed_write_names_its_cause(tmp_path):
    command = [sys.executable, "-c", FAILING_WRITE_THEN_SYNC, tmp_path]
    messages = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [message.partition(". ")[0] for message in messages] == [
        f"the disk that holds {tmp_path} is full"
    ] * 3
