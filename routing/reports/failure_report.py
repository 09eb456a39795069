"""The report of a ranking of failures."""

from __future__ import annotations

from graphs.validation import format_quantity
from routing.experiments.failures import Ranking, format_link_name
from routing.reports.builder import Finding, Report, Section, defer_charts
from routing.reports.tables import (
    Row,
    Table,
    append_unit,
    describe_links_over,
    format_number,
    format_percent,
    format_share,
)

MIN_LINK_ROWS = 5


def build_failure_report(ranking: Ranking, max_rows: int) -> Report:
    failure_table, *link_tables = build_failure_tables(ranking, max_rows)
    return Report(
        f"Failures on {ranking.network}",
        format_failure_headline(ranking),
        list_failure_findings(ranking),
        [
            Section("The network", [], ("map",), has_legend=False),
            Section("Failures", [failure_table], ("failures",), has_legend=False, is_summary=True),
            Section("Links", link_tables, ("links",), has_legend=False),
        ],
        defer_charts("load_charts:draw_failure_charts", ranking),
        ranking.to_export_frames,
        unit=ranking.unit,
        assumptions=ranking.assumptions,
        configuration=ranking.configuration,
    )


def format_failure_headline(ranking: Ranking) -> str:
    kinds = ", ".join(ranking.configuration["fail"])
    headline = (
        f"{ranking.network}, {ranking.scope}: "
        f"{format_quantity(len(ranking.links), 'single failure')} "
        f"({kinds}); static routes by {ranking.metric}"
    )
    if ranking.traffic and _is_series(ranking):
        headline += f"; {ranking.traffic.rounds:,} matrices"
    return headline


def list_failure_findings(ranking: Ranking) -> list[Finding]:
    findings = [_find_worst_failure(ranking)]
    worst = ranking.links[0]
    if ranking.normal:
        findings += [_find_busiest_link(ranking), _describe_baseline(ranking, ranking.normal)]
    elif not _count_lossy_failures(ranking) and (worst["mean_loss_change"] or 0) > 0:
        change = f"{format_number(worst['mean_loss_change'], 3, sign=True)} {ranking.unit}".rstrip()
        name = worst["failure"]
        text = f"That of {name} changes latency most, by {change}, as a mean over the policies."
        values = {name: worst["mean_loss_change"]}
        findings.append(Finding("slowest_failure", text, "mean_loss_change", values, name))
    return findings


def _find_worst_failure(ranking: Ranking) -> Finding:
    worst = ranking.links[0]
    normal = ranking.normal or {"cut_off": 0, "dropped": 0}
    has_baseline_loss = bool(_describe_losses(normal))
    if count := _count_lossy_failures(ranking):
        verb = "loses" if count == 1 else "lose"
        if has_baseline_loss:
            verb += " more"
        losses = _describe_losses(worst)
        if normal["cut_off"] and worst["cut_off"]:
            losses = f"a further {losses}"
        text = (
            f"{count:,} of the {len(ranking.links):,} failures {verb} traffic. "
            f"The worst is that of {worst['failure']}: "
            f"{losses}{_describe_loss_time(ranking, worst)}."
        )
    elif has_baseline_loss:
        text = "No failure loses more traffic than is lost already."
    else:
        text = "No failure loses any traffic."
    values = {key: worst[key] for key in ("cut_off", "dropped")}
    return Finding("worst_failure", text, values=values, subject=worst["failure"])


def _find_busiest_link(ranking: Ranking) -> Finding:
    row = ranking.loads[0]
    load = f"is at {format_percent(row['worst'])} with nothing down"
    if row["failure"]:
        load = (
            f"goes from {format_percent(row['normal'])} to {format_percent(row['worst'])} "
            f"when {row['failure']} fails"
        )
    link = format_link_name(row["link"], "->")
    text = f"{_describe_links_over(ranking)}. The busiest, {link}, {load}"
    values = {key: row[key] for key in ("normal", "worst")}
    return Finding(
        "busiest_link", f"{text}{_describe_time(ranking, row)}.", "utilisation", values, link
    )


def _describe_baseline(ranking: Ranking, normal: Row) -> Finding:
    link = format_link_name(normal["busiest_link"], "->")
    if losses := _describe_losses(normal):
        text = f"With nothing down, {losses}{_describe_loss_time(ranking, normal)}."
    else:
        text = (
            "With nothing down, no traffic is dropped, and the busiest link is "
            f"{link}, at {format_percent(normal['utilisation'])}."
        )
    values = {key: normal[key] for key in ("cut_off", "dropped", "utilisation")}
    return Finding("baseline", text, values=values, subject=link)


