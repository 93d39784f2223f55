import io

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import torch

from instnorm_core import plot
from instnorm_core.markup import code_block, markdown_table
from instnorm_core.measure.exports import statistics_file, tensors_file
from instnorm_core.norm.case import Case
from instnorm_core.plotting.document import Document, Picture
from tests.support import floats, normal


def test_plot_gives_plotly_figures_of_the_tensor():
    x = normal(2, 3, 5).numpy()
    figures = plot(x)
    assert len(figures) == 12
    assert all(isinstance(figure, go.Figure) for figure in figures.values())
    np.testing.assert_allclose(figures["mean"].data[0].z, x.mean(-1), atol=1e-6)


def test_the_report_keeps_a_file_name_as_text():
    name = "<img src=x>.npy ![a](b) :gray[c]"
    page = Document(
        [markdown_table([{"data": name}]), [Picture(b"", name)], code_block(name)]
    ).html()
    body = page.rpartition("</script>")[2]
    assert body.count("&lt;img") == body.count("![a](b)") == body.count(":gray[c]") == 3
    assert body.count("<img") == 1


def test_a_notebook_draws_the_figures_in_place_of_text(notebook):
    shown = notebook(plot(normal(2, 3, 5)))
    assert sum("application/vnd.plotly.v1+json" in output for output in shown) == 12
    assert "Our output matches" in shown[-1]["text/html"]


def test_downloads_hold_the_exact_numbers():
    case = Case.of(normal(3, 4, 5, dtype=torch.bfloat16), batched=False, bias=[1, 2, 3])
    saved = np.load(io.BytesIO(tensors_file(case).getvalue()))
    assert (saved["x"] == floats(case.x)).all()
    assert (saved["y"] == floats(case.y)).all()
    assert saved["bias"].tolist() == [1, 2, 3]
    table = pd.read_csv(io.StringIO(statistics_file(case)))
    np.testing.assert_allclose([table["var"], saved["var"]], [case.stats.var] * 2, rtol=1e-14)
