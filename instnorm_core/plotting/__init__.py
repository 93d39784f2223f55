"""What several features draw with.

Figures are plotly's plain dictionaries, which take a tenth of the time of `graph_objects` to build.
They set no text or background colour, so that one figure suits both themes.
"""
