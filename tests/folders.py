from pathlib import Path

ROOT = Path(__file__).parent.parent
PROBLEMS, DATA = ROOT / "problems", ROOT / "tests" / "data"
