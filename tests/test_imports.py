from graphlib import TopologicalSorter

import grimp


def test_modules_have_no_import_cycle():
    """import-linter checks the layers of packages. This checks the files within them."""
    graph = grimp.build_graph("combatrl", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 300
