"""`python -m routing`. The package's `__init__` has taken the working directory off `sys.path`."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path


def import_sibling_package(name: str) -> None:
    """Import `name` from beside this package: an uninstalled checkout is not on `sys.path`."""
    spec = PathFinder.find_spec(name, [str(Path(__file__).parents[1])])
    if name in sys.modules or spec is None or spec.loader is None:
        return
    module = module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)


if __name__ == "__main__":
    import_sibling_package("graphs")

    from routing.cli import main

    main()
