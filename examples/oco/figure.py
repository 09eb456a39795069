"""The figure that the three textbook examples share: a learner's iterates on [0, 1]."""

import sys

import altair as alt

import routing


def draw(run, title, file):
    print(f"{title}: regret {run.regret:.6f} after {len(run.loss)} rounds")
    rows = [{"round": t, "w": w} for t, w in enumerate(run.points[:20, 0].tolist(), 1)]
    line = alt.Chart({"values": rows}, title=title, width=420, height=160).mark_line(point=True)
    chart = line.encode(alt.X("round:Q"), alt.Y("w:Q", scale=alt.Scale(domain=[0, 1])))
    routing.reports.plot(chart, sys.argv[1] if len(sys.argv) > 1 else file)
