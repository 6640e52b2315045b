import subprocess
import sys


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_scikit_learn_loads_without_the_postponed_libraries_and_still_uses_them():
    run_python("""
import sys
from dclust.service.importing import importing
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
from dclust.service.importing import import_postponing
import_postponing("eager", ("at_once", "later"))
import eager
assert eager.VALUE == 1 and "later" not in sys.modules
assert eager.later.VALUE == 2 and "later" in sys.modules
""")
