"""Run the fuzz targets, each in its own process.

python -m fuzz                      # a short run, the same every time
python -m fuzz --seconds 600 sse    # a long one, which goes on from the last one's corpus
python -m fuzz --replay FILE sse    # one saved input, without atheris
"""

import argparse
import ast
import gc
import inspect
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

from . import TARGETS

ROOT = Path(__file__).parent.parent
KEPT = ROOT / ".fuzz"
MAX_BYTES = 4096


def guides(target):
    """Return the product's modules that guide the search, all loaded by running the seeds."""
    for seed in target.seeds():
        target.check(seed)
    names = [n for n in sorted(sys.modules) if n.startswith("lash_")]
    return [sys.modules[name] for name in names if re.search(target.guides, name)]


def dictionary(modules):
    """Return the short strings in these modules' source, so that it cannot go out of date."""
    words = set()
    for module in modules:
        for node in ast.walk(ast.parse(inspect.getsource(module))):
            if isinstance(node, ast.Constant) and isinstance(word := node.value, str | bytes):
                word = word if isinstance(word, bytes) else word.encode(errors="replace")
                words |= set(word.split()) if word.isupper() else {word}
    return sorted(word for word in words if 0 < len(word) < 48 and word.count(b" ") < 2)


def fixed_inputs(target, seeds, words):
    """Yield the same mutations of the seeds every time.

    libFuzzer's own choices differ between runs even with `-seed`, which would make CI flaky.
    """
    random = Random(0)

    def mutate_bytes(data, most, seed=None):
        start, other = (random.randrange(len(data) + 1) for _ in range(2))
        new = random.choice([b"", random.randbytes(1), random.choice(words), data[other:][:12]])
        return (data[:start] + new + data[start + random.choice([0, 0, 1, 5]) :])[:most]

    mutate = target.mutator(seeds, words, mutate_bytes) if target.mutator else mutate_bytes
    while True:
        data = random.choice(seeds)
        for _ in range(random.choice([1, 3, 10])):
            yield (data := mutate(data, MAX_BYTES, random.getrandbits(32)))


def work(name, scratch, flags):
    """Become libFuzzer. This never returns."""
    import atheris

    target = TARGETS[name]
    modules, seeds = guides(target), target.seeds()
    files = {module.__file__ for module in modules}
    functions = [f for f in gc.get_objects() if inspect.isfunction(f)]
    functions = [f for f in functions if f.__code__.co_filename in files]
    for function in sorted(functions, key=lambda f: (f.__module__, f.__code__.co_firstlineno)):
        atheris.instrument_func(function)

    words = dictionary(modules)
    lines = ['"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in words]
    (scratch / "dictionary").write_text("".join(lines))
    paths = [scratch / f"seed-{number}" for number in range(len(seeds))]
    for path, seed in zip(paths, seeds, strict=True):
        path.write_bytes(seed)
    flags += [f"-dict={scratch / 'dictionary'}", f"-seed_inputs={','.join(map(str, paths))}"]
    options = {}
    if any(flag.startswith("-runs=") for flag in flags):
        inputs = fixed_inputs(target, seeds, words)
        options["custom_mutator"] = lambda data, most, seed: next(inputs)
    elif target.mutator:  # `Mutate` is looked up on use, since `Fuzz` puts the real one in place.
        options["custom_mutator"] = target.mutator(seeds, words, lambda *a: atheris.Mutate(*a))
    atheris.Setup([name, *flags], target.check, **options)
    atheris.Fuzz()


def run(name, seconds):
    """Fuzz one target, print a line about it, and return whether it held."""
    (kept := KEPT / name).mkdir(parents=True, exist_ok=True)
    flags = [
        f"-artifact_prefix={kept}/",
        f"-max_len={MAX_BYTES}",
        "-len_control=0",
        "-timeout=60",
        "-print_final_stats=1",
    ]
    if seconds:
        (kept / "corpus").mkdir(exist_ok=True)
        flags += [f"-max_total_time={seconds}", str(kept / "corpus")]
    else:
        flags += [f"-runs={TARGETS[name].runs}"]
    with tempfile.TemporaryDirectory() as scratch, (kept / "log").open("wb") as log:
        code = subprocess.call(
            [sys.executable, "-m", "fuzz", "--work", name, scratch, *flags],
            cwd=ROOT,
            env=os.environ | {"PYTHONHASHSEED": "0"},
            stdout=log,
            stderr=log,
        )
    text = (kept / "log").read_text(errors="replace")
    if code:
        print(f"{name}: FAILED\n{text[max(text.find(' === Uncaught'), 0) :][-8000:]}", flush=True)
    else:
        runs, edges = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", text).groups()
        print(f"{name}: {int(runs):,} executions, {int(edges):,} edges", flush=True)
    return not code


def main():
    if sys.argv[1:2] == ["--work"]:
        work(sys.argv[2], Path(sys.argv[3]), sys.argv[4:])
    parser = argparse.ArgumentParser(
        "python -m fuzz", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("targets", nargs="*", help=f"by default all: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=0, help="for each target")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="targets at a time")
    parser.add_argument("--replay", type=Path, metavar="FILE")
    options = parser.parse_args()
    if unknown := set(options.targets) - TARGETS.keys():
        parser.error(f"there is no target {min(unknown)!r}; use {', '.join(TARGETS)}")
    if options.replay:
        if len(options.targets) != 1:
            parser.error("--replay needs the name of one target")
        return TARGETS[options.targets[0]].check(options.replay.read_bytes())
    with ThreadPoolExecutor(options.jobs) as pool:
        held = list(pool.map(lambda name: run(name, options.seconds), options.targets or TARGETS))
    return not all(held)


sys.exit(main())
