"""Online shortest paths: policies, the losses that they meet, and experiments on both."""

import os
import sys


def _is_main_package() -> bool:
    """Whether `python -m routing` is importing this package. `sys.argv[0]` is "-m" meanwhile."""
    if sys.argv[:1] != ["-m"] or len(sys.argv) >= len(sys.orig_argv):
        return False
    module_name = sys.orig_argv[-len(sys.argv)]
    if module_name.startswith("-"):  # joined to its option, as in -mrouting or -Bmrouting
        module_name = module_name.partition("m")[2]
    return module_name in (__name__, f"{__name__}.__main__")


def _remove_working_directory_from_path() -> None:
    """Remove the entry that `python -m` prepends to `sys.path`, but none from PYTHONPATH."""
    try:
        directory = os.getcwd()  # noqa: PTH109 (pathlib is not yet safe to import)
    except OSError:
        return
    if not sys.flags.safe_path and sys.path[:1] == [directory]:
        del sys.path[0]


# This cannot wait for __main__.py: a file in the working directory could shadow the next import.
if _is_main_package():
    _remove_working_directory_from_path()

import lazy_loader  # noqa: E402

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
