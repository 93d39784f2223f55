"""The process that serves the dashboard: its threads, its script, and how `show` runs it."""

import os
import pickle
import runpy
import socket
import sys
from pathlib import Path
from threading import Thread

# torch reads this when it is imported. Its idle threads otherwise spin, which takes a core from
# the browser and from other visitors, and made even a tiny tensor cost 15 ms.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

_PACKAGE = Path(__file__).parent
# A wheel carries the dashboard inside this package; a checkout has it at the top.
APP = (_PACKAGE / "dashboard" if (_PACKAGE / "dashboard").is_dir() else _PACKAGE.parent) / "app.py"


def serve_for_parent() -> None:
    """Print a port, read what to show from the standard input, and serve until that closes.

    It listens before the slow imports, so a browser that comes early waits instead of failing.
    """
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.path.insert(0, str(_PACKAGE.parent))
    os.chdir(APP.parent)  # Streamlit finds our settings there, which turn off its usage statistics.
    app = runpy.run_path(str(APP))["app"]

    import uvicorn
    from streamlit import config

    from instnorm_ui.launched import launch_on

    config.set_option("server.address", "127.0.0.1")
    config.set_option("server.port", listener.getsockname()[1])
    config.set_option("server.headless", True)
    launch_on(pickle.load(sys.stdin.buffer))
    Thread(target=_end_with_parent, daemon=True).start()
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


def _end_with_parent() -> None:
    """The pipe closes however the parent ends, also when it is killed."""
    sys.stdin.buffer.read()
    os._exit(0)


if __name__ == "__main__":
    serve_for_parent()
