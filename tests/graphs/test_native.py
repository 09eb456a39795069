"""Kernels and structs work, or say what is wrong; they never fail silently."""

import copy
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from graphs.jit import Floats, Matrix, Struct, kernel
from tests.helpers import ROOT


class Part(Struct):
    values: Floats
    scale: float

    @kernel(shared=True)
    def first(self) -> float:
        if self.scale < 0:
            raise ValueError("a negative scale")
        return self.scale * self.values[0]


class Doubled(Part):
    @kernel
    def first(self) -> float:
        return 2 * self.values[0]


class Whole(Struct):
    part: Part
    others: tuple[Part, ...]
    table: Matrix
    calls: int
    called: bool
    label: str

    @kernel
    def total(self) -> float:
        self.calls += 1
        self.called = True
        total = self.part.first() + self.table[1, 2]
        for index in range(len(self.others)):
            total += self.others[index].first()
        return total


class WholeOfDoubled(Whole):
    part: Doubled


def make_struct(cls=Whole, **changes):
    others = [Part(values=[value], scale=1) for value in (10, 20)]
    fields = {"part": Part(values=[3], scale=1), "others": others, "table": np.eye(2, 3, 1)}
    return cls(**fields | changes)


def test_python_and_kernels_see_the_same_fields():
    struct = make_struct(label="only Python sees this")
    assert (struct.total(), struct.calls, struct.called) == (34, 1, True)
    clone = copy.deepcopy(struct)
    struct.part.scale, struct.others = 2, ()
    assert (struct.total(), clone.total(), clone.calls, clone.label) == (7, 34, 2, struct.label)


def test_error_in_a_shared_kernel_reaches_python():
    with pytest.raises(ValueError, match="a negative scale"):
        make_struct(part=Part(values=[3], scale=-1)).total()


def test_invalid_field_error_names_the_cause():
    with pytest.raises(TypeError, match="without its field values"):
        Part(scale=1)
    with pytest.raises(AttributeError, match="did you mean 'scale'"):
        Part(values=[1], scael=1)
    with pytest.raises(AttributeError, match="did you mean 'calls'"):
        make_struct().cals = 1
    with pytest.raises(TypeError, match="part must be a Part, not a Whole"):
        make_struct(part=make_struct())
    with pytest.raises(TypeError, match="others must be a Part, not a int"):
        make_struct(others=[1])
    with pytest.raises(TypeError, match="table needs 2 dimensions"):
        make_struct(table=[1])


def test_override_runs_only_where_its_class_is_declared():
    with pytest.raises(TypeError, match="part must be a Part, not a Doubled"):
        make_struct(part=Doubled(values=[3]))
    assert make_struct(WholeOfDoubled, part=Doubled(values=[3])).total() == 37


SCRIPT = """
import numpy
from numba.core import event
from graphs.jit.randomness import pick_index
with event.install_recorder("numba:compile") as compiles:
    print(pick_index(numpy.ones(3), 1.5), "compiled" if compiles.buffer else "cached")
"""


@pytest.fixture
def run(tmp_path):
    for package in ("graphs", "routing"):
        shutil.copytree(ROOT / package, tmp_path / package)

    def run(before="", **variables):
        overrides = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": "", **variables}
        call = [sys.executable, "-c", before + SCRIPT]
        process = subprocess.run(
            call, cwd=tmp_path, env=os.environ | overrides, capture_output=True, text=True
        )
        return process.stdout.strip() or process.stderr.splitlines()[-1]

    return run


def test_cache_is_invalidated_by_the_sources_a_kernel_depends_on(run, tmp_path):
    def edit(name):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes() + b"# edited\n")

    assert run() == "1 compiled"
    edit("routing/reports/tables.py")
    assert run() == "1 cached"
    edit("graphs/jit/vectors.py")  # a callee's file
    assert run() == "1 compiled"
    assert run(NUMBA_CPU_NAME="generic") == "1 compiled"
    assert len(list((tmp_path / "cache").iterdir())) == 2


def test_cache_is_not_shared_between_python_abis(run):
    # A free-threaded build has the same cache_tag, but another suffix for extension modules.
    change_abi = (
        "from importlib import machinery\n"
        "machinery.EXTENSION_SUFFIXES = ['.other-abi.so', *machinery.EXTENSION_SUFFIXES[1:]]"
    )
    assert run() == "1 compiled"
    assert run(change_abi) == "1 compiled"
    assert run(change_abi) == "1 cached"
    assert run() == "1 cached"


def test_kernels_run_with_a_corrupt_or_full_cache(run, tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run(full, PYTHONDONTWRITEBYTECODE="1") == "1 compiled"
    assert not list(tmp_path.glob("cache/*/*"))
    run()
    for number, file in enumerate(tmp_path.glob("cache/*/*")):
        file.write_bytes(file.read_bytes()[: 500 * number])
    assert (run(), run()) == ("1 compiled", "1 cached")


def test_disabling_the_jit_is_refused(run):
    assert "unset NUMBA_DISABLE_JIT" in run(NUMBA_DISABLE_JIT="1")