def build_failure_tables(ranking: Ranking, most: int) -> list[Table]:
    rows = ranking.links[:most]
    title = f"The {len(rows):,} worst failures" if ranking.links[most:] else "Failures, by harm"
    title += f"; {_count_lossy_failures(ranking):,} of {len(ranking.links):,} lose traffic"
    if not ranking.normal:
        return [_build_policy_table(ranking, rows, title)]
    is_series = _is_series(ranking)
    header = ["failure", "busiest link", "its load", "cut off", "dropped"]
    header += [append_unit("Δ mean", ranking.unit), "Δ worst demand"]
    if is_series:
        header += ["undelivered", "when"]
    cells = []
    for row in [{"failure": "(nothing down)", **ranking.normal}, *rows]:
        row_cells = [
            row["failure"],
            format_link_name(row["busiest_link"], "->"),
            format_percent(row["utilisation"]),
            format_share(row["cut_off"]),
            format_share(row["dropped"]),
            format_number(row["mean_loss_change"], 3, sign=True),
            format_number(row["worst_change"], 3, sign=True),
        ]
        if is_series:
            row_cells += [format_share(row["undelivered"]), _format_time(row)]
        cells.append(row_cells)
    note = "Ranked by the traffic cut off or dropped, and then by load. "
    if is_series:
        note += "Each figure is its own worst over the rounds. "
        note += "Undelivered is the most that is cut off or dropped in one round, which is when. "
    note += "Δ is the change in latency of the traffic that still arrives."
    if ranking.normal["cut_off"]:
        note += " Traffic that never has a path counts only in the first row."
    return [
        Table(title, header, cells, [note], text_columns=2, shown=11),
        _build_link_table(ranking, most),
    ]


def _build_link_table(ranking: Ranking, most: int) -> Table:
    past = sum(row["over"] for row in ranking.loads)
    rows = ranking.loads[: min(max(past, MIN_LINK_ROWS), most)]
    when = ["when"] if _is_series(ranking) else []
    cells = [
        [
            format_link_name(row["link"], "->"),
            row["failure"] or "(nothing down)",
            format_percent(row["normal"]),
            format_percent(row["worst"]),
            *(_format_time(row) for _ in when),
        ]
        for row in rows
    ]
    title = _describe_links_over(ranking) + (
        f"; the {len(rows):,} busiest" if len(rows) != past else ""
    )
    note = (
        "A link's load is what it would carry if nothing were dropped, over its capacity. "
        "Each direction counts as a link."
    )
    header = ["link", "worst failure", "normal load", "worst load", *when]
    return Table(title, header, cells, [note], text_columns=2, shown=10)


def _build_policy_table(ranking: Ranking, rows: list[Row], title: str) -> Table:
    changes = [f"Δ {append_unit(policy['label'], ranking.unit)}" for policy in rows[0]["policies"]]
    cells = [
        [
            row["failure"],
            format_share(row["cut_off"]),
            format_share(row["dropped"]),
            *(
                format_number(own["mean_loss_change"], 3, sign=True)
                for own in [row, *row["policies"]]
            ),
        ]
        for row in rows
    ]
    note = (
        "Each failure lasts the second half of the run. Δ is its change in mean latency. "
        "What it drops, and Δ mean, are means over the policies."
    )
    header = ["failure", "cut off", "dropped", "Δ mean", *changes]
    return Table(title, header, cells, [note], shown=10)


def _count_lossy_failures(ranking: Ranking) -> int:
    normal_drops = ranking.normal["dropped"] if ranking.normal else 0
    return sum(row["cut_off"] + row["dropped"] > normal_drops + 1e-9 for row in ranking.links)


def _describe_links_over(ranking: Ranking) -> str:
    past = describe_links_over(sum(row["over"] for row in ranking.loads), ranking.over or 0)
    return f"{past} under {'any' if past.startswith('No') else 'some'} failure"


def _describe_losses(row: Row) -> str:
    amounts = [
        f"{format_share(row[k])} is {k.replace('_', ' ')}" for k in ("cut_off", "dropped") if row[k]
    ]
    return " and ".join(amounts).replace(" is ", " of the traffic is ", 1)


def _is_series(ranking: Ranking) -> bool:
    return bool(ranking.traffic and (ranking.traffic.rounds or 0) > 1)


def _format_time(row: Row) -> str:
    return row["time"] or f"round {row['round']:,}"


def _describe_time(ranking: Ranking, row: Row) -> str:
    return f", {'at' if row['time'] else 'in'} {_format_time(row)}" if _is_series(ranking) else ""


def _describe_loss_time(ranking: Ranking, row: Row) -> str:
    """In a series, `cut_off` and `dropped` may peak in different rounds; `round` is their sum's."""
    time = _describe_time(ranking, row)
    if time and row["cut_off"] and row["dropped"]:
        return f", each in its own worst round; their sum is highest{time.removeprefix(',')}"
    return time
