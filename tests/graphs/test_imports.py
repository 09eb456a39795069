"""What a service needs from graphs works without the libraries that only the readers use."""

import subprocess
import sys

from tests.helpers import ROOT

LIGHT_USE = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "pyarrow", "topohub", "networkx", "defusedxml"]))
import graphs, graphs.io.files
from graphs.io.formats import node_link

network = graphs.load("grid:3x3")
network = network.replace(demands=graphs.load_demands(graphs.Demands([0], [8], [1]), network))
assert node_link.parse_saved_network(node_link.write_node_link(network)) == network
assert graphs.Trace(network, network.delay[None]).dates is None
"""


def test_networks_need_no_reader_library():
    subprocess.run([sys.executable, "-c", LIGHT_USE], cwd=ROOT, check=True)


def test_network_does_not_import_the_readers():
    code = "import sys, graphs.network; assert 'graphs.io' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
