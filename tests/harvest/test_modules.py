from envpin.matrix.modules import Modules
from envpin.matrix.store import Matrix


def test_the_modules_of_a_package_are_read_from_its_files(harvest, index, overlay):
    members = ("eyes/__init__.py", "eyes/a/b.py", "_fast.so", "tests/test_a.py", "corp/eyes/__init__.py", "one.py")
    index.add("our_vision-1.0-py3-none-any.whl", dict.fromkeys(members, ""))
    index.add("ears-1.0.tar.gz", {"ears.egg-info/top_level.txt": "hearing\n"})
    found = harvest("--modules", "Our_Vision", "ears", "--json").json["modules"]
    assert found == {"our-vision": ["corp.eyes", "eyes", "one"], "ears": ["hearing"]}
    modules = Modules(Matrix.load([overlay]))
    assert (modules.providers("corp.eyes.Lens"), modules.providers("corp.other")) == (("our-vision",), ())
    assert modules.providers("yaml") == ("pyyaml",)
