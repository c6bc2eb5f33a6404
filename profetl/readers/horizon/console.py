"""Saved console output, of one run or of a loop over several."""

import re

from profetl.readers.horizon.run import DAMAGED, BenchmarkRun, Report, ns

_NUMBER = r"(\d++(?:\.\d++)?)"
# Each ends in its unit or in the line's end, so that a number that was cut never matches.
_FIGURES = {
    "load_time": rf"Load model to DDR cost {_NUMBER} ?ms",
    "thread_num": r"Thread number is: (\d++) ?\n",
    "frame_count": r"Frame count is: (\d++) ?\n",
    "run_time": rf"Program run time: {_NUMBER} ms",
    "average_latency": rf"Average latency is: {_NUMBER} ms",
    "FPS": rf"Frame rate is: {_NUMBER} FPS",
    "ucp_version": r"(?:Runtime|UCP) version = ([\w.]+?)(?:_\(| ?\n)",
    "core_number": r"core number is: (\d++) ?\n",
    "builder_version": r"builder version = ([\w.]++) ?\n",
}
_PROGRESS = re.compile(
    rf"Frame count: (\d++), Thread Average: {_NUMBER} ms, "
    rf"(?:thread max latency: {_NUMBER} ms, thread min latency: {_NUMBER} ms, )?FPS: {_NUMBER} ?\n"
)
_COMMAND = re.compile(r"hrt_model_exec\S* perf\b([^\0\n]*+)\n")
_OPTION = re.compile(r"--(model_file|model_name|core_id|thread_num)(?:=| (?!-))([^\s$]*+)(?=\s|$)")


def parse(text: str, file: str, report: Report) -> list[BenchmarkRun]:
    text = re.sub(r"\x1b\[[0-9;]*m", "", text)  # the terminal's colours
    text = re.sub(r"[ \t]+", " ", text)
    text = re.sub(r"\r\n?", "\n", text)
    text = text.replace("\\\n", " ")  # a command that goes on in the next line
    runs = [BenchmarkRun()]
    is_finished = [False]
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        starts_anew = _COMMAND.search(line) or "Load model to DDR" in line
        goes_on = _PROGRESS.search(line) or "Running condition" in line
        if runs[-1].has_results and (starts_anew or (is_finished[-1] and goes_on)):
            runs.append(BenchmarkRun())
            is_finished.append(False)
        is_finished[-1] |= _read_line(line, runs[-1])
    for run, has_ended in zip(runs, is_finished, strict=True):
        if run.has_results and not has_ended:
            report(DAMAGED("a run has no final result, so its figures are the last that it printed", file=file))
        elif run.figures and not run.has_results:
            report(DAMAGED("a run ended before it printed any result", file=file))
    if "\0" in text:
        report(DAMAGED("it is damaged; the whole figures were kept", file=file))
    return runs


def _read_line(line: str, run: BenchmarkRun) -> bool:
    """Returns whether it is the last line of a result."""
    if command := _COMMAND.search(line):
        options = {name: value.strip("\"'") for name, value in _OPTION.findall(command[1])}
        if path := options.get("model_file"):
            options["model_name"] = options.get("model_name") or re.sub(r"^.*/|\.(bin|hbm)$", "", path)
        for name, value in options.items():
            run.set(name, value)
    elif progress := _PROGRESS.search(line):
        frames, average, longest, shortest, fps = progress.groups()
        for name, value in (("frame_count", frames), ("average_latency", average), ("FPS", fps)):
            run.set(name, value)
        for column, extreme, figure in (("max_latency_ns", max, ns(longest)), ("min_latency_ns", min, ns(shortest))):
            if figure is not None:
                run.figures[column] = extreme(figure, run.figures.get(column, figure))
    for name, pattern in _FIGURES.items():
        if found := re.search(pattern, line):
            run.set(name, found[1])
            return name == "FPS"
    return False
