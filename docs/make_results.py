"""Fills the manual's tables of measurements from benchmarks/results/. Run it as `python docs/make_results.py`.

A page asks for a table with two lines, and whatever stands between them is replaced:

    <!-- table: scores mujoco auto -->
    <!-- end -->

    scores SUITE [ROW...]       every seed of each row, from benchmarks/results/SUITE/results.json
    pooled SUITE [ROW...]       each variant's IQM, median and mean across environments, with 95% intervals
    handed_over SUITE           the return of each timed run's own policy, beside its scale
    headline                    the README's few figures, from the same results
    throughput [WORKLOAD...]    and the other names in TABLES, from benchmarks/results/*.json

A ROW or a WORKLOAD is a name or a pattern such as `dqn-*`, and `!auto` leaves one out. Without any, all are shown.
Scores on Atari games are human-normalised, and others are scaled if their suite has a scale for them. Rows and seeds
that have not run are left out, and the table says so.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import mean, median
from typing import Any

from rlkit.migrations.results import migrate
from rlkit.system.estimates import Estimate
from rlkit.tools.bench import atari57, statistics
from rlkit.tools.bench.labels import Entry, labels

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results"
PAGES = [ROOT / "README.md", ROOT / "docs/results.md"]
MARKED = re.compile(r"^(<!-- table: ([^\n]+?) -->\n)(?:(?!<!-- table).*\n)*?(<!-- end -->)$", re.M)
SIDES = ("rlkit", "SB3", "SBX", "RLtools")
# The README's tasks, each with its suite and its case.
HEADLINE = {
    "CartPole": ("discrete", "cartpole"),
    "HalfCheetah": ("mujoco", "auto HalfCheetah-v5"),
    "Walker2d": ("mujoco", "auto Walker2d-v5"),
    "Breakout": ("atari", "auto ALE/Breakout-v5"),
}


def read(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text("utf-8"))


def is_chosen(names: Sequence[str], patterns: Sequence[str]) -> bool:
    def matches(some: Iterable[str]) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in some for name in names)

    wanted = [pattern for pattern in patterns if not pattern.startswith("!")]
    return matches(wanted or ["*"]) and not matches(pattern[1:] for pattern in patterns if pattern.startswith("!"))


def table(rows: Sequence[dict[str, str]]) -> str:
    """Markdown, with a column for each title under which some row has text."""
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    lines = [titles, *([re.sub(r"(?<![^\s(])-(?=\d)", "−", row[title]) for title in titles] for row in rows)]
    header, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([header, "|---" * len(titles) + "|", *body])


def number(value: float) -> str:
    """Whole from 100 up, and otherwise three significant digits."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def count(steps: float) -> str:
    return f"{steps / 1e6:.3g}M" if steps >= 999_500 else f"{steps / 1e3:.3g}k" if steps >= 1000 else f"{steps:g}"


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.1f} min"


# Suites.


def cases(suite: str, patterns: Sequence[str]) -> list[Entry]:
    found = migrate(read(f"{suite}/results"))["cases"] if (RESULTS / suite / "results.json").exists() else []
    labelled = [case | {"label": label} for case, label in zip(found, labels(found))]
    return [case for case in labelled if is_chosen([case["name"], case["row"]], patterns)]


def scaled_scores(case: Entry) -> tuple[str, list[float]]:
    """The name of the case's scale, and its last policies' scores on it."""
    human = atari57.human_scale(case["env"])
    scale = human or case["scale"]
    return "Human-normalised" if human else "Scaled", statistics.scores(case, scale=scale) if scale else []


def seeds(case: Entry, done: Sequence[int]) -> str:
    in_a_row = len(done) > 2 and list(done) == list(range(done[0], done[-1] + 1))
    text = f"{done[0]}–{done[-1]}" if in_a_row else ", ".join(map(str, done))
    failed = {run["seed"] for run in case["runs"]} - set(done)
    lacking = {"failed": failed, "not run": set(case["seeds"]) - set(done) - failed}
    return text + "".join(f" ({', '.join(map(str, sorted(x)))} {why})" for why, x in lacking.items() if x)


