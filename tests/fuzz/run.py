"""Coverage-guided fuzzing of the parsers. It needs `pip install atheris`. From the project's root:

    python -m tests.fuzz.run [TARGET...] -max_total_time=120

Other options are libFuzzer's. A failing input is saved as crash-*; give its path in place of the options to
replay it with the same targets.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["bglm_cli"]):
    from tests.fuzz.targets import ATOMS, CALLS, KEYWORDS, OPERATORS, SEEDS, TARGETS, check


def main():
    names = [word for word in sys.argv[1:] if word in TARGETS] or list(TARGETS)
    options = [word for word in sys.argv[1:] if word not in TARGETS]
    folder = Path(tempfile.mkdtemp(prefix="bglm-fuzz-"))
    corpus = folder / "corpus"
    corpus.mkdir()
    for index, name in enumerate(names):
        for count, seed in enumerate(SEEDS[name]):
            (corpus / f"{name}{count}").write_bytes(bytes([index]) + seed.encode())
    words = [*ATOMS, *OPERATORS, *(f"{call}(" for call in CALLS), *(f",{keyword}=" for keyword in KEYWORDS)]
    (folder / "words").write_text("".join('"{}"\n'.format(word.replace('"', '\\"')) for word in words))

    def one_input(data):
        if data:  # the first byte picks the target
            check(names[data[0] % len(names)], data[1:].decode(errors="replace"))

    settings = [f"-dict={folder / 'words'}", "-max_len=300", "-timeout=10", "-rss_limit_mb=1500"]
    inputs = [] if any(not word.startswith("-") for word in options) else [str(corpus)]
    atheris.Setup([sys.argv[0], *settings, *options, *inputs], one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
