"""The kernels in threads, in forked processes, and where nothing can be written."""

import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from numba.core import config

import phylon_trainers
from graphs import grown
from helpers import PATIENCE_SECONDS, environment
from phylon_trainers.graph import kernel
from phylon_trainers.graph.fitting import Fitting, Recipe, pack

TABLES = """
import multiprocessing, sys
from concurrent.futures import ThreadPoolExecutor
from phylon.config.plan import Plan
from phylon_trainers.graph.fitting import Fitting, Recipe, pack
from graphs import grown

data = Plan.make("graph", "iris", {}).family.candidates.data["train"]
wirings = [grown(seed, inputs=4, outputs=3) for seed in range(9)]

def train(_=None):
    fitting = Fitting(pack(wirings), Recipe(weight_decay=0.1))
    return fitting.losses(*fitting.trial(data, data, 0))

expected = train()
child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(train() != expected))
child.start()
child.join()
assert child.exitcode == 0
assert list(ThreadPoolExecutor(4).map(train, range(8))) == [expected] * 8
"""

IMAGES = """
import multiprocessing, sys, torch
from helpers import stripes
from phylon.genomes.blocks.genome import Block, BlockDag
from phylon.genomes.blocks.size import Shape
from phylon_trainers.cnn.network import Network
from phylon_trainers.cnn.scoring import logits_of

torch.set_num_threads(2)
network = Network(BlockDag((Block("conv", (-1,), 3, 8),)), Shape(3, 32, 32), 3)
predict = lambda: logits_of(network, torch.from_numpy(stripes(50, side=32)[0]))
predict()
child = multiprocessing.get_context("fork").Process(target=predict, daemon=True)
child.start()
child.join(60)
sys.exit(child.exitcode != 0)
"""


CALLS = """
import math
from phylon_trainers.common.compiling import compiler, inner_compiler

@{decorator}()
def too_long_to_inline(x):
{steps}    return x

@compiler()
def caller(x):
    return too_long_to_inline(x) + too_long_to_inline(-x)

caller(1.0)
print(caller.inspect_llvm(caller.signatures[0]))
"""


def run_script(script, **variables):
    done = subprocess.run(
        [sys.executable, "-P", "-c", script],
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_tables_train_in_a_forked_process_and_in_threads(layer):
    """The first layer dies after a fork, and the second under two threads, if they are used."""
    run_script(TABLES, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS="2")


def test_images_are_predicted_in_a_forked_process():
    run_script(IMAGES)


def test_numba_num_threads_sets_the_threads_and_changes_no_result(monkeypatch):
    features = np.random.default_rng(0).normal(size=(70, 3)).astype(np.float32)
    data = kernel.Examples(features, features[:, :2].copy(), kernel.LINEAR)
    compiled, results = kernel._run_some, set()
    for count in (1, 2, 5):
        together, seen = threading.Barrier(count, timeout=PATIENCE_SECONDS), set()

        def run_some(*arguments, together=together, seen=seen):
            if threading.get_ident() not in seen:
                seen.add(threading.get_ident())
                together.wait()
            compiled(*arguments)

        monkeypatch.setattr(config, "NUMBA_NUM_THREADS", count)
        monkeypatch.setattr(kernel, "_run_some", run_some)
        fitting = Fitting(pack([grown(seed) for seed in range(21)]), Recipe(weight_decay=0.1))
        fitting.trial(data, data, 0)
        results.add(fitting.networks.weights.tobytes())
        assert len(seen) == count
    assert len(results) == 1


def test_the_kernels_compile_where_no_folder_can_be_written(tmp_path):
    """A file stands where each folder would go, since permissions do not hold for root."""
    installed = tmp_path / "site" / "phylon_trainers"
    source = Path(phylon_trainers.__file__).parent
    shutil.copytree(source, installed, ignore=shutil.ignore_patterns("__pycache__"))
    for package in list(installed.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    script = (
        "import numpy as np\n"
        "from phylon_trainers.cnn import kernels\n"
        "from phylon_trainers.graph import kernel\n"
        "print(kernel.__file__, kernel._flushed(np.float32(2)))"
    )
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(home))
    output = run_script(script, PYTHONPATH=str(installed.parent), **homes)
    assert output == f"{installed / 'graph' / 'kernel.py'} 2.0\n"


@pytest.mark.parametrize("decorator", ["compiler", "inner_compiler"])
def test_a_kernel_has_its_own_copy_of_what_it_calls(decorator):
    """Or else the process that compiles it rounds differently from those that load it."""
    source = CALLS.format(decorator=decorator, steps="    x += math.sin(x)\n" * 60)
    Path("calls.py").write_text(source)
    code = run_script("import calls", PYTHONPATH=str(Path.cwd()))
    assert "sin.f64" in code
    assert not re.search(r"call .*too_long_to_inline", code)
