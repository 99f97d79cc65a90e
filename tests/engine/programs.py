"""The few Stan programs that the engine's tests share, and ways to run bglm's engine in another process."""

import subprocess
import sys
import time
from dataclasses import fields
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]

NORMAL = """
data { int D; vector[D] mean; vector[D] sd; int chatter; }
parameters { vector[D] z; }
model {
  for (i in 1:chatter) print("a harmless message, of which there are very many");
  target += normal_lpdf(z | mean, sd);
}
"""

# Its density reads out the data, element by element.
ECHO = """
data { int R; int C; matrix[R, C] m; array[R, C] int k; matrix[0, 2] none; matrix[2, 0] flat; vector[3] odd; }
parameters { vector[R * C + 3] z; }
model {
  for (r in 1:R) for (c in 1:C) target += z[(r - 1) * C + c] * (m[r, c] + 100 * k[r, c]);
  target += z[R * C + 1] * (is_inf(odd[1]) && odd[1] > 0);
  target += z[R * C + 2] * (is_inf(odd[2]) && odd[2] < 0);
  target += z[R * C + 3] * is_nan(odd[3]);
}
"""

THREADED = """
functions {
  real part(array[] real y, int first, int last, real mu) { return normal_lpdf(y | mu, 1); }
}
data { int N; array[N] real y; }
parameters { vector[1] z; }
model { target += reduce_sum_static(part, y, 50, z[1]); }
"""


def normal_data(mean, sd=1.0, chatter=0):
    mean = np.asarray(mean, dtype=float)
    return {"D": len(mean), "mean": mean, "sd": np.broadcast_to(sd, mean.shape), "chatter": chatter}


def assert_same(one, other):
    for field in fields(one):
        np.testing.assert_array_equal(getattr(one, field.name), getattr(other, field.name), field.name)


PRELUDE = f"""
import sys; sys.path.insert(0, {str(ROOT)!r})
from pathlib import Path
import numpy as np
from bglm_cli.engine.build import executable
from bglm_cli.engine.sampling import Resources, Settings, sample
from tests.engine.programs import NORMAL, normal_data
"""


def python(script, **options):
    command = [sys.executable, "-c", PRELUDE + script]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def eventually(condition):
    for _ in range(6000):
        if result := condition():
            return result
        time.sleep(0.02)
    raise AssertionError("it never happened")


def processes_naming(text):
    """Those whose command line or environment holds this text."""
    table = subprocess.run(["ps", "axeww", "-o", "pid=,command="], capture_output=True, text=True).stdout
    return [line for line in table.splitlines() if str(text) in line]
