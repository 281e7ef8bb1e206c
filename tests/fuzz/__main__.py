"""python -m tests.fuzz [TARGET...] [--seconds N]

Needs atheris. An input that fails is saved in the current directory as `crash-TARGET-...`.
"""

import argparse
import io
import re
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr
from pathlib import Path

from tests.support.arguments import parser_for, positive, run_check

try:
    import atheris
except ImportError:
    sys.exit("coverage-guided fuzzing needs atheris: ./dev pip install atheris")

with (
    redirect_stderr(io.StringIO()),  # It names every module.
    atheris.instrument_imports(include=["purgatorio"]),
):
    from tests.fuzz import targets
    from tests.fuzz.samples import SAMPLES, WORDS


def fuzz(name, seconds, scratch):
    """libFuzzer ends the process when it is done, so each target gets its own."""
    corpus, words = scratch / "corpus", scratch / "words"
    corpus.mkdir()
    for number, sample in enumerate(SAMPLES[name]):
        (corpus / str(number)).write_bytes(sample)
    quoted = ("".join(f"\\x{byte:02x}" for byte in word[:60]) for word in WORDS)
    words.write_text("".join(f'"{word}"\n' for word in quoted))
    options = [f"-max_total_time={seconds}", f"-dict={words}", f"-artifact_prefix=./crash-{name}-"]
    atheris.Setup([name, str(corpus), "-timeout=20", *options], getattr(targets, name))
    atheris.Fuzz()


def main():
    parser = parser_for("tests.fuzz", "Fuzz the parsers.")
    parser.add_argument("names", nargs="*", metavar="TARGET", help=", ".join(SAMPLES))
    parser.add_argument("--seconds", type=positive, default=180, help="for each target")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(SAMPLES):
        parser.error(f"no such target: {', '.join(unknown)}")
    if options.scratch:
        fuzz(options.names[0], options.seconds, options.scratch)
    failures = 0
    for name in options.names or SAMPLES:
        with tempfile.TemporaryDirectory() as scratch:
            arguments = [name, f"--seconds={options.seconds}", f"--scratch={scratch}"]
            command = [sys.executable, "-m", "tests.fuzz", *arguments]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode == 0:
            runs = int(re.findall(r"Done (\d+) runs", done.stderr)[-1])
            print(f"{name}: {runs:,} inputs, no failure", flush=True)
        else:
            failures += 1
            print(f"{name}: FAILED\n{done.stdout}{done.stderr[-1500:]}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    run_check(main)
