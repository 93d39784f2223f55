import subprocess
import sys

import pytest

from instnorm_core.kernels.compiler import announcing, inline, kernel


def test_a_kernel_with_nowhere_to_cache_still_compiles_and_says_so():
    scope = {"__name__": "somewhere"}
    exec("def _twice(x): return 2 * x\ndef _four_times(x): return _twice(_twice(x))", scope)
    scope["_twice"] = inline(scope["_twice"])
    names = []
    with announcing(names.append):
        assert kernel(scope["_four_times"])(3) == 12
    assert names == ["four_times"]


@pytest.mark.skipif(sys.platform != "linux", reason="DataLoader workers fork on Linux only")
def test_a_process_forked_while_another_thread_compiles_can_compile():
    script = """
import os, signal, threading, time
from instnorm_core.kernels.compiler import announcing, inline
started = threading.Event()
def compile_slowly():
    with announcing(lambda name: (started.set(), time.sleep(0.5))):
        inline(lambda: 1)()
threading.Thread(target=compile_slowly).start()
started.wait()
if not os.fork():
    signal.alarm(60)
    print(inline(lambda: 2)(), flush=True)
    os._exit(0)
os.wait()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "2\n"
