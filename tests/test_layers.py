"""Data flows one way: a layer imports only from itself and from those before it."""

import ast
import graphlib
from pathlib import Path

import batchner

ROOT = Path(batchner.__file__).parent
BASICS = ""
LAYERS = [
    *(BASICS, "corpus", "output", "text", "model", "decode", "finders", "annotator"),
    *("job", "redaction", "learn", "results", "cli"),
]


def imports_of(path):
    """Those inside functions and those only for type checking count too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in PATHS else node.module for name in names)


def name_of(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


PATHS = {name_of(path): path for path in ROOT.rglob("*.py")}
# The package's two entrances stand outside the layers, and no module may import them.
IMPORTS = {
    name: set(imports_of(path))
    for name, path in PATHS.items()
    if name not in ("batchner", "batchner.__main__")
}
OWN_IMPORTS = {name: found & set(PATHS) for name, found in IMPORTS.items()}


def layer_of(module):
    folder = module.split(".")[1]
    return folder if (ROOT / folder).is_dir() else BASICS


def backward_imports(graph, rank):
    assert any(graph.values())
    return [(a, b) for a, imported in graph.items() for b in imported if rank(b) > rank(a)]


def test_a_layer_imports_only_from_those_before_it():
    assert not [name for name, imported in IMPORTS.items() if "batchner" in imported]
    assert not backward_imports(OWN_IMPORTS, lambda module: LAYERS.index(layer_of(module)))


def test_no_modules_import_each_other_in_a_circle():
    assert set(graphlib.TopologicalSorter(OWN_IMPORTS).static_order()) == set(OWN_IMPORTS)


def test_click_and_ray_stay_in_their_places():
    def users(library):
        return {n for n, found in IMPORTS.items() if library in {f.split(".")[0] for f in found}}

    assert set(map(layer_of, users("click"))) == {"cli"}
    assert users("ray") == {"batchner.job.ray"}
