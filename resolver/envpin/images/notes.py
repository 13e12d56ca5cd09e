"""What the user should know about an image's recipe."""

from __future__ import annotations

from collections.abc import Iterator

from envpin.images.launch import RENDER_GROUP
from envpin.images.recipe import ImageRecipe
from envpin.images.selection import Selection
from envpin.model import Cause, Finding

_MOST_NAMED = 20


def remarks(recipe: ImageRecipe) -> Iterator[Finding]:
    if toolkit := recipe.toolkit:
        where = "stays in the image" if toolkit.at_run_time else "is used in a build stage only"
        archs = " ".join(arch.sm for arch in toolkit.archs)
        message = f"the CUDA {toolkit.source.version} toolkit {where}, for {archs}"
        yield Finding(Cause.SOURCE_BUILD, "note", message)
        if not recipe.cuda_base and "cuda" not in recipe.base:
            message = f"{recipe.base} has to hold the CUDA {toolkit.source.version} toolkit in /usr/local/cuda"
            yield Finding(Cause.TOOLCHAIN_MISSING, "warning", message, "If it does not, add --cuda-base IMAGE.")
        if not toolkit.source.has_cudnn(toolkit.cudnn):
            message = f"a package loads cuDNN {toolkit.cudnn}, and {toolkit.source.image} has {toolkit.source.cudnn}"
            yield Finding(Cause.CUDA_LIBRARY_MISMATCH, "warning", message, "Name an image with it in --cuda-base.")
    for libraries, image in recipe.libraries.items():
        names = " ".join(name for name in libraries.names if ".so" in name) or " ".join(libraries.names)
        if image:
            yield Finding(Cause.CUDA_LIBRARY_MISMATCH, "note", f"the image gets {names} from {image}")
        else:
            message = f"{recipe.base} has to hold {names}"
            yield Finding(Cause.CUDA_LIBRARY_MISMATCH, "warning", message, "If it does not, add --cuda-base IMAGE.")
    vendors = {gpu.vendor for gpu in recipe.target.gpus}
    if vendors & {"amd", "intel"} and (recipe.options.compose or recipe.options.devcontainer):
        message = "the container's user needs the host's render group"
        yield Finding(Cause.EXCLUDED, "note", message, f"Before you start it: export RENDER_GID={RENDER_GROUP}")
    if "intel" in vendors and recipe.known_base:
        message = "the image gets Debian 12's Level Zero driver, which is from 2022 and knows no later GPU"
        yield Finding(Cause.SYSTEM_LIBRARY_MISSING, "warning", message, "For a later one, give --base Intel's image.")


def left_out(selection: Selection | None) -> Iterator[Finding]:
    """Name the project's files that the image lacks, and those that it has in spite of a credential."""
    if selection is None:
        return
    back = "A line `!PATH` in .dockerignore brings one back."
    if selection.secrets:
        message = f"left out of the image, since they hold credentials or are named so: {', '.join(selection.secrets)}"
        yield Finding(Cause.EXCLUDED, "warning", message, f"`envpin image build` reads logins from ~/.netrc. {back}")
    if selection.exposed:
        message = f"in the image, though they seem to hold credentials: {', '.join(selection.exposed)}"
        yield Finding(
            Cause.EXCLUDED, "warning", message, "Take the credentials out, or list the files in .dockerignore."
        )
    if ignored := selection.ignored:
        more = f" and {len(ignored) - _MOST_NAMED} more" if ignored[_MOST_NAMED:] else ""
        message = f"left out of the image, since git ignores them: {', '.join(ignored[:_MOST_NAMED])}{more}"
        yield Finding(Cause.EXCLUDED, "note", message, back)
