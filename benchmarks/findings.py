"""How often the first finding is the planted fault, and how near its saving is, on generated pipeline jobs.

python -m benchmarks.findings [--jobs 40] [--first-seed 1000]
"""

import argparse
import tempfile
from statistics import median

from fixtures.generator.cluster import FAULTS, Pipeline, write_dataset


def findings_of(job):
    with tempfile.TemporaryDirectory() as folder:
        return write_dataset(job, folder).findings().to_pylist()


def names_the_fault(job, findings):
    if not job.fault:
        return not findings
    return bool(findings) and (findings[0]["code"], tuple(findings[0]["ranks"])) == (job.fault, job.culprits)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=40, help="of each fault, and healthy")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--faults", nargs="+", default=[*FAULTS, "healthy"], choices=[*FAULTS, "healthy"])
    options = parser.parse_args()
    for fault in (None if name == "healthy" else name for name in options.faults):
        right, errors = 0, []
        for seed in range(options.first_seed, options.first_seed + options.jobs):
            findings = findings_of(job := Pipeline.drawn(seed, fault))
            is_right = names_the_fault(job, findings)
            right += is_right
            if is_right and fault:
                errors.append(abs(findings[0]["saving_ns"] / job.saving_ns - 1))
            if not is_right or (fault and errors[-1] > 0.05):
                said = [(row["code"], row["ranks"], row["saving_ns"]) for row in findings]
                print(f"  seed {seed}, pp {job.pp}, dp {job.dp}: {job.culprits} cost {job.saving_ns}; found {said}")
        line = f"{fault or 'healthy':12} right in {right} of {options.jobs}"
        if errors:
            line += f"; saving within 5% in {sum(error <= 0.05 for error in errors)}"
            line += f", wrong by {median(errors):.1%} at the median and {max(errors):.1%} at most"
        print(line, flush=True)


if __name__ == "__main__":
    main()
