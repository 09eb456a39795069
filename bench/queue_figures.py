"""The tables of docs/queues.md. They need ../shared/data."""

import numpy as np

import graphs
from bench.docs import markdown, publish
from routing import simulate_load
from tests.helpers import DATA
from tests.routing.load import omnet

ENGINES = {"flow": {}, "packet": {"engine": "packet", "round_duration": 30_000}}


def publish_omnet_errors():
    rows = []
    for engine, options in ENGINES.items():
        delay_errors = []
        variance_errors = []
        for sample in omnet.SAMPLES:
            run, flows = omnet.simulate_sample(sample, **options)
            frame = run.to_demand_frame()
            delay_errors.append(omnet.compute_mean_error(frame.mean_latency, flows.mean_delay))
            if "jitter" in frame:
                variance_errors.append(
                    omnet.compute_mean_error(frame.jitter**2, flows.delay_variance)
                )
        variance = f"{np.mean(variance_errors):.1%}" if variance_errors else ""
        rows.append([f"`{engine}`", f"{np.mean(delay_errors):.1%}", variance])
    publish("omnet", markdown(["engine", "mean delay", "its variance"], rows))


def publish_engine_agreement():
    rows = []
    for name in ("Abilene", "Geant2012"):
        network = graphs.load(DATA / f"repetita/{name}.graph")
        for load in (0.9, None):
            runs = [simulate_load(network, "static", load=load, engine=name) for name in ENGINES]
            rows.append(
                [
                    f"{name}, at {runs[0].utilisation[0]:.0%}",
                    *(f"{run.mean('latency'):.3f}" for run in runs),
                    *(f"{run.mean('dropped'):.2%}" for run in runs),
                    f"{runs[1].mean('latency', 200):.3f}",
                ]
            )
    header = ["", "latency, flow", "latency, packet", "dropped, flow", "dropped, packet"]
    publish("engines", markdown([*header, "latency of packets from round 200"], rows))


if __name__ == "__main__" and DATA.is_dir():
    publish_omnet_errors()
    publish_engine_agreement()
