"""The GPU's one command must start on a machine that has no Ray."""

import subprocess
import sys
from pathlib import Path


def test_the_benchmark_imports_no_ray():
    code = "import sys; sys.modules['ray'] = None; import gpu"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2] / "benchmarks").returncode == 0
