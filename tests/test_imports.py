from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_through_others():
    """Imports inside functions count. Those made only for type checkers never run, and do not."""
    graph = grimp.build_graph("dclust", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "dclust.report.page" in imports["dclust.service.pipeline.report_files"]  # inside a function
    TopologicalSorter(imports).prepare()  # its error names the cycle
