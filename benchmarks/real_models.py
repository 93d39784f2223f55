"""`capture` and `compare_runs` on other people's models. CI doesn't run this.

It needs `pip install transformers monai`, and downloads 700 MB from Hugging Face.
`python -m benchmarks.real_models unet` runs one part.
"""

import copy
import gc
import sys
import tempfile
import threading
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch

import instnorm_core
from benchmarks.timing import heading, row
from instnorm_core import capture

compare_runs = partial(instnorm_core.compare_runs, progress=lambda *_: None)


def exported(model, x):
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(model, (x,), path := Path(folder, "model.onnx"), dynamo=False)
        return capture(path, x)


def wav2vec2():
    from transformers import Wav2Vec2ForCTC

    name = "facebook/wav2vec2-base-960h"
    model = Wav2Vec2ForCTC.from_pretrained(name, use_kernels=False).eval()
    seconds = torch.arange(32_000) / 16_000
    clip = torch.sin(1000 * seconds + 250 * seconds**2) * (1 + torch.sin(9 * seconds))
    clip = (clip + 0.3 * torch.randn_like(clip))[None]
    bare, padded = capture(model, clip), capture(model, torch.nn.functional.pad(clip, (0, 96_000)))
    print("Padded to four times its length:", compare_runs(bare, padded).sentence)
    print("Its export:", compare_runs(bare, exported(model, clip)).sentence)


def kokoro():
    import onnx
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    inputs = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": 0.1 * torch.randn(1, 256),
        "speed": torch.ones(1),
    }
    expected = capture(path, inputs)
    print(f"{len(expected)} layers, and {len(expected.left_out)} left out.")
    print("Run again:", compare_runs(expected, capture(path, inputs)).sentence)
    port, layer = onnx.load(path), "/decoder/decoder/generator/resblocks.2/adain1.1"
    port.graph.initializer.append(onnx.numpy_helper.from_array(np.array(1e-3, np.float32), "eps"))
    next(node for node in port.graph.node if node.name == f"{layer}/Add_2").input[1] = "eps"
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(port, changed := Path(folder, "port.onnx"))
        result = compare_runs(expected, capture(changed, inputs))
    print(f"With ε = 0.001 in {layer}:", result.sentence)


def unet():
    from monai.networks.nets import UNet

    model = UNet(3, 1, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2).eval()
    axes = torch.meshgrid(*[torch.linspace(-1, 1, 192)] * 3, indexing="ij")
    ball = torch.stack(axes).square().sum(0) < 0.6
    whole = (ball * (1 + 0.3 * torch.randn(ball.shape)) + 0.05 * torch.randn(ball.shape))[
        None, None
    ]
    port = copy.deepcopy(model)
    port.model[0].conv.unit1.adn.N.eps = 1e-3
    small = whole[..., :32, :32, :32]
    compare_runs(capture(model, small), capture(port, small))  # Loads the compiled loops.
    expected, first_seconds, _ = measured(capture, model, whole)
    largest = max(call.input.nbytes for call in expected.calls)
    columns = ["two captures, CPU s", "comparing, CPU s", "more memory, in largest layers"]
    heading("MONAI's 3D U-Net, with random weights, on 192³", ["against", *columns, "answer"])
    runs = {"a 96³ patch": (model, whole[..., :96, :96, :96]), "a wrong ε": (port, whole)}
    for name, run in runs.items():
        got, second_seconds, _ = measured(capture, *run)
        result, seconds, peak = measured(compare_runs, expected, got)
        row([name, first_seconds + second_seconds, seconds, peak / largest, result.headline])


def measured(function, *args):
    """A call's result, its CPU time, and by how many bytes the process grew at most."""
    gc.collect()
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    (watcher := threading.Thread(target=watch)).start()
    start = time.process_time()
    result = function(*args)
    seconds = time.process_time() - start
    done.set()
    watcher.join()
    return result, seconds, max(sizes) - sizes[0]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["wav2vec2", "kokoro", "unet"]:
        torch.manual_seed(0)
        globals()[part]()
