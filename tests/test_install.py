"""A service needs only the light install, and compiles nothing after `compile_all`."""

import os
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.helpers import ROOT

FULL = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
LIGHT = (ROOT / "requirements-light.txt").read_text("utf-8").splitlines()[1:]

SERVICE = """
import math, graphs, routing
from routing.registry import POLICIES, get_policy_class

net = graphs.load("grid:3x3")
net = net.replace(edge_data={**net.edge_data, "capacity": [10.0] * net.n_edges})
source, target = net.nodes[0], net.nodes[-1]
rough = [math.nan, math.inf, *net.delay[2:]]

router = routing.Router(net, source)
for at, latency in enumerate(rough):
    router.observe(net.link(at), latency, at)
router.observe_path(router.route(target), 9.0)
router.backup(target), router.table(), router.estimate(net.link(3)), router.probes(2)
router.add_link(source, "new")
router.remove_link((source, "new"))
router.save("saved")
assert routing.load_policy("saved").table().keys() == router.table().keys()

balancer = routing.Balancer(net)
balancer.update(rough)
balancer.save("saved")
assert routing.load_policy("saved").table(target) == balancer.table(target)

for name in POLICIES.keys() - {"clairvoyant", "lp-warm"}:
    policy = get_policy_class(name)(net, source, target, seed=0)
    for losses in (net.delay, rough, net.delay):
        policy.choose(), policy.probes(2), policy.update(losses)
    policy.save("saved")
    assert routing.load_policy("saved").with_network(net).choose().nodes[-1] == target
    routing.simulate(policy, routing.adversaries.Bursts(net, seed=0), 20)

demands = graphs.Demands([0], [8], [12.0])
for name in ("static", "balancer", "tracker", "ftpl", "thompson", "equilibrium", "optimum"):
    assert routing.simulate_load(net, name, 3, demands).latency.all()
"""


def run_light(code, directory):
    """Run code in a process that cannot import the libraries that a light install lacks."""
    heavy = {Requirement(line).name for line in set(FULL) - set(LIGHT)}
    modules = [
        module
        for module, owners in packages_distributions().items()
        if heavy & set(map(canonicalize_name, owners))
    ]
    assert {"pandas", "vl_convert"} <= set(modules)
    start = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", start + code], cwd=directory, env=environment, check=True)


def test_the_light_requirements_are_among_the_full_ones():
    assert set(LIGHT) < set(FULL)


def test_a_light_service_compiles_nothing_after_compile_all(tmp_path):
    # Other tests fill the cache too, so only this process can tell what `compile_all` left out.
    compile_then_serve = f"""
import routing, routing.cli
from graphs.jit.kernels import Kernel
routing.compile_all()
def refuse(kernel, owner):
    raise AssertionError(f"compile_all left out {{kernel.function}} of {{owner}}")
Kernel._compile = refuse
{SERVICE}
"""
    serve_from_the_cache = f"""
from numba.core import event
with event.install_recorder("numba:compile") as compilations:
    exec({SERVICE!r})
assert not compilations.buffer, compilations.buffer[0][1].data
"""
    run_light(compile_then_serve, tmp_path)
    run_light(serve_from_the_cache, tmp_path)
