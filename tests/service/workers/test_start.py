import subprocess
import sys

import pytest


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_scikit_learn_loads_without_the_postponed_libraries_and_still_uses_them():
    run_python("""
import sys
from dclust.service.workers.start_up import importing
with importing():
    import dclust.service.runner
assert not {"scipy.stats", "pandas"} & set(sys.modules)

import pandas
from sklearn.neighbors import KNeighborsClassifier
frame = pandas.DataFrame({"x": [0.0, 1, 2, 10, 11, 12]})
assert KNeighborsClassifier(3).fit(frame, list("aaabbb")).predict(frame[2:4]).tolist() == ["a", "b"]
""")


def test_a_postponed_module_loads_when_it_is_used(tmp_path):
    (tmp_path / "eager.py").write_text("import later\nfrom at_once import VALUE")
    (tmp_path / "at_once.py").write_text("VALUE = 1")
    (tmp_path / "later.py").write_text("VALUE = 2")
    run_python(f"""
import sys
sys.path.append({str(tmp_path)!r})
from dclust.service.workers.start_up import import_postponing
import_postponing("eager", ("at_once", "later"))
import eager
assert eager.VALUE == 1 and "later" not in sys.modules
assert eager.later.VALUE == 2 and "later" in sys.modules
""")


@pytest.mark.parametrize(("name", "message"), [("SIGINT", "interrupted"), ("SIGTERM", "stopped by SIGTERM")])
def test_a_signal_that_arrives_in_a_callback_still_stops_the_run(name, message, tmp_path):
    job = tmp_path / "job.toml"
    job.write_text('input.store = "in.zarr"\noutput.store = "out"\n[[step]]\nuse = "kmeans"')
    code = f"""
import ctypes, signal, time
from dclust.cli import main
from dclust.service import runner

def compiling(*_, **__):
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.{name}))()
    time.sleep(20)

signal.signal(signal.SIGINT, signal.default_int_handler)
runner.run = compiling
main()
"""
    done = subprocess.run([sys.executable, "-c", code, "run", job], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, f"Error: The run was {message}.\n")
