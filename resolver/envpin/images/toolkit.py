"""What an image needs of CUDA beyond its wheels: a toolkit to build with or to keep, or only some libraries."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from envpin.compat.compiling import distance, driver_floor
from envpin.compat.context import Context
from envpin.compat.libraries import cudnn_major
from envpin.compat.toolchain import build_script_variables, proven_toolkits, toolchain_for
from envpin.images.catalog import Catalog, CudaImage
from envpin.matrix.store import Matrix
from envpin.model import Arch, Build, PartialVersion, Stack, Target
from envpin.util.errors import EnvpinError


class Toolkit(NamedTuple):
    source: CudaImage
    archs: tuple[Arch, ...]
    at_run_time: bool
    """It stays in the final image."""
    libraries: bool
    """Something loads the toolkit's own libraries and cuDNN, which no wheel brings."""
    min_driver: PartialVersion | None
    """What it adds to the wheels' floor."""
    cudnn: str = ""
    """The major of cuDNN that is looked for, if a particular one is."""
    variables: tuple[tuple[str, str], ...] = ()
    """What the packages' build scripts read in place of TORCH_CUDA_ARCH_LIST and FORCE_CUDA."""


class Libraries(NamedTuple):
    """CUDA libraries that the final image gets without the toolkit."""

    source: CudaImage
    names: tuple[str, ...]
    min_driver: PartialVersion | None


