"""The Streamlit side: sidebar, sessions, the chart component and the launcher."""

from instnorm_ui.notebook import Dashboard, show

__all__ = ["Dashboard", "show"]
__version__ = "0.2.0"
