"""What does a layer that tracks running statistics remember, and what does eval mode do with it?"""

import streamlit as st

from instnorm_core.features.running_stats.figures import output_figures, running_figures
from instnorm_core.features.running_stats.training import MODES, Schedule, train
from instnorm_core.norm.inputs import dtype_name
from instnorm_ui import sidebar
from instnorm_ui.controls.match import parameter_dtype
from instnorm_ui.link import bound, choice
from instnorm_ui.text import note, say

MOMENTA = {str(m): m for m in (None, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 0.99, 1)}
FORMULAS = {
    "train": r"y = \gamma\,\frac{x - \mu_{n,c}}{\sqrt{\sigma^2_{n,c} + \varepsilon}} + \beta",
    "eval": r"y = \gamma\,\frac{x - \hat\mu_c}{\sqrt{\hat\sigma^2_c + \varepsilon}} + \beta",
}
UPDATES = (
    r"\hat\mu_c \gets (1 - m)\,\hat\mu_c + \frac{m}{N} \sum_n \mu_{n,c}",
    r"\hat\sigma^2_c \gets (1 - m)\,\hat\sigma^2_c"
    r" + \frac{m}{N} \sum_n \frac{M}{M - 1}\,\sigma^2_{n,c}",
)
LESSONS = {
    "train": "Each sample has **a line of its own**: training never reads the running statistics.",
    "eval": "All samples share **one line** per channel. That is **batch norm's formula**.",
}

view = sidebar.view()
start = view.settings.layer.running

view.heading(
    "What changes between train and eval?",
    "By default, nothing. With `track_running_stats=True`, **eval mode uses running averages** "
    "kept in training.",
)
with st.container(horizontal=True, gap="medium"):
    momentum = bound(
        st.select_slider,
        "Momentum",
        "momentum",
        options=list(MOMENTA),
        value="0.1",
        help="The newest batch's share of the running statistics.",
    )
    drift = bound(
        st.slider,
        "Drift per batch",
        "drift",
        min_value=0,
        max_value=10,
        format="%d%%",
        help="Each batch moves up, and widens, by this share of a standard deviation.",
    )
    batches = bound(st.slider, "Batches", "batches", min_value=1, max_value=100, value=50)
    view = parameter_dtype(view)

schedule = Schedule(batches, MOMENTA[str(momentum)], drift / 100)
training = train(view.case, view.window.samples, view.pick.channel, schedule, start)
view.charts("running", running_figures(training), zoom=(view.pick.channel, schedule))
note(training.sentence, training.unbiased_sentence, training.omission, training.dots_omission)

switch, lesson, formula = st.columns([1.3, 3.4, 2], vertical_alignment="center")
with switch:
    mode = choice("Run the last batch in", "mode", list(MODES))
with lesson:
    say(LESSONS[mode])
formula.latex(FORMULAS[mode])
view.charts("outputs", output_figures(training, mode), zoom=(training.drawn, schedule))
note(training.outputs[mode].summary, training.eval_sentence, training.drawn_omission)

with st.container(horizontal=True, gap="medium"):
    for update in UPDATES:
        st.latex(update, width="content")
note(
    "Each batch of N samples, with M values in a channel, updates the running statistics with "
    "momentum m.",
    "They start from the captured layer's buffers." if start else "They start from 0 and 1.",
    f"torch's module holds them in {dtype_name(view.case.parameter_dtype)}.",
    "The first batch is the picked channel of your tensor. The others shift and stretch each of "
    "its samples a little, at random.",
)