class Needs:
    """Chooses among the catalog's CUDA images for one stack. `locked` has the version of every package of the lock."""

    def __init__(self, stack: Stack, locked: Mapping[str, str], target: Target, matrix: Matrix) -> None:
        self.stack, self.locked, self.target, self.matrix = stack, locked, target, matrix
        self.catalog, self.context = Catalog(matrix), Context(target, matrix)
        self.archs = tuple(sorted({sm for _, sm in target.nvidia}))
        borrowers = [build for build in stack.builds if self.archs and self._loads_system_cuda(build)]
        self.compilers = [build for build in borrowers if self._compiles_when_run(build)]
        """The builds that load the system's CUDA and also compile with it."""
        self.loaders = [build for build in borrowers if build not in self.compilers]
        """The builds that only load it."""

    def _loads_system_cuda(self, build: Build) -> bool:
        package = self.matrix.package_of(build)
        if build.variant == "cpu":
            return False
        if (package.compile_of(build) or {}).get("against") == "none":
            return True
        if package.cuda_from != "system" or build.extra:
            return False
        if build.name in self.catalog.needing_toolkit("unless-in-wheels"):
            return not (self._wheels_supply(build) and self._has_wheel("nvidia-cuda-nvcc", build.cuda))
        return not self._wheels_supply(build)

    def _wheels_supply(self, build: Build) -> bool:
        """Tell whether NVIDIA's wheels, which a framework brings, hold the CUDA and the cuDNN that a build loads."""
        cudnn = cudnn_major(build, self.context)
        has_cudnn = not cudnn or self._has_wheel("nvidia-cudnn", PartialVersion.parse(cudnn))
        return has_cudnn and self._has_wheel("nvidia-cublas", build.cuda)

    def _has_wheel(self, stem: str, wanted: PartialVersion | None) -> bool:
        versions = (version for name, version in self.locked.items() if re.fullmatch(rf"{stem}(-cu\d+)?", name))
        return any(wanted is None or version.startswith(f"{wanted.major}.") for version in versions)

    def _compiles_when_run(self, build: Build) -> bool:
        package = self.matrix.package_of(build)
        listed = build.name in self.catalog.needing_toolkit("unless-in-wheels")
        return bool(listed or package.jit or (package.compile_of(build) or {}).get("at") == "run")

    def _runs_nvcc(self) -> bool:
        listed = self.catalog.needing_toolkit("always")
        return any(name in listed or self.matrix.package_named(name).runs_nvcc for name in self.locked)

    def toolkit(self, *, to_build: bool, to_run: bool, insist: bool = False) -> Toolkit | None:
        """Return the toolkit that the image needs, if any.

        `to_build` and `to_run` say that the project itself, or the user, needs nvcc at that time.
        With `insist`, the packages' own demands on the toolkit do not rule it out.
        """
        stack, target, matrix = self.stack, self.target, self.matrix
        recipes = [recipe for build in stack.builds if (recipe := matrix.package_of(build).compile_of(build))]
        to_run = to_run or bool(self.compilers) or any(recipe.get("at") == "run" for recipe in recipes)
        to_run = to_run or self._runs_nvcc()
        if not self.archs or not (to_run or to_build or recipes):
            return None
        cuda = target.nvcc or next((build.cuda for build in self.compilers if build.cuda), stack.cuda)
        cudnn = next(filter(None, (cudnn_major(build, self.context) for build in self.compilers)), "")
        proven = proven_toolkits(stack.builds, matrix)
        sources = [image for image in self._usable(cuda) if not target.nvcc or target.nvcc.agrees(image.version)]
        for source in sorted(sources, key=lambda image: (not image.has_cudnn(cudnn), str(image.version) not in proven)):
            with_it = replace(target, nvcc=source.version, gcc=PartialVersion.parse(str(source.gcc)))
            toolchain = toolchain_for(stack, with_it, matrix) if recipes else None
            if toolchain or ((insist or not recipes) and self._knows_gpus(source)):
                scripts = (build_script_variables(build, stack, with_it, matrix) for build in stack.builds)
                variables = tuple({name: value for script in scripts for name, value in script.items()}.items())
                archs = toolchain.archs if toolchain else self.archs
                return Toolkit(source, archs, to_run, bool(self.compilers), self._floor(source), cudnn, variables)
        raise self._no_image(f"can compile this set (CUDA {cuda or 'any'})")

    def libraries(self, toolkit: Toolkit | None) -> list[Libraries]:
        """Return what the builds that only load CUDA need, by the image that it comes from."""
        names: dict[CudaImage, set[str]] = {}
        for build in self.loaders:
            built_with = toolkit.source if toolkit and build.platform == "source" else None
            names.setdefault(built_with or self._image_for(build), set()).update(self.catalog.libraries_of(build))
        return [
            Libraries(source, tuple(sorted(names[source])), self._floor(source, compiles=False))
            for source in sorted(names)
        ]

    def _image_for(self, build: Build) -> CudaImage:
        nvcc, cudnn = self.target.nvcc, cudnn_major(build, self.context) or ""
        cuda = nvcc if nvcc and build.cuda and nvcc.major == build.cuda.major else build.cuda
        for source in self._usable(cuda, compiles=False):
            if source.has_cudnn(cudnn) and self._knows_gpus(source):
                return source
        raise self._no_image(f"has the CUDA {build.cuda}{cudnn and f' and cuDNN {cudnn}'} that {build} loads,")

    def _usable(self, cuda: PartialVersion | None, *, compiles: bool = True) -> Iterator[CudaImage]:
        driver = self.target.driver
        for source in _nearest_first(self.catalog.toolkits, cuda):
            if not (driver and (floor := self._floor(source, compiles=compiles)) and driver.below(floor)):
                yield source

    def _knows_gpus(self, source: CudaImage) -> bool:
        return all(self.matrix.cuda.compiles(source.version, arch) for arch in self.archs)

    def _floor(self, source: CudaImage, *, compiles: bool = True) -> PartialVersion | None:
        """Return an image's driver floor. A toolkit that is kept for another package compiles no PTX for numba."""
        for_another = self._runs_nvcc()
        from_ptx = any(self.matrix.package_of(build).jit == "ptx" for build in self.stack.builds)
        return driver_floor(source.version, self.target, self.matrix, ptx=from_ptx and compiles and not for_another)

    def _no_image(self, lack: str) -> EnvpinError:
        return EnvpinError(
            f"no CUDA image in the matrix {lack} for {', '.join(map(str, self.target.gpus))}",
            "Choose other builds with --cuda or --relax, or add the image to images.toml in an overlay.",
        )


def _nearest_first(toolkits: list[CudaImage], cuda: PartialVersion | None) -> list[CudaImage]:
    """Return the images for a CUDA, nearest first. With none named, the oldest asks least of the driver."""
    if cuda is None:
        return sorted(toolkits, key=lambda image: (image.version.major < 12, image.version))
    same_major = [image for image in toolkits if image.version.major == cuda.major]
    return sorted(same_major, key=lambda image: distance(image.version, cuda))
