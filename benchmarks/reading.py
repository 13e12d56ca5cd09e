"""What 50,000 Python files add to reading a project, with every search for a name run to its end. Target: 2 s."""

import statistics
import tempfile
import time
from pathlib import Path

from envpin.matrix.store import Matrix
from envpin.project.git import last_code_change
from envpin.project.read import read_project

FILES, TARGET = 50_000, 2
BODY = (
    '''
def forward(self, x, path="weights.pt"):
    """Return the logits."""
    state = torch.load(path, weights_only=True)  # A comment.
    return self.head(torch.relu(self.body(x, state)))
'''
    * 40
)


def seconds(root):
    start, matrix = time.perf_counter(), Matrix.load()
    project = read_project(root, matrix=matrix)
    last_code_change(root)
    weighed = matrix.for_project(project.uses)
    assert weighed.package("torch").rules and weighed.package("diffusers").rules
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "requirements.txt").write_text("torch\n")
        empty = statistics.median(seconds(root) for _ in range(3))
        for number in range(FILES):
            path = root / f"package{number // 100}" / ("__init__.py" if number % 100 == 0 else f"m{number}.py")
            path.parent.mkdir(exist_ok=True)
            path.write_text(f"import numpy, torch\nfrom . import m{number + 1}\n{BODY}")
        added = statistics.median(seconds(root) for _ in range(3)) - empty
    print(f"{FILES:,} files add {added:.2f} s, {added / TARGET:.2f} of the target")


if __name__ == "__main__":
    main()
