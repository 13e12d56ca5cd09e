"""Work out what `resolve` would answer to one request on many machines, if every set were proven."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from packaging.requirements import Requirement

from envpin.compat.context import TORCH
from envpin.matrix.store import Matrix
from envpin.model import PYPI, Gpu, PartialVersion, Resolution, Target
from envpin.model.requirements import parse_stored
from envpin.runs.cells import serves
from envpin.solve.choose import Request
from envpin.solve.options import Options


class AnswerKey(NamedTuple):
    gpu: Gpu | None
    driver: PartialVersion | None
    pypi_only: bool


@dataclass
class AnswerCache:
    """The answers to one request. One that had more builds to choose from is reused wherever it still fits."""

    request: Sequence[Requirement]
    python: PartialVersion | None
    platform: str
    matrix: Matrix
    torch_alone: AnswerCache | None = None
    _known: dict[AnswerKey, Resolution] = field(default_factory=dict)

    def to(self, question: AnswerKey) -> Resolution:
        if question not in self._known:
            self._known[question] = self._inherited(question) or self._searched(question)
        return self._known[question]

    def _target(self, question: AnswerKey) -> Target:
        gpus = (question.gpu,) if question.gpu else ()
        return Target(gpus, driver=question.driver, python=self.python, platform=self.platform)

    def _searched(self, question: AnswerKey) -> Resolution:
        """Return only the stack: a plan has no use for the findings and commands of a whole `resolve`."""
        target, ceiling = self._target(question), self._ceiling(question)
        options = Options(pypi_only=question.pypi_only, prefer="newest", constraints=ceiling)
        found = Request(self.request, target, self.matrix, options).answer()
        return Resolution(found.stack, found.target) if found else Resolution(None, target)

    def _ceiling(self, question: AnswerKey) -> tuple[Requirement, ...]:
        """Return a cap on torch. No request gets a newer one than torch alone does, so those need no judging."""
        alone = self.torch_alone.to(question).stack if self.torch_alone else None
        torch = alone.get(TORCH) if alone else None
        return (parse_stored(f"{TORCH}<={torch.version.public}"),) if torch else ()

    def _inherited(self, question: AnswerKey) -> Resolution | None:
        for answer in self._wider(question):
            if answer.stack is None:
                return answer
            if question.pypi_only and any(build.index != PYPI for build in answer.stack.builds):
                continue
            target = replace(self._target(question), python=answer.target.python)
            if serves(answer.stack, target, self.matrix):
                return Resolution(answer.stack, target)
        return None

    def _wider(self, question: AnswerKey) -> Iterator[Resolution]:
        """Yield the answers that had at least these builds to choose from: this GPU's first, then other GPUs'."""
        for asked, answer in self._known.items():
            newer_driver = asked.driver is None or (question.driver and question.driver.below(asked.driver))
            same_or_newer = newer_driver or asked.driver == question.driver
            if asked.gpu == question.gpu and same_or_newer and asked.pypi_only <= question.pypi_only:
                yield answer
        others = {asked.gpu: None for asked in self._known if asked.gpu and asked.gpu != question.gpu}
        if question.gpu and others and question.driver is None:
            yield self.to(question._replace(gpu=None))
        elif question.gpu:
            alike = (other for other in others if self._chooses_as_widely(other, question.gpu, question.pypi_only))
            yield from filter(None, (self._known.get(question._replace(gpu=other)) for other in alike))

    def _chooses_as_widely(self, other: Gpu, gpu: Gpu, pypi_only: bool) -> bool:
        """Tell whether `other` can use every build that `gpu` can: it is older, and gets the same newest answer."""
        answers = (self._known.get(AnswerKey(asked, None, pypi_only)) for asked in (other, gpu))
        stacks = {answer.stack if answer else None for answer in answers}
        return bool(other.sm and gpu.sm and other.sm < gpu.sm) and len(stacks) == 1 and None not in stacks
