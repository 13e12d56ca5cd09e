"""One small use of each well-known library whose import alone loads too little to show a fault."""

from __future__ import annotations

from importlib import import_module
from typing import Callable


def _datasets() -> None:
    import_module("datasets").Dataset.from_dict({"a": [1, 2]}).with_format("numpy")[0]


def _diffusers() -> None:
    diffusers = import_module("diffusers")
    diffusers.DiffusionPipeline, diffusers.UNet2DConditionModel, diffusers.DDIMScheduler()


def _gradio() -> None:
    gradio = import_module("gradio")
    interface = gradio.Interface(lambda image: "", "image", "text")
    getattr(interface, "get_api_info", str)()


def _librosa() -> None:
    import_module("librosa.filters").mel(sr=16000, n_fft=512, n_mels=8)


def _opencv() -> None:
    import_module("cv2").resize(import_module("numpy").zeros((4, 4), "uint8"), (2, 2))


def _pandas() -> None:
    import_module("pandas").DataFrame({"a": [1, 2]}).to_numpy()


def _scipy() -> None:
    import_module("scipy.linalg").norm([3, 4])


USES: dict[str, Callable[[], None]] = {
    "cv2": _opencv,
    "datasets": _datasets,
    "diffusers": _diffusers,
    "gradio": _gradio,
    "librosa": _librosa,
    "pandas": _pandas,
    "scipy": _scipy,
}
"""By top-level module. The frameworks' own uses are the smoke kernels."""
