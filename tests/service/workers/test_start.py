import subprocess
import sys

import pytest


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
