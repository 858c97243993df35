import subprocess
import sys

import fault_injection
from commands import ENVIRONMENT


def test_best_policy_survives_random_fault_sequences():
    command = [sys.executable, fault_injection.__file__, "0", "6"]
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "'killed'" in result.stdout and "'damaged'" in result.stdout