def scores(suite: str, *patterns: str) -> str:
    rows, unscored = [], []
    for case in cases(suite, patterns):
        if not (runs := [run for run in case["runs"] if "error" not in run]):
            unscored.append(f"`{case['name']}`")
            continue
        steps, (scale, scaled) = [count(run["steps"]) for run in runs], scaled_scores(case)
        rows.append(
            {
                "Row": f"`{case['name']}`",
                "Seeds": seeds(case, [run["seed"] for run in runs]),
                "Last policy": "; ".join(number(run["last"]) for run in runs),
                **{x: f"{mean(scaled):.2f}" if scaled and x == scale else "" for x in ("Scaled", "Human-normalised")},
                "Success rate": "; ".join(f"{run['success']:.0%}" for run in runs if "success" in run),
                "Best policy": "; ".join(
                    number(run["best"]) for run in runs if case["settings"].get("eval_every") != 0
                ),
                "Steps": "; ".join(steps) if len(set(steps)) > 1 else steps[0],
                "Wall time": "; ".join(duration(run["seconds"]) for run in runs),
                "Published": case["published"],
            }
        )
    if not rows:
        return "No results yet."
    return table(rows) + (f"\n\nNo results yet for {', '.join(unscored)}." if unscored else "")


def pooled(suite: str, *patterns: str) -> str:
    groups: dict[tuple[str, str], list[list[float]]] = {}
    for case in cases(suite, patterns):
        scale, scaled = scaled_scores(case)
        if scaled:
            groups.setdefault((case["label"], scale), []).append(scaled)
    rows = []
    for (label, scale), strata in groups.items():
        row = {"Variant": f"`{label}`", "Last policies": scale, "Environments": str(len(strata))}
        row["Runs"] = str(sum(map(len, strata)))
        for title in ("IQM", "Median", "Mean"):
            value, interval = statistics.estimate(strata, title.lower()).values()
            row[title] = f"{value:.2f}" + (" ({:.2f} to {:.2f})".format(*interval) if interval else "")
        rows.append(row)
    return table(rows) if rows else "No results yet."


# The scripts in benchmarks/.


def to_score() -> str:
    tasks = {"dqn": "DQN to 475 on CartPole", "ddpg": "DDPG to -200 on Pendulum"}
    rows = []
    for agent, result in read("to_score").items():
        row = {"Task": tasks[agent]}
        for side, runs in result["runs"].items():
            short = sum(not run["reached"] for run in runs)
            row[side] = f"{median(run['seconds'] for run in runs):.1f} s" + (f" ({short} unfinished)" if short else "")
        rows.append(row | {"Against the faster peer": f"{result['ratio']:.1f}×"})
    return table(rows)


def equal_time() -> str:
    return table(
        [
            dict(zip(("Task", "Agent"), name.split(", ")))
            | {"Seed": str(run["seed"]), "Last policy": number(run["last"])}
            | {"Steps": count(run["steps"]), "Time": duration(run["seconds"])}
            for name, run in read("equal_time").items()
        ]
    )


def workloads(file: str, patterns: Sequence[str]) -> list[tuple[str, dict[str, Any]]]:
    """In order of their environments."""
    found = [(name, result) for name, result in read(file).items() if "-" in name and is_chosen([name], patterns)]
    return sorted(found, key=lambda item: item[0].split("-")[::-1])


def throughput(*patterns: str) -> str:
    rows = []
    for name, result in workloads("throughput", patterns):
        medians, ratio, ratios = result["medians"], result["ratio"], result["ratios"]
        row = {side: f"{medians[side]['steps_per_second']:,.0f}" if side in medians else "" for side in SIDES}
        row["Ratio"] = f"{ratio:.{1 if ratio >= 1 else 2}f}×"
        rows.append({"Workload": name, **row, "Range of the rounds": f"{min(ratios):.2f}–{max(ratios):.2f}"})
    return table(rows)


def batched() -> str:
    rows = []
    for name, result in read("batched").items():
        medians, ratios = result["medians"], {key: median(x) for key, x in result["ratios"].items()}
        row = {side: f"{medians[side]:,.0f}" if side in medians else "" for side in SIDES[:3]}
        row["Ratio to the faster peer"] = f"{ratios['peers']:.1f}×" if "peers" in ratios else ""
        row["The simulator alone"] = f"{medians['simulator']:,.0f}"
        rows.append({"Workload": name, **row, "Fraction of that": f"{ratios['simulator']:.2f}"})
    return table(rows)


