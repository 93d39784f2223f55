"""The baseline for the browser: statistics, distributions and errors, written the obvious way."""

import numpy as np
import plotly.express as px
import plotly.graph_objects as go
import streamlit as st
import torch

st.set_page_config(layout="wide")
size = [int(st.query_params.get(letter, 4)) for letter in "NCHW"]
rng = np.random.default_rng(st.sidebar.number_input("Seed", min_value=0))

x = rng.standard_normal(size, dtype=np.float32)
mean, var = x.mean((2, 3), keepdims=True), x.var((2, 3), keepdims=True)
y = (x - mean) / np.sqrt(var + 1e-5)
gap = abs(y - torch.nn.functional.instance_norm(torch.from_numpy(x)).numpy())

st.plotly_chart(px.imshow(mean[..., 0, 0]))
st.plotly_chart(go.Figure([go.Histogram(x=values.ravel()) for values in (x, y)]))
st.plotly_chart(px.imshow(gap.max((2, 3))))
