"""`show`: from Python to the dashboard in one call. It runs in a process of its own."""

import atexit
import pickle
import subprocess
import sys
import webbrowser
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any, Unpack

if TYPE_CHECKING:  # Importing this package mustn't import torch: see process.py.
    from instnorm_core.data.files import Loaded
    from instnorm_core.models.capture import Capture
    from instnorm_core.norm.layer import Options


class Dashboard:
    """A running dashboard at `url`. It ends on `close`, or with this Python process."""

    def __init__(self, contents: "list[Loaded | Capture]", page: str) -> None:
        message = pickle.dumps(contents, pickle.HIGHEST_PROTOCOL)  # A copy, as the values are now.
        self._process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("process.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Interrupting a notebook's cell mustn't end it.
        )
        assert self._process.stdout
        with self._process.stdout as answer:
            self.url = f"http://localhost:{int(answer.readline())}/{page}"
        Thread(target=self._send, args=[message], daemon=True).start()
        self._embedded = False
        atexit.register(self.close)  # This also keeps it running when nobody holds the result.

    def close(self) -> None:
        """Stop the dashboard, and free its memory."""
        atexit.unregister(self.close)
        self._process.kill()
        self._process.wait()

    def _send(self, message: bytes) -> None:
        assert self._process.stdin
        with suppress(OSError):  # It was closed before it had read everything.
            self._process.stdin.write(message)
            self._process.stdin.flush()

    def _repr_html_(self) -> str | None:
        """A notebook embeds it once, although a cell that ends with `show(x)` asks twice."""
        if self._embedded:
            return None
        self._embedded = True
        frame = f'<iframe src="{self.url}" width="100%" height="720" style="border:0"></iframe>'
        return f'{frame}<a href="{self.url}" target="_blank">Open {self.url} in a new tab</a>'

    def __repr__(self) -> str:
        return f"instnorm dashboard at {self.url}"


def show(
    x: Any,
    got: "Capture | None" = None,
    *,
    open_browser: bool = True,
    **options: "Unpack[Options]",
) -> Dashboard:
    """Open the dashboard on a tensor or on captures, and return at once.

    Args:
        x: An array or a tensor, as for `instance_norm`, or a capture.
        got: A second capture, to compare with the capture `x`.
        open_browser: Whether to open a browser tab. In a notebook the dashboard appears in the
            cell's output instead.
        options: Those of `instance_norm`, for an array or a tensor.
    """
    from instnorm_core.data.files import Loaded
    from instnorm_core.errors import InstNormError
    from instnorm_core.models.capture import Capture
    from instnorm_core.norm.case import Case
    from instnorm_core.norm.layout import require_within_limit

    if isinstance(x, Capture) and isinstance(got, Capture | None) and not options:
        dashboard = Dashboard([x] if got is None else [x, got], "layers")
    elif got is None and not isinstance(x, Capture):
        case = Case.of(x, **options)
        require_within_limit(case.layout.shape)
        # Without options, the sidebar is free to choose the axes and the settings.
        loaded = Loaded("x", case.x.to("cpu", copy=True), layer=case.layer if options else None)
        dashboard = Dashboard([loaded], "")
    else:
        given = [type(value).__name__ for value in (x, got) if value is not None]
        raise InstNormError(
            "show takes one tensor with its options, or one or two captures with none, but got "
            f"{', '.join([*given, *options])}. Use diagnose(x, y) to compare two tensors."
        )
    if open_browser and "ipykernel" in sys.modules:
        from IPython.display import display

        display(dashboard)
    elif open_browser:
        Thread(target=webbrowser.open, args=[dashboard.url], daemon=True).start()
    return dashboard