def checks() -> str:
    envs, runs = read("check_envs").values(), {}
    for name, result in read("check_runs").items():
        runs.setdefault(name.partition(":")[0], []).append(result)
    healthy, scores = runs.pop("healthy"), runs.pop("bias")
    planted = [code in result["codes"] for code, results in runs.items() for result in results]
    counts = {
        "Well-known environments with a false alarm": [bool(result["false_alarms"]) for result in envs],
        "Runs whose planted fault is found": planted,
        "Healthy runs with a finding": [bool(result["codes"]) for result in healthy],
    }
    rows = [{"Measure": title, "Result": f"{sum(x)} of {len(x)}"} for title, x in counts.items()]
    excess = Estimate.of([result["reported"] - result["fresh"] for result in scores])
    title = f"The reported score minus that of 1,000 fresh episodes, over {len(scores)} seeds"
    rows.append({"Measure": title, "Result": str(excess)})
    return table(rows)


def options() -> str:
    rows = []
    for name, result in workloads("throughput", ()):
        for flags, option in result.get("options", {}).items():
            row = {"Workload": name, "Flags": f"`{flags}`"}
            row["rlkit"] = f"{result['medians'][flags]['steps_per_second']:,.0f}"
            row["Ratio to the faster peer in float32"] = f"{option['ratio']:.1f}×"
            rows.append(row | {"Range of the rounds": f"{min(option['ratios']):.2f}–{max(option['ratios']):.2f}"})
    return table(rows) if rows else "No results yet."


def footprint(*patterns: str) -> str:
    columns = {
        "Seconds to start": ("start_seconds", ".1f"),
        "Peak MB": ("megabytes", ",.0f"),
        "Private MB": ("private_megabytes", ",.0f"),
    }
    rows = []
    for name, result in workloads("throughput", patterns):
        medians = [result["medians"][side] for side in SIDES[:3] if side in result["medians"]]
        row = {title: "; ".join(format(x[key], form) for x in medians) for title, (key, form) in columns.items()}
        rows.append({"Workload": name} | {f"{title}: rlkit; SB3; SBX": text for title, text in row.items()})
    return table(rows)


def breakdown() -> str:
    parts = ("environment", "acting", "learning", "rest", "floor_of_learning")
    return table(
        [
            {"Workload": name} | {part.replace("_", " ").capitalize(): number(result[part]) for part in parts}
            for name, result in workloads("breakdown", ())
        ]
    )


def acting() -> str:
    measures = {
        "One action": ("act_us", "{:.0f} µs"),
        "From a cold start to the first action": ("cold_start_s", "{:.2f} s"),
        "Peak memory by then": ("peak_mib", "{:.0f} MiB"),
    }
    rows, results = [], read("acting")
    for title, (key, form) in measures.items():
        ours, theirs, ratio = (results[key][side] for side in ("rlkit", "sb3", "ratio"))
        rows.append({"": title, "rlkit": form.format(ours), "SB3": form.format(theirs), "Ratio": f"{ratio:.1f}"})
    return table(rows)


def exports() -> str:
    return table(
        [
            {"Runtime": name, "One action": f"{side['microseconds']:.1f} µs", "File": f"{side['bytes'] / 1000:.0f} kB"}
            for name, side in read("exports")["sides"].items()
        ]
    )


def by_seed(file: str, key: str, title: str) -> str:
    """A row for each task and score of a script's runs, with every seed."""
    groups: dict[tuple[str, str, str], dict[int, float]] = {}
    for run in json.loads((RESULTS / f"{file}.json").read_text("utf-8")):
        for name, score in run["scores"].items():
            groups.setdefault((run[key], run["time"], name), {})[run["seed"]] = score
    rows = []
    for (task, time, name), found in sorted(groups.items(), key=lambda item: item[0][0]):
        row = {"Task": f"`{task}`", "Time": time, title: name, "Seeds": ", ".join(map(str, sorted(found)))}
        rows.append(row | {"Result": "; ".join(f"{found[seed]:.4g}" for seed in sorted(found))})
    return table(rows)


def sets() -> str:
    return by_seed("sets", "row", "Scored on")


def games() -> str:
    return by_seed("games", "env", "Measure")


