"""All that only a card can show, in eight minutes. It ends with a table for a bug report.

Each part runs in processes of its own, since a fault on a card spoils the rest of its process.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

# Each part must end so many seconds after the start.
DEADLINES = {"the MLP": 40, "its speed": 100, "operations": 320, "models": 380, "their speed": 465}
PASSED, FAILED, NOT_RUN = "ok", "FAILED", "NOT RUN"


def run_checks(part, share, shares, first, record, is_small):
    """In a worker: add a line to `record` before each check, and another after it."""
    import torch

    from tests.card.parts import checks

    warnings.simplefilter("ignore")
    own = checks(part, is_small)[share::shares]
    with open(record, "a", buffering=1) as file:
        print(json.dumps({"checks": [[group, name] for group, name, _ in own]}), file=file)
        for number, (_, _, check) in list(enumerate(own))[first:]:
            print(json.dumps({"number": number}), file=file)
            try:
                outcome = PASSED, check() or ""
            except Exception as error:
                traceback.print_exc()
                outcome = FAILED, str(error).strip().partition("\n")[0][:200] or repr(error)
            print(json.dumps({"number": number, "outcome": outcome}), file=file)
            torch.cuda.synchronize()  # which raises if the card needs a new process


def run_share(part, share, shares, deadline, options):
    """Rows of group, name, verdict and remark. A worker that dies is followed by another."""
    names, outcomes, status = [], {}, None
    with tempfile.NamedTemporaryFile("r") as record:
        while (left := deadline - time.monotonic()) > 0:
            done, status = len(outcomes), None
            job = json.dumps([part, share, shares, done, record.name, options.small])
            with suppress(subprocess.TimeoutExpired):
                command = [sys.executable, "-m", __spec__.name, "--worker", job]
                status = subprocess.run(command, timeout=left, stdout=sys.stderr).returncode
            ended = (FAILED, f"its process ended with {status}") if status else (NOT_RUN, "")
            for line in map(json.loads, Path(record.name).read_text().splitlines()):
                names = line.get("checks", names)
                if "outcome" in line or ("number" in line and line["number"] >= done):
                    outcomes[line["number"]] = line.get("outcome", ended)
            if len(outcomes) in (done, len(names)):
                break
    if not names:
        return [(part, "", FAILED if status else NOT_RUN, "it did not start")]
    return [(*name, *outcomes.get(n, (NOT_RUN, ""))) for n, name in enumerate(names)]


def table(rows):
    """A line for each group, and under it one for each of its first failures."""
    lines = [("check", "result", "details"), ("---",) * 3]
    for group in dict.fromkeys(row[0] for row in rows):
        own = [row[1:] for row in rows if row[0] == group]
        verdicts = [verdict for _, verdict, _ in own]
        worst = next(verdict for verdict in (FAILED, NOT_RUN, PASSED) if verdict in verdicts)
        counted = f"{verdicts.count(PASSED)} of {len(own)} pass"
        remarks = [own[0][2] if len(own) == 1 else counted, NOT_RUN in verdicts and "out of time"]
        lines.append((group, worst, "; ".join(filter(None, remarks))))
        if len(own) > 1:
            lines += [(f"- {row[0]}", *row[1:]) for row in own if row[1] == FAILED][:10]
    return "\n".join(f"| {' | '.join(x.replace('|', '/') for x in line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser("scripts/check-gpu", description=__doc__)
    parser.add_argument("--only", choices=DEADLINES, action="append", help="with no time limit")
    parser.add_argument("--small", action="store_true", help="tiny models, whose times say nothing")
    parser.add_argument("--worker", type=json.loads, help=argparse.SUPPRESS)
    options, started, rows = parser.parse_args(), time.monotonic(), []
    if options.worker:
        return run_checks(*options.worker)
    import torch

    if not torch.cuda.is_available():
        sys.exit(f"error: torch {torch.__version__} finds no NVIDIA card.")
    for part in options.only or DEADLINES:
        print(f"{time.monotonic() - started:.0f} s: {part}", file=sys.stderr)
        deadline = started + (10**6 if options.only or options.small else DEADLINES[part])
        shares = min(8, os.cpu_count() or 1) if part == "operations" else 1
        with ThreadPoolExecutor(shares) as pool:
            jobs = [(part, share, shares, deadline, options) for share in range(shares)]
            rows += [row for own in pool.map(lambda job: run_share(*job), jobs) for row in own]
    card = "{}, capability {}.{}".format(
        torch.cuda.get_device_name(), *torch.cuda.get_device_capability()
    )
    print(f"\n{card}; torch {torch.__version__}; {time.monotonic() - started:.0f} s\n")
    print(table(rows))
    sys.exit(any(verdict != PASSED for _, _, verdict, _ in rows))


if __name__ == "__main__":
    main()
