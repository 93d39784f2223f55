"""The Streamlit side: sidebar, sessions, the chart component and the launcher."""

import os

# torch reads this when it is imported. Its idle threads otherwise spin, which takes a core from
# the browser and from other visitors, and made even a tiny tensor cost 15 ms.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
