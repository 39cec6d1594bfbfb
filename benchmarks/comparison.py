"""The planners against the usual designs, on one real model, one simulated lab and the same questions.

Needs FABSLEUTH_MODEL and FABSLEUTH_MODEL_URL; `make compare` installs LangChain and runs it. It carries on
after a stop. The arms run one after another, so that none gains from another's prompts in the server's cache.
"""

import argparse
import os
import platform
import tempfile
from pathlib import Path

import usual_design

from fabsleuth import Workspace
from fabsleuth.agent.planners import PLANNERS
from fabsleuth.evaluation import suite
from fabsleuth.evaluation.judge import judge_of
from fabsleuth.evaluation.report import write_report
from fabsleuth.evaluation.results import Journal, digest
from fabsleuth.evaluation.runner import asking, run_cases
from fabsleuth.evaluation.statistics import agreement, summarise

USUAL = "LangChain ReAct, SQL and search"
BASELINES = {
    USUAL: usual_design.sql_and_retrieval,
    "LangChain ReAct, our tools": usual_design.fabsleuths_tools,
    "Bare model": usual_design.bare_model,
}
ARMS = dict(zip(("usual", "tools", "bare"), BASELINES, strict=True)) | {name: name for name in PLANNERS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arms", nargs="*", help=f"by default all of {', '.join(ARMS)}")
    parser.add_argument("--seed", type=int, default=4)
    parser.add_argument("--questions", type=int, default=40)
    parser.add_argument("--judge", action="store_true", help="have the judge grade these arms' answers too")
    parser.add_argument("--out", type=Path, default=Path("comparison"))
    options = parser.parse_args()
    if unknown := set(options.arms) - ARMS.keys():
        parser.error(f"no arm is called {', '.join(unknown)}")

    with tempfile.TemporaryDirectory() as temp, Workspace(Path(temp, "workspace")) as workspace:
        model = usual_design.endpoint(workspace)
        folder = options.out / f"{model.name.replace(':', '-').replace('/', '-')}-seed-{options.seed}"
        built = suite.build(Path(temp, "files"), options.seed)
        workspace.ingest(*built.files)
        workspace.ask("What is loaded?", planner="playbook")
        cases = built.cases[: options.questions]
        for arm in (ARMS[name] for name in options.arms or ARMS):
            agent = BASELINES[arm](workspace) if arm in BASELINES else asking(workspace, arm)
            run_cases(cases, {arm: agent}, folder, progress=show_progress)
            if options.judge:
                run_cases(cases, {arm: agent}, folder, judge_of(workspace.lab))

    asked = set(map(digest, cases))
    rows = [row for row in Journal(folder).read() if row.case in asked]
    rows.sort(key=lambda row: list(ARMS.values()).index(row.arm))
    facts = {"Model": str(model), "Machine": f"{platform.machine()}, {os.cpu_count()} processors"}
    write_report(
        rows, folder / "report.html", facts, ["The lab is simulated, and the questions model-written."]
    )
    show(rows)
    print(f"\nRows and report: {folder}")


def show_progress(arm, done, total):
    print(f"{arm}: {done} of {total}".ljust(60), end="\r", flush=True)


def show(rows):
    arms = {arm.arm: arm for arm in summarise(rows) if arm.cases}
    print(
        "\n| Agent | Questions | Right, % (95 % interval) | Wrong | Unsupported | Seconds | Tokens | Calls |"
    )
    print("|---" * 8 + "|")
    for arm in arms.values():
        print(
            f"| {arm.arm} | {arm.cases} | {arm.right_pct:.0f} ({arm.low_pct:.0f} to {arm.high_pct:.0f}) "
            f"| {arm.wrong} | {arm.unsupported} | {seconds(arm):.1f} | {tokens(arm):,.0f} "
            f"| {arm.median_model_calls:g} |"
        )
    if judged := agreement(rows):
        kappa = "undefined" if judged.kappa is None else f"{judged.kappa:.2f}"
        print(f"\nThe judge agrees on {judged.agreed_pct:.0f} % of {judged.judged}; kappa {kappa}.")
    if not {USUAL, "react", "playbook"} <= arms.keys():
        return
    react, usual, playbook = arms["react"], arms[USUAL], arms["playbook"]
    targets = {
        "twice the usual design's share of right answers": react.right_pct >= 2 * usual.right_pct,
        "at most half its time": seconds(react) <= seconds(usual) / 2,
        "at most half its tokens": tokens(react) <= tokens(usual) / 2,
        "a median of at most 3 model calls": react.median_model_calls <= 3,
        "no unsupported figure": not react.unsupported,
        "no worse than playbook": react.right >= playbook.right and react.wrong <= playbook.wrong,
    }
    print(
        "", *(f"react, {target}: {'met' if met else 'missed'}" for target, met in targets.items()), sep="\n"
    )


def seconds(arm):
    return arm.seconds / arm.cases


def tokens(arm):
    return (arm.input_tokens + arm.output_tokens) / arm.cases


if __name__ == "__main__":
    main()
