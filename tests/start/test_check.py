"""What the start check runs, what it leaves alone, and how it names each way of not starting."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import envpin
from envpin.start import child
from stand_in.drivers import build_driver

RAN = "open(__file__ + '.ran', 'w').close()\n"
PARSES = "import argparse\np = argparse.ArgumentParser()\np.add_argument('x')\np.parse_args()"
GUARD = "if __name__ == '__main__':\n    main()\n"


@pytest.fixture(scope="module")
def bare_venv(tmp_path_factory):
    path = tmp_path_factory.mktemp("bare") / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
    library = next(path.glob("lib/*/site-packages")) / "lib"
    library.mkdir()
    (library / "__init__.py").write_text("__version__ = '1.2'\ndef here(): pass\nclass Base: pass\n")
    (library / "broken.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file: No such file')")
    return path


@pytest.fixture
def check(tmp_path, bare_venv):
    def check(files, **keywords):
        for name, text in {"requirements.txt": "lib\n", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        before = set(tmp_path.rglob("*"))
        report = envpin.check_start(tmp_path, venv=bare_venv, **keywords)
        assert set(tmp_path.rglob("*")) == before, "the check wrote into the project"
        return report

    return check


@pytest.mark.parametrize(
    "files",
    [
        {"main.py": f"import lib\n{RAN}"},
        {"main.py": f"import lib\ndef main():\n    {RAN}{GUARD}"},
        {"main.py": "try:\n    import absent\nexcept ImportError:\n    absent = None\n"},
        {"main.py": "import sys\nif sys.platform == 'plan9':\n    import absent\n"},
        {"main.py": "import lib\ndef never_called():\n    import absent\n"},
        {"main.py": "import os, sys\nsys.path.append(os.path.dirname(__file__) + '/a/b')\nimport c", "a/b/c.py": ""},
        {"main.py": "import lib\nassert lib.__version__ == '1.2'\nif lib.__version__ < '1': raise OSError\nassert 0"},
        {"main.py": b"\xef\xbb\xbfimport lib\r\n"},
        {"src/pkg/__init__.py": "from pkg.a import b", "src/pkg/a.py": "b = 1"},
        {"README.md": "    python run/go.py", "run/go.py": "import helper", "run/helper.py": "import lib"},
        {"__init__.py": "from .nodes import lib", "nodes.py": "import lib"},
        {"start.py": "import smoke\nsmoke.own", "smoke.py": "own = 1"},
        {"main.py": "import cli", "cli.py": PARSES},
        {"main.py": "import cli", "cli.py": "import sys\nname = sys.argv[1]"},
        {"pkg/__init__.py": "import threading\nthreading.Thread(target=threading.Event().wait).start()"},
    ],
)
def test_starts(check, files):
    report = check(files)
    assert report.verdict == "starts", report.findings
    assert report.starts


@pytest.mark.parametrize(
    ("files", "cause", "words"),
    [
        ({"main.py": "print(1)\nimport absent"}, "package-missing", "No module named 'absent' (at main.py:2)"),
        ({"main.py": "import lib\nclass A(lib.Gone): pass"}, "does-not-start", "has no attribute 'Gone'"),
        ({"main.py": "import lib\nx = lib.gone(1)"}, "does-not-start", "has no attribute 'gone'"),
        ({"main.py": f"def main():\n    import absent\n{GUARD}"}, "package-missing", "absent"),
        ({"main.py": "try:\n    import absent\nexcept ImportError:\n    exit(1)"}, "package-missing", "absent"),
        ({"main.py": "import cli\nimport absent", "cli.py": PARSES}, "package-missing", "absent"),
        ({"main.py": "import lib\nassert lib.__version__ == '2'"}, "does-not-start", "AssertionError"),
        (
            {"main.py": "import lib\nif float(lib.__version__) < 2:\n  exit('old version')"},
            "does-not-start",
            "old version",
        ),
        ({"main.py": "import lib.broken"}, "system-library-missing", "install libgl1"),
        ({"pkg/__init__.py": "raise OSError('Bad git executable.')"}, "system-library-missing", "install git"),
        ({"pkg/__init__.py": "open('weights/model.pt')"}, "file-missing", "weights/model.pt"),
        ({"pkg/__init__.py": "1 / 0"}, "user-code", "ZeroDivisionError: division by zero (at pkg/__init__.py:1)"),
        ({"main.py": "from own import b", "own.py": "a = 1"}, "user-code", "cannot import name 'b'"),
        ({"main.py": "import os\ndef f(:"}, "user-code", "SyntaxError"),
        ({"pkg/__init__.py": "import ctypes\nctypes.string_at(0)"}, "user-code", "SIGSEGV (at pkg/__init__.py:2)"),
        ({"pkg/__init__.py": "import os\nos._exit(0)"}, "user-code", "exited with code 0"),
        ({"pkg/__init__.py": "import sys\nsys.exit('no licence')"}, "user-code", "no licence"),
    ],
)
def test_fails(check, files, cause, words):
    report = check(files)
    [error] = [finding for finding in report.findings if finding.severity == "error"]
    assert (report.verdict, error.cause) == ("fails", cause)
    assert words in f"{error.message} {error.fix}"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("raise RuntimeError('Found no NVIDIA driver on your system.')", "needs a GPU"),
        ("import socket\nraise socket.gaierror(-3, 'Temporary failure in name resolution')", "needs the network"),
        ("raise ValueError(\"Environment variable 'WHO' not found\")", "needs input or a variable"),
        ("input()", "needs input"),
        ("import os\nos.environ['NEVER_SET']", "needs input or a variable"),
    ],
)
def test_what_the_check_cannot_give_is_unknown_and_hides_no_later_fault(check, monkeypatch, code, words):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    report = check({"pkg/__init__.py": code})
    assert (report.verdict, report.checks[0].status) == ("unknown", "not-run")
    assert words in report.findings[0].message
    assert check({"pkg/__init__.py": f"{code}\nimport absent"}).verdict == "fails"


@pytest.mark.parametrize("folder", ["my-nodes", "3d.nodes"])
def test_a_checkout_that_is_itself_a_package_gets_a_name_that_python_allows(tmp_path, bare_venv, folder):
    (root := tmp_path / folder).mkdir()
    (root / "requirements.txt").write_text("lib")
    (root / "__init__.py").write_text("from . import nodes")
    (root / "nodes.py").write_text("import lib\nassert all(map(str.isidentifier, __name__.split('.')))")
    assert envpin.check_start(root, venv=bare_venv).verdict == "starts"


def test_what_jax_refuses_without_a_gpu_is_tried_on_the_cpu(check, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    code = "import lib, os\nassert os.getenv('JAX_PLATFORMS'), 'Unable to initialize backend; set JAX_PLATFORMS=cpu'\n"
    report = check({"pkg/__init__.py": code})
    assert (report.verdict, report.findings[0].fix) == ("unknown", "With JAX_PLATFORMS=cpu it starts here too.")
    assert "takes 0 positional" in check({"pkg/__init__.py": f"{code}lib.here(1)"}).findings[0].message


def test_nothing_to_import_is_unknown(check):
    assert check({}).verdict == "unknown"


def test_a_broken_module_hides_no_other(check):
    files = {"a/__init__.py": "import os\nos.abort()", "b.py": "import absent", "c.py": "import lib"}
    report = check(files)
    assert (report.verdict, report.starts) == ("fails", ("c.py",))


def test_a_broken_side_module_is_a_warning(check):
    report = check({"main.py": "import lib", "extras/rare.py": "import absent"})
    assert (report.verdict, report.findings[0].severity) == ("starts", "warning")
    assert "extras/rare.py fails" in report.findings[0].message


def test_one_files_doing_is_not_laid_on_the_next(check):
    files = {"a/__init__.py": "import lib\ndel lib.here", "b/__init__.py": "from lib import here"}
    assert check(files).starts == ("a/__init__.py", "b/__init__.py")


def test_a_hang_is_told_with_its_line_and_leaves_no_process(check, tmp_path_factory):
    pid = tmp_path_factory.mktemp("pid") / "pid"
    spawn = f"open({str(pid)!r}, 'w').write(str(subprocess.Popen(['sleep', '99']).pid))"
    code = f"import subprocess, time\n{spawn}\ntime.sleep(99)"
    report = check({"pkg/__init__.py": code, "z/__init__.py": "import lib"}, timeout=3)
    assert (report.verdict, report.starts) == ("fails", ("z/__init__.py",))
    assert "did not end within 3 seconds (at pkg/__init__.py:3)" in report.findings[0].message
    stat = Path("/proc", pid.read_text(), "stat")
    assert not stat.exists() or " Z " in stat.read_text()


def test_an_idle_import_is_not_waited_out(check, monkeypatch):
    monkeypatch.setattr(child, "IDLE_SECONDS", 2)
    assert "did nothing for 2 seconds" in check({"pkg/__init__.py": "import time\ntime.sleep(99)"}).findings[0].message


def test_the_code_has_no_network_but_its_own_loopback(check, project):
    code = f"import socket\nassert socket.socket().connect_ex(('127.0.0.1', {project.index.server_port}))\n"
    code += "own = socket.create_server(('127.0.0.1', 0))\nsocket.create_connection(own.getsockname())"
    report = check({"pkg/__init__.py": code})
    is_told = any("no network of its own" in finding.message for finding in report.findings)
    assert report.verdict == ("fails" if is_told else "starts")
    assert not is_told or subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode


def test_with_a_gpu_the_kernels_run_and_count(project, monkeypatch, tmp_path):
    project.index.pages.pop("/simple/torch/")
    project.release("torch", "2.1.2", "def __getattr__(name):\n    raise RuntimeError('no kernel image is available')")
    project.write({"requirements.txt": "torch==2.1.2\n", "main.py": "import sys"})
    project.lock(), project.sync()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_driver(tmp_path / "driver")))
    report = envpin.check_start(project.root, venv=project.venv)
    kernels = {check.name: check.status for check in report.checks if check.needs_gpu}
    assert (report.verdict, kernels["kernel:matmul"], report.starts) == ("fails", "failed", ("main.py",))


def test_verify_runs_in_the_project_with_the_environment_active(check):
    files = {"main.py": "import lib, sys\nsys.exit(int(sys.argv[1]))"}
    assert check(files, verify="python main.py 0").verdict == "starts"
    assert "exited with code 4" in check(files, verify="python main.py 4").findings[0].message
    assert check({"pyproject.toml": '[tool.envpin]\nverify = "python main.py 4"'}).verdict == "fails"


def test_credentials_stay_out_of_the_report(check):
    report = check({"pkg/__init__.py": "raise ValueError('https://me:hunter2secret@example.invalid/x')"})
    assert "example.invalid" in json.dumps(report.to_json())
    assert "hunter2secret" not in json.dumps(report.to_json())


def test_smoke_project_runs_the_check_alone(cli, tmp_path, bare_venv):
    (tmp_path / "requirements.txt").write_text("lib\n")
    (tmp_path / "main.py").write_text("import absent\n")
    result = cli("smoke", "--project", tmp_path, "--venv", bare_venv)
    assert (result.code, result.out.startswith("This runs the code of the project")) == (1, True)
    assert cli("smoke", "--project", tmp_path, "--venv", bare_venv, "--json").json["verdict"] == "fails"
    assert not (tmp_path / "envpin-lock").exists()
    assert cli("smoke", "--project", "--image", "x").code == cli("smoke", "--verify", "true").code == 2


def test_a_module_that_a_build_step_makes_is_named_with_that_step(check):
    files = {"pkg/__init__.py": "from .version import x", "README.md": "```\npython pkg/setup.py develop  # once\n```"}
    assert check(files).findings[0].fix.endswith("has a build step: `python pkg/setup.py develop`.")


def test_a_distribution_of_the_missing_name_is_not_advised_if_it_holds_another_module(check):
    fix = check({"main.py": "import ruamel_yaml"}).findings[0].fix
    assert fix.startswith("PyPI's ruamel-yaml holds ruamel.yaml, not ruamel_yaml.")


def test_a_script_whose_neighbour_climbs_to_the_checkout_is_started_inside_it(check):
    files = {"run/cli.py": "from . import model", "run/model.py": "from ..nets import net", "nets/net.py": "import lib"}
    report = check({**files, "README.md": "python -m checkout.run.cli\npython run/cli.py"})
    assert (report.verdict, "run/cli.py" in report.starts) == ("starts", True)
