"""The commands. Each builds the library's own objects, and prints what they return."""

import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import routing
from graphs.validation import make_unknown_name_error
from routing.cli import options as o
from routing.cli.options import add_reading_options, get_set_options
from routing.cli.terminal import (
    announce_compiling,
    collect_outputs,
    present_experiment,
    present_results,
    print_message,
    show_json,
    show_notes,
    show_progress,
    show_report,
    show_table,
)
from routing.reports.tables import Table


@add_reading_options
def compare(
    network: o.NetworkName,
    source: o.Source = None,
    target: o.Target = None,
    all_pairs: Annotated[
        bool, Option("--all-pairs", help="Average over every pair of nodes.")
    ] = False,
    losses: o.Losses = None,
    demands: o.Demands = None,
    policies: o.Policies = None,
    rounds: o.Rounds = None,
    seeds: o.Seeds = None,
    tuning: o.Tuning = None,
    feedback: o.Feedback = None,
    probes: o.Probes = None,
    lag: o.Lag = None,
    detect: o.Detect = None,
    timeout: o.Timeout = None,
    packet_size: o.PacketSize = None,
    buffer: o.Buffer = None,
    queue: o.Queue = None,
    as_json: o.AsJson = False,
    report: o.Report = None,
    plot: o.Plot = None,
    export: o.Export = None,
    regret: o.Regret = "hindsight",
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    out: o.Out = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Compare policies on one network, under the same losses."""
    outputs = collect_outputs(export=export, report=report, plot=plot, out=out)
    chosen = get_set_options(
        losses=losses, policies=policies, rounds=rounds, seeds=seeds, tuning=tuning
    )
    chosen |= get_set_options(
        feedback=feedback, probes=probes, lag=lag, detect=detect, timeout=timeout
    )
    chosen |= get_set_options(demands=demands)
    chosen |= get_set_options(packet_size=packet_size, buffer=buffer, queue=queue)
    experiment = routing.Experiment(
        network, source, target, pairs="all" if all_pairs else None, reading=reading, **chosen
    )
    present_experiment(
        experiment, as_json, outputs, regret, workers=workers, scheduler=scheduler, out=out
    )


@add_reading_options
def load(
    network: o.NetworkName,
    demands: o.Demands = None,
    policies: o.Policies = None,
    share: Annotated[
        str | None,
        o.make_text_option(
            "S", "How much of each demand adapts, such as 50%; 0.25,0.5,1 is a sweep."
        ),
    ] = None,
    rounds: o.Rounds = None,
    over: o.Over = None,
    engine: o.Engine = None,
    round_duration: o.RoundDuration = None,
    sources: o.Sources = None,
    packet_size: o.PacketSize = None,
    buffer: o.Buffer = None,
    queue: o.Queue = None,
    losses: Annotated[
        str | None,
        o.make_text_option(
            "traffic:OPTIONS", "Such as traffic:load=0.9, or swing=0.6 for a daily cycle."
        ),
    ] = None,
    seeds: o.Seeds = None,
    tuning: o.Tuning = None,
    lag: o.Lag = None,
    timeout: Annotated[
        float | None, o.make_text_option("LOSS", "The charge for traffic that is not delivered.")
    ] = None,
    as_json: o.AsJson = False,
    report: o.Report = None,
    plot: o.Plot = None,
    export: o.Export = None,
    splits: o.Splits = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    out: o.Out = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Route all demands with each policy, round by round, and load the links."""
    outputs = collect_outputs(export=export, splits=splits, report=report, plot=plot, out=out)
    chosen = get_set_options(
        demands=demands, policies=policies, share=share, rounds=rounds, over=over
    )
    chosen |= get_set_options(losses=losses, seeds=seeds, tuning=tuning, lag=lag, timeout=timeout)
    chosen |= get_set_options(packet_size=packet_size, buffer=buffer, queue=queue)
    chosen |= get_set_options(engine=engine, round_duration=round_duration, sources=sources)
    experiment = routing.Experiment(network, pairs="demands", reading=reading, **chosen)
    present_experiment(experiment, as_json, outputs, workers=workers, scheduler=scheduler, out=out)


def run(
    scenario: Annotated[Path, Argument(metavar="SCENARIO.toml", help="A scenario file.")],
    demands: o.Demands = None,
    rounds: o.Rounds = None,
    seeds: o.Seeds = None,
    engine: o.Engine = None,
    round_duration: o.RoundDuration = None,
    sources: o.Sources = None,
    packet_size: o.PacketSize = None,
    buffer: o.Buffer = None,
    queue: o.Queue = None,
    as_json: o.AsJson = False,
    report: o.Report = None,
    plot: o.Plot = None,
    export: o.Export = None,
    splits: o.Splits = None,
    regret: o.Regret = "hindsight",
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    out: o.Out = None,
) -> None:
    """Run a scenario file: a what-if study or a sweep."""
    outputs = collect_outputs(export=export, splits=splits, report=report, plot=plot, out=out)
    chosen = get_set_options(demands=demands, rounds=rounds, seeds=seeds)
    chosen |= get_set_options(packet_size=packet_size, buffer=buffer, queue=queue)
    chosen |= get_set_options(engine=engine, round_duration=round_duration, sources=sources)
    experiment = routing.load_scenario(scenario, **chosen)
    present_experiment(
        experiment, as_json, outputs, regret, workers=workers, scheduler=scheduler, out=out
    )


@add_reading_options
def failures(
    network: o.NetworkName,
    demands: o.Demands = None,
    fail: Annotated[
        str, Option(metavar="links,nodes,groups", help="What fails; groups share a risk (srlg).")
    ] = "links",
    over: o.Over = None,
    packet_size: o.PacketSize = None,
    buffer: o.Buffer = None,
    queue: o.Queue = None,
    source: o.Source = None,
    target: o.Target = None,
    losses: o.Losses = None,
    policies: o.Policies = None,
    rounds: o.Rounds = None,
    seeds: o.Seeds = None,
    top: Annotated[int, Option(metavar="N", min=1, help="How many rows to show in a table.")] = 20,
    as_json: o.AsJson = False,
    report: o.Report = None,
    plot: o.Plot = None,
    export: o.Export = None,
    workers: o.Workers = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Fail each link, node or shared-risk group in turn, and rank them by the harm done.

    The harm is to all demands on static routes or, given a pair or policies, to those policies.
    """
    outputs = collect_outputs(export=export, report=report, plot=plot)
    chosen = get_set_options(source=source, target=target, losses=losses, policies=policies)
    chosen |= get_set_options(demands=demands, over=over, rounds=rounds, seeds=seeds)
    chosen |= get_set_options(packet_size=packet_size, buffer=buffer, queue=queue)
    with show_progress() as progress:
        ranking = routing.rank_failures(
            network, fail=fail, workers=workers, progress=progress, reading=reading, **chosen
        )
    present_results(ranking, as_json, outputs, top)


@add_reading_options
def scaling(
    networks: Annotated[
        list[str] | None,
        Argument(
            metavar="[NETWORK]...",
            help="A family (grid-dag, grid, layered, parallel, random-dag) or your own networks.",
            show_default=False,
        ),
    ] = None,
    vary: Annotated[
        str, Option(metavar="size|rounds", help="Time against size, or regret against rounds.")
    ] = "size",
    source: o.Source = None,
    target: o.Target = None,
    losses: o.Losses = None,
    demands: o.Demands = None,
    policies: o.Policies = None,
    rounds: Annotated[
        int | None,
        Option(metavar="T", help="Rounds a run, or the longest horizon.", show_default=False),
    ] = None,
    seeds: o.Seeds = None,
    tuning: o.Tuning = None,
    budget: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Stop each run after this long (1.5).", show_default=False),
    ] = None,
    as_json: o.AsJson = False,
    plot: o.Plot = None,
    *,
    reading: dict[str, Any],
) -> None:
    """What a round costs as the number of paths explodes, and what regret it buys."""
    collect_outputs(plot=plot)
    from routing.experiments.records import get_versions, to_json_value
    from routing.experiments.scaling import scale_rounds, scale_size

    studies: dict[str, Any] = {"size": scale_size, "rounds": scale_rounds}
    if vary not in studies:
        raise make_unknown_name_error("value for --vary", vary, studies)
    chosen = get_set_options(
        source=source,
        target=target,
        losses=losses or (demands and "traffic"),
        demands=demands,
        policies=policies,
        rounds=rounds,
        seeds=seeds,
        tuning=tuning,
        budget=budget,
    )
    with show_progress() as progress:
        study = studies[vary](*networks or (), progress=progress, reading=reading, **chosen)
    if as_json:
        show_json(to_json_value({**vars(study), "versions": get_versions()}))
    else:
        show_report(study)
    if plot:
        routing.reports.plot(study, plot)


@add_reading_options
def info(
    network: o.NetworkName,
    source: o.Source = None,
    target: o.Target = None,
    losses: Annotated[
        str | None,
        Option(metavar="FILE", help="A trace to match to the network.", show_default=False),
    ] = None,
    demands: o.Demands = None,
    as_json: o.AsJson = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Say what was understood from a network or a trace."""
    announce_compiling()
    from routing.experiments.models import find_adjacent_demands
    from routing.reports.description import describe_network, format_description

    facts = describe_network(
        network, source, target, losses, reading, None if demands == "none" else demands
    )
    for file in () if demands or facts["demands"] else find_adjacent_demands(network) or ():
        facts["notes"].append(f"{file.name} lies beside the network, and gives its demands")
    if as_json:
        return show_json(facts)
    for heading, text in format_description(facts):
        print_message(f"{heading:<12}{text}")
    return show_notes("Derived or assumed", facts["notes"])


def list_names(
    text: Annotated[
        str | None,
        Argument(
            metavar="[TEXT]",
            help="List the catalogue's keys that contain this.",
            show_default=False,
        ),
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """List the policies, the kinds of losses and the networks."""
    from graphs import catalogue, generators
    from routing.registry import LOSSES, NETWORK_POLICIES, POLICIES

    keys = [
        key
        for key in catalogue.names()
        if text in (None, "networks") or str(text).lower() in key.lower()
    ]
    groups = {
        group: [key for key in keys if key.startswith(f"{group}/")] for group in catalogue.GROUPS
    }
    named = {
        "policies": {name: entry.summary for name, entry in POLICIES.items()},
        "network policies": {name: entry.summary for name, entry in NETWORK_POLICIES.items()},
        "losses": {name: entry.summary for name, entry in LOSSES.items()}
        | {"FILE": "replay a trace, or a series of demands"},
        "generators": {
            example: str(make.__doc__).rstrip(".")
            for make, example in generators.GENERATORS.values()
        },
        "catalogue": {
            members[0]: f"and {len(members) - 1} more: {catalogue.GROUPS[group]}"
            for group, members in groups.items()
            if members
        },
    }
    if text in named:
        named = {title: entries for title, entries in named.items() if title.endswith(str(text))}
    elif text is not None:
        if not keys:
            raise make_unknown_name_error("network", text, catalogue.names(), most=4)
        return show_json({"networks": keys}) if as_json else print(*keys, sep="\n")
    if as_json:
        return show_json({**named, "networks": keys})
    for title, entries in named.items():
        show_table(
            Table("", [title, ""], [list(entry) for entry in entries.items()], text_columns=2)
        )
    print_message("")
    return print_message("`routing list TEXT` lists the catalogue's keys that contain TEXT.", "dim")


def compile_code() -> None:
    """Compile everything now, such as in a container's image, so that no later run waits."""
    announce_compiling()
    began = time.perf_counter()
    routing.compile_all()
    print_message(f"The compiled code is ready, after {time.perf_counter() - began:.0f} s.")
