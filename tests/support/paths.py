"""Where the tests find the project's files."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
CONFIGS, FIXTURES = ROOT / "configs", ROOT / "tests" / "fixtures"
SMOKE_CONFIG = str(CONFIGS / "smoke.py")
