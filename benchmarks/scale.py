"""Times every tool and command on a small lab and on one 100 times its size, and prints the worst gaps first.

    python benchmarks/scale.py [--every N] [--limit SECONDS] [--only PATTERN] [--again] [--cpu]

`scale_labs.py` describes the labs. Building them takes about 20 minutes and 12 GB, once. Figures are kept in
the temp folder as they come, so a run that was stopped is carried on. A quick call is timed the second time
that it is made, when its imports and the process's caches are in place. The CLI's times are whole processes.
"""

import argparse
import json
import re
import statistics
from collections import defaultdict
from contextlib import closing

import scale_calls
import scale_labs
from scale_interfaces import INTERFACES

from fabsleuth import Workspace

FIGURES = scale_labs.HOME / "figures.jsonl"
GROWTH = scale_labs.COPIES["large"] / scale_labs.COPIES["small"]
QUICK_SECONDS, NOISE_SECONDS, SHOWN = 2, 0.05, 12


def calls_of(lab, home, left_out):
    with Workspace(home) as workspace:
        calls = [
            *scale_calls.tool_calls(workspace, left_out),
            *scale_calls.command_calls(workspace, left_out),
        ]
    calls += [*scale_calls.question_calls(), *scale_calls.page_calls(), *scale_calls.change_calls(lab)]
    # A call that is stopped takes its process's caches with it, so the long ones come last.
    return sorted(calls, key=lambda call: ", all" in call.label)


def chosen(calls, interface, options):
    calls = [call for call in calls if call.method in INTERFACES[interface].methods]
    if interface != "Python":
        tools = [call for call in calls if call.method == "tool" and ", all" not in call.label]
        calls = tools[:: options.every] + [call for call in calls if call.method != "tool"]
    return [call for call in calls if re.search(options.only, f"{interface} {call.label}")]


def measure(lab, options, figures, left_out):
    home = scale_labs.build(lab)
    calls = calls_of(lab, home, left_out)
    for name, kind in INTERFACES.items():
        with closing(kind(home)) as interface:
            for call in chosen(calls, name, options):
                if (lab, name, call.label) in figures and not options.again:
                    continue
                # A change that is cut short would leave work for the calls after it.
                limit = options.limit * (1 if call.repeatable else 20)
                taken = first = interface.time(call, limit)
                if call.repeatable and name != "CLI" and min(first["seconds"], first["cpu"]) < QUICK_SECONDS:
                    taken = interface.time(call, limit)
                row = {
                    "key": [lab, name, call.label],
                    "whole": call.whole,
                    "first": first["seconds"],
                    **taken,
                }
                figures[lab, name, call.label] = row
                with FIGURES.open("a", encoding="utf-8") as file:
                    print(json.dumps(row), file=file)


def show(title, ranked, most=SHOWN):
    print(f"\n{title}: {len(ranked) or 'none'}")
    for _, label, text in sorted(ranked, reverse=True)[:most]:
        print(f"  {label[:66]:68}{text}")


def report(figures, clock, left_out):
    def said(row):
        return f"{'over ' * ('stopped' in row)}{row[clock]:.2f} s"

    faster, piling, slowest, overheads = [], [], [], defaultdict(list)
    for (lab, interface, label), row in figures.items():
        small, python = figures.get(("small", interface, label)), figures.get((lab, "Python", label))
        if lab == "large" and small:
            entry = row[clock], f"{label} ({interface})", f"{said(small)} to {said(row)}"
            if row["whole"] and row[clock] > GROWTH * max(small[clock], 0.01):
                faster.append(entry)
            elif not row["whole"] and row[clock] > 1.5 * small[clock] + NOISE_SECONDS:
                piling.append((row[clock] - small[clock], *entry[1:]))
            slowest += [entry] * (interface == "Python" and row["whole"])
        if interface != "Python" and python:
            overheads[interface, lab].append((row[clock] - python[clock], label))
    show(f"Cost that grows faster than the work, which grows {GROWTH:g} times", faster)
    show("Calls about one thing that slow by over half as others pile up", piling, 3 * SHOWN)
    show("Calls over a whole lab, slowest first", slowest, 3 * SHOWN)
    print("\nTime added to Python's")
    for (interface, lab), added in sorted(overheads.items()):
        median, (most, label) = statistics.median(seconds for seconds, _ in added), max(added)
        print(
            f"  {interface}, {lab} lab, {len(added)} calls: median {median:.3f} s; most {most:.2f} s, {label}"
        )
    named = [(f"{label} ({interface}, {lab})", row) for (lab, interface, label), row in figures.items()]
    show(
        "Calls by the process's peak memory",
        [(r["bytes"], n, f"{r['bytes'] / 1e6:,.0f} MB") for n, r in named],
        6,
    )
    refused = {label: row["refusal"] for (_, _, label), row in figures.items() if row.get("refusal")}
    show("Refused", [(0, label, " ".join(text.split())[:90]) for label, text in refused.items()], None)
    for reason in dict.fromkeys(left_out.values()):
        print(f"Not timed, as {reason}: {', '.join(name for name in left_out if left_out[name] == reason)}")
    verdict = "missed" if faster or piling else "met"
    print(f"\nCost grows no faster than the work, and one lot is as quick among many: {verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--every", type=int, default=1, help="try every Nth tool by the CLI, REST and MCP")
    parser.add_argument("--limit", type=float, default=60, help="stop a call after so many seconds")
    parser.add_argument("--only", default="", help='a pattern for calls such as "REST get_job"')
    parser.add_argument("--lab", choices=list(scale_labs.COPIES), help="time only this lab")
    parser.add_argument("--again", action="store_true", help="time again what has a figure")
    parser.add_argument("--cpu", action="store_true", help="report CPU time, as for a busy machine")
    options = parser.parse_args()
    lines = FIGURES.read_text("utf-8").splitlines() if FIGURES.exists() else []
    figures, left_out = {tuple(row["key"]): row for row in map(json.loads, lines)}, {}
    for lab in [options.lab] if options.lab else scale_labs.COPIES:
        measure(lab, options, figures, left_out)
    report(figures, "cpu" if options.cpu else "seconds", left_out)


if __name__ == "__main__":
    main()
