"""The package stays easy to find one's way in. import-linter holds its layers."""

import ast
from collections import Counter

import grimp

from support.launches import ROOT

FILES = sorted((ROOT / "sweeps").rglob("*.py"))


def repeated(names):
    return {name for name, count in Counter(names).items() if count > 1}


def test_no_folder_has_more_than_18_files():
    assert {folder for folder, count in Counter(path.parent for path in FILES).items() if count > 18} == set()


def test_no_two_files_or_classes_share_a_name():
    assert repeated(path.stem for path in FILES) == {"__init__", "launch"}  # the command, and its work
    trees = (ast.parse(path.read_text()) for path in FILES)
    assert not repeated(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph("sweeps", exclude_type_checking_imports=True, cache_dir=None)
    assert [
        (module, other)
        for module in graph.modules
        for other in graph.find_modules_directly_imported_by(module)
        if graph.chain_exists(importer=other, imported=module)
    ] == []
