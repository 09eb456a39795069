"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

from graphs.attributes.options import FILE_OPTIONS, MEASURE_OPTIONS


def make_text_option(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, show_default=False)


NetworkName = Annotated[
    str,
    Argument(
        metavar="NETWORK", help="A catalogue key, a file, a trace, or a generator such as grid:8x8."
    ),
]
Source = Annotated[
    str | None, make_text_option("NODE", "Where paths start; by default, far from the target.")
]
Target = Annotated[str | None, make_text_option("NODE", "Where they end.")]
Losses = Annotated[
    str | None,
    make_text_option(
        "KIND_OR_FILE", "A kind with any options, such as traffic:load=0.9, or a trace."
    ),
]
Demands = Annotated[
    str | None, make_text_option("FILE", "A traffic matrix, or a series; by default the network's.")
]
PacketSize = Annotated[
    str | None,
    make_text_option("BYTES", "One size (1500), or equally likely ones, such as 64,1500."),
]
Buffer = Annotated[
    str | None,
    make_text_option(
        "50ms", "A link's longest wait; or a size, such as 2MB or 64packets; or a column."
    ),
]
Queue = Annotated[
    str | None, make_text_option("TIME", "A measured wait at half load, in place of --packet-size.")
]
Engine = Annotated[
    str | None, make_text_option("flow|packet", "Queueing formulas (the default), or every packet.")
]
RoundDuration = Annotated[
    str | None, make_text_option("50ms", "The time that the packet engine simulates in a round.")
]
Sources = Annotated[
    str | None, make_text_option("poisson|on-off", "How demands send their packets.")
]
Over = Annotated[str | None, make_text_option("80%", "List the links whose load passes this.")]
Policies = Annotated[
    str | None,
    make_text_option("A,B", "Policies with any options, such as ftpl:tuning=theory,tracker."),
]
Rounds = Annotated[int | None, make_text_option("T", "How many rounds.")]
Seeds = Annotated[int | None, make_text_option("N", "How many seeds to average over.")]
Tuning = Annotated[
    str | None,
    make_text_option("auto|theory", "Self-tuned, or the textbook's tuning for the horizon."),
]
Feedback = Annotated[
    str | None,
    make_text_option(
        "full|route|total", "What a round reveals: every link, its route's, or their sum."
    ),
]
Probes = Annotated[
    int | None, make_text_option("K", "How many more links a policy may measure a round.")
]
Lag = Annotated[
    str | None, make_text_option("ROUNDS", "How late feedback arrives; 0,5 is a sweep.")
]
Detect = Annotated[
    int | None,
    make_text_option("ROUNDS", "How long a failure goes unnoticed; by default 1 in a trace."),
]
Timeout = Annotated[
    float | None,
    make_text_option(
        "LOSS", "The charge for a lost round; by default ten times the best path's mean."
    ),
]
Regret = Annotated[
    str,
    make_text_option(
        "hindsight|prefix|clairvoyant",
        "Chart regret against the best path of the whole run, so far, or of each round.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Report = Annotated[Path | None, make_text_option("FILE.html", "Write an offline report.")]
Plot = Annotated[Path | None, make_text_option("FILE.png", "Write the charts as PNG, SVG or PDF.")]
Export = Annotated[
    Path | None, make_text_option("FILE.csv", "Write every figure as CSV or Parquet.")
]
Splits = Annotated[
    Path | None, make_text_option("FILE.csv", "Write each policy's split ratios in the last round.")
]
Workers = Annotated[int | None, make_text_option("N", "How many threads; by default one a core.")]
Scheduler = Annotated[str | None, make_text_option("ADDRESS", "Run on this Dask scheduler.")]
Out = Annotated[
    Path | None,
    make_text_option("DIR", "Keep finished runs here, and do only those that are missing."),
]


def get_set_options(**options: Any) -> dict[str, Any]:
    """The options that the user set, so that the library's defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None}


READING = {
    "delay": Annotated[
        str | None, make_text_option("ATTRIBUTE", "The edge attribute to use as delay, or none.")
    ],
    "capacity": Annotated[
        str | None, make_text_option("ATTRIBUTE", "The edge attribute to use as capacity, or none.")
    ],
    "metric": Annotated[
        str | None, make_text_option("ATTRIBUTE", "The IGP weight, or none to route by delay.")
    ],
    "directed": Annotated[
        bool | None,
        Option(
            "--directed/--undirected",
            help="Whether a table's rows are one-way.",
            show_default=False,
        ),
    ],
    "ends": Annotated[
        str | None,
        make_text_option(
            "FROM,TO",
            "The two columns of node names. Aim any option at one file as in --demands-ends.",
        ),
    ],
    "key": Annotated[
        str | None, make_text_option("COLUMN", "The column that tells parallel links apart.")
    ],
    "sheet": Annotated[str | None, make_text_option("NAME", "A workbook's sheet.")],
    "decimal": Annotated[str | None, make_text_option("MARK", "The decimal mark: point or comma.")],
    "time": Annotated[str | None, make_text_option("COLUMN", "A trace's time column.")],
    "value": Annotated[str | None, make_text_option("COLUMN", "A trace's latency column.")],
    "interval": Annotated[
        str | None, make_text_option("5min", "Average probes over rounds of this length.")
    ],
    "dates": Annotated[
        str | None, make_text_option("ORDER", "How to read 01/02/2024: day-first or month-first.")
    ],
    "missing": Annotated[
        str | None,
        make_text_option("MEANING", "An empty cell is unmeasured (the default) or down."),
    ],
    "zeros": Annotated[
        str | None, make_text_option("MEANING", "A zero is a cost, unmeasured or down.")
    ],
    "loss": Annotated[
        str | None, make_text_option("SCALE", "A column of packet loss: percent, fraction or none.")
    ],
    "unprobed": Annotated[
        str | None,
        make_text_option("ACTION", "Links never probed: error, drop, or use their delay."),
    ],
    "extra": Annotated[
        str | None, make_text_option("ACTION", "Probed links not in the network: error or ignore.")
    ],
    "where": Annotated[
        list[str] | None,
        make_text_option("COLUMN=A,B", "Read only these rows; != leaves them out."),
    ],
    "ignore": Annotated[
        list[str] | None, make_text_option("COLUMNS", "Read as if these were absent.")
    ],
    "units": Annotated[list[str] | None, make_text_option("COLUMN=UNIT", "A column's unit.")],
    "nodes": Annotated[
        str | None, make_text_option("FILE", "A table of nodes with their coordinates, or none.")
    ],
    "timezone": Annotated[str | None, make_text_option("ZONE", "The zone of local times.")],
    "repeats": Annotated[
        str | None, make_text_option("ACTION", "Rows of the same pair and time: sum or mean.")
    ],
}
AIMED_READING = {
    f"{kind}_{name}": Annotated[get_args(READING[name])[0], Option(hidden=True)]
    for kind, names in FILE_OPTIONS.items()
    for name in names
    if name not in (*MEASURE_OPTIONS, "directed")
}
"""Such as --demands-ends. The help of --ends describes them once."""


def add_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `graphs.Reading`, gathered in its `reading` argument."""

    @functools.wraps(command)
    def collect_options(**arguments: Any) -> None:
        reading = get_set_options(**{name: arguments.pop(name) for name in READING | AIMED_READING})
        for name in reading:
            if name.endswith("ends"):
                reading[name] = [column.strip() for column in reading[name].split(",")]
        command(**arguments, reading=reading)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        for name, hint in (READING | AIMED_READING).items()
    ]
    collect_options.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    collect_options.__annotations__ = {p.name: p.annotation for p in (*own, *shared)}
    return collect_options