def handed_over(suite: str) -> str:
    """The policies that a suite's runs hand over, and the ends of their scales."""
    rows = []
    for case in cases(suite, ()):
        if runs := [run for run in case["runs"] if "error" not in run]:
            row = {"Task": f"`{case['env']}`", "Seeds": ", ".join(str(run["seed"]) for run in runs)}
            row |= {"Time": case["settings"]["time"], "Return": "; ".join(number(run["best"]) for run in runs)}
            row |= dict(zip(("Naive rule", "Reference"), map(number, case["scale"]) if case["scale"] else ("", "")))
            rows.append(row | {"Scaled": "; ".join(f"{x:.3f}" for x in scaled_best(case))})
    return table(rows)


def scaled_best(case: Entry) -> list[float]:
    if not case["scale"]:
        return []
    low, high = case["scale"]
    return [(run["best"] - low) / (high - low) for run in case["runs"] if "error" not in run]


def summaries() -> str:
    rows = []
    for name, result in workloads("summaries", ()):
        time, size = f"{result['share']:.1%}", f"{result['megabytes_per_million_steps']:.2f}"
        rows.append({"Workload": name, "Fraction of the time": time, "MB for a million steps": size})
    return table(rows)


def scaling() -> str:
    rows = []
    for runtime, file in (("Local processes", "scaling"), ("Ray on one machine", "cluster")):
        for name, result in read(file).items():
            if "speed_up" in result:
                one, many = (result[side]["steps_per_second"] for side in ("one", "many"))
                row = {"Agent": name.split(",")[0].upper(), "Runtime": runtime, "1 worker": number(one)}
                rows.append(row | {f"{result['workers']} workers": number(many), "Ratio": f"{many / one:.1f}"})
    return table(rows)


# The README.


def headline() -> str:
    rows = []
    for task, (suite, name) in HEADLINE.items():
        (case,) = cases(suite, [name])
        runs = [run for run in case["runs"] if "error" not in run]
        last, steps, seconds = (median(run[key] for run in runs) for key in ("last", "steps", "seconds"))
        row = {"`auto` on": task, "Seeds": str(len(runs)), "Median return": number(last)}
        rows.append(row | {"Steps": count(steps), "Median time on one core": duration(seconds)})
    ratios = [result["ratio"] for _, result in workloads("throughput", ["!sac-pendulum"])]
    ((_, small),) = workloads("throughput", ["sac-pendulum"])
    by_task = [scaled for case in cases("applied", ()) if (scaled := scaled_best(case))]
    applied, least_seeds = [mean(scaled) for scaled in by_task], min(map(len, by_task))
    return (
        f"In two minutes each, `auto` gets {min(applied):.0%} to {max(applied):.0%} of the way from a naive rule to "
        f"the textbook's, on {len(applied)} tasks\nsuch as inventories, batteries and queues, with {least_seeds} "
        f"{'seed' if least_seeds == 1 else 'seeds'} for each.\n\n"
        f"{table(rows)}\n\n"
        f"On the same networks and updates, rlkit runs at {min(ratios):.2f} to {max(ratios):.1f} times the speed of "
        "the faster of Stable-Baselines3\n"
        f"and SBX. On small SAC networks, it runs at {small['ratio']:.2f} times the speed of RLtools."
    )


TABLES: dict[str, Callable[..., str]] = {
    make.__name__: make
    for make in (
        *(scores, pooled, to_score, equal_time, throughput, options, footprint, breakdown),
        *(batched, checks, acting, exports, summaries, scaling, sets, games, handed_over, headline),
    )
}


def filled(page: str) -> str:
    """A page's text with each of its marked tables written anew."""

    def fill(marked: re.Match[str]) -> str:
        name, *arguments = marked[2].split()
        if name not in TABLES:
            raise ValueError(f"There is no table {name!r}. Choose from {', '.join(TABLES)}.")
        return f"{marked[1]}\n{TABLES[name](*arguments)}\n\n{marked[3]}"

    text, found = MARKED.subn(fill, page)
    if found != page.count("<!-- table"):
        raise ValueError("Each `<!-- table: NAME ... -->` needs a line of its own, and an `<!-- end -->` after it.")
    return text


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text("utf-8")), "utf-8")
