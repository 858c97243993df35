"""Installs the peers, then runs them and distrl in turn. All of it takes about an hour on an idle machine.

python benchmarks/compare.py [PART [SECTION ...]]
"""

import subprocess
import sys
from pathlib import Path

from peer_runs import REQUIREMENTS, peer_python

PARTS = ("update", "acting", "replay", "rates", "solving")

if __name__ == "__main__":
    part, *sections = sys.argv[1:] or [None]
    if part and part not in PARTS:
        sys.exit(f"there is no part {part}: choose among {', '.join(PARTS)}\n{__doc__}")
    for environment in REQUIREMENTS:
        peer_python(environment)
    for name in [part] if part else PARTS:
        print(f"\n== {name}", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *sections], check=True)
