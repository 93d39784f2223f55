"""The dtype of the parameters in torch's module, which matters for 16-bit input."""

from dataclasses import replace

from instnorm_core.norm.inputs import DTYPES
from instnorm_ui import link
from instnorm_ui.view import View

_HELP = (
    "module.half() and module.bfloat16() convert γ, β and the running statistics too. Under "
    "autocast they stay in float32."
)


def parameter_dtype(view: View) -> View:
    """Draw the choice if the input has 16 bits, and return the view with it applied."""
    layer, dtype = view.settings.layer, view.settings.source.dtype
    if DTYPES[dtype].itemsize != 2:
        return view
    names = {"as input": dtype, "float32": "float32"}
    usual = "float32" if layer.float32_parameters else "as input"
    options = {"format_func": names.get, "help": _HELP}
    chosen = link.choice("torch's parameters", "parameters", list(names), usual, **options)
    layer = replace(layer, float32_parameters=chosen == "float32")
    return replace(view, settings=replace(view.settings, layer=layer))
