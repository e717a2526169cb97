"""These tests call the services through the clients of tests/service."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "service"))
