"""Imports point one way, in the order that the architecture page lists the packages."""

import ast
import re
from importlib.util import resolve_name

import pytest
from folders import ROOT

PACKAGE = ROOT / "dpcli"
LAYERS = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), re.MULTILINE)


def layers_imported(source, package):
    """Wherever the import stands: at the top, in a function, under TYPE_CHECKING, or in `import_module`."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            names += re.findall(r"dpcli\.\w+", ast.unparse(node.args[0]))
    inner = {name.split(".")[1] for name in names if name.startswith("dpcli.")} - {"__version__"}
    return {name if name in LAYERS else "api" for name in inner}  # The package's own names are the API's.


def test_every_package_has_its_place():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("[!_]*.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    later = set(LAYERS[LAYERS.index(layer) + 1 :])
    for path in [*PACKAGE.glob(f"{layer}/**/*.py"), *PACKAGE.glob(f"{layer}.py")]:
        package = ".".join(path.relative_to(ROOT).parent.parts)
        assert not layers_imported(path.read_text(encoding="utf-8"), package) & later, path


@pytest.mark.parametrize(
    "line",
    ["import dpcli.api", "from dpcli import solve", "from ..api import solve", "import_module(f'dpcli.api.{name}')"],
)
def test_a_lazy_import_is_seen(line):
    assert layers_imported(f"def later():\n    {line}", "dpcli.spec") == {"api"}
