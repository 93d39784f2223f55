"""The Streamlit side: sidebar, sessions, the chart component and the launcher."""
