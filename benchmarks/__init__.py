"""`python -m benchmarks [section ...]` prints Markdown tables.

A section is a module in `benchmarks.sections` with a function `run(bench)`.
"""

import sys
from pathlib import Path

# The servers are started as the tests start them.
sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
