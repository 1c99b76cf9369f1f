"""The rules of the source's layout that the contracts in pyproject.toml cannot state."""

import ast
from pathlib import Path

import grimp
import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

import rushlight as rl

SOURCE = Path(rl.__file__).parent
LONGEST_CYCLE = 3


def test_no_import_cycle_spans_more_than_three_files():
    graph = grimp.build_graph("rushlight", exclude_type_checking_imports=True, cache_dir=None)
    names = np.array(sorted(graph.modules))
    imports = [
        np.isin(names, [*graph.find_modules_directly_imported_by(x)]) for x in names.tolist()
    ]
    count, labels = connected_components(np.array(imports), connection="strong")
    cycles = [names[labels == label].tolist() for label in range(count)]
    assert not [cycle for cycle in cycles if len(cycle) > LONGEST_CYCLE]


@pytest.mark.parametrize("package", ["models", "nn", "optim", "data", "train"])
def test_the_upper_layers_use_no_private_part_of_a_tensor(package):
    private = {name for name in dir(rl.ones(1)) if name[0] == "_" and name[1] != "_"}
    assert {"_cell", "_node"} <= private
    uses = [
        f"{path.name}:{node.lineno}"
        for path in (SOURCE / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr in private
    ]
    assert not uses
