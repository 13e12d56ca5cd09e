"""An index that did not answer properly never lets another answer for its names."""

import os
import sys

import pytest

from lock.fake_index import sdist, wheel

SIGN_IN = (200, "text/html", b'<html><title>Sign in</title><form><input name="user"></form><a href="/help">Help</a>')
BUCKET = (403, "application/xml", b"<Error><Code>AccessDenied</Code></Error>")
FAULTS = {
    "HTTP 401": (401, "text/plain", b""),
    "HTTP 403": (403, "text/plain", b""),
    "too many requests": (429, "text/plain", b""),
    "server error": (503, "text/plain", b""),
    "sign-in": SIGN_IN,
    "sign-in page": (200, "application/json", b'{"error": "token expired"}'),
    "a sign-in page": (200, "text/html", b"<html><body>Your session has expired.</body></html>"),
    "not a page": (200, "text/html", b""),
}


@pytest.fixture
def squatted(world):
    """A private package, and a stranger's of the same name on the default index."""
    world.index.login = "me:hunter2"
    world.index.add(wheel("sauce", "2.0"), "private")
    world.index.add(wheel("sauce", "1.0"))
    world.index.add(wheel("app", "1.0", ["sauce"]))
    world.url = world.index.url.replace("//", "//me:hunter2@") + "/private"
    return world


@pytest.mark.parametrize("said", FAULTS)
@pytest.mark.parametrize("asked", ["sauce", "app"])
def test_a_fault_for_one_name_is_exit_3(squatted, said, asked):
    squatted.index.faults["/private/sauce/"] = FAULTS[said]
    result = squatted.lock(f"--extra-index-url {squatted.url}\n{asked}\n", "--pypi-only")
    assert (result.code, squatted.out.exists()) == (3, False)
    assert said in result.err and "hunter2" not in result.err


@pytest.mark.parametrize("fault", ["HTTP 401", "HTTP 403", "sign-in"])
@pytest.mark.parametrize("place", ["-f", "PIP_EXTRA_INDEX_URL", "UV_INDEX", "PIP_FIND_LINKS", "poetry", "variant"])
def test_wherever_the_index_is_named(squatted, monkeypatch, place, fault):
    squatted.index.faults["/private"] = FAULTS[fault]
    lines = {"-f": f"-f {squatted.url}\n", "variant": f"--extra-index-url {squatted.url}/cu118\n"}
    if place == "poetry":
        squatted.write({"pyproject.toml": f'[[tool.poetry.source]]\nname = "corp"\nurl = "{squatted.url}"'})
    elif place not in lines:
        monkeypatch.setenv(place, squatted.url)
    assert squatted.lock(lines.get(place, "") + "sauce\n", "--pypi-only").code == 3


@pytest.mark.parametrize("fault", ["HTTP 401", "sign-in", "too many requests"])
@pytest.mark.parametrize("extra", [True, False])
def test_the_default_index_is_held_to_the_same(squatted, fault, extra):
    squatted.index.faults["/private/sauce/"] = FAULTS[fault]
    lines = f"--index-url {squatted.url}\n" + f"--extra-index-url {squatted.index.url}/simple\n" * extra
    assert squatted.lock(f"{lines}sauce\n").code == 3


def test_a_strangers_build_script_does_not_run_first(squatted, tmp_path):
    squatted.index.add(sdist("sauce", "9.0", script=f"open({str(tmp_path / 'ran')!r}, 'w')"))
    squatted.index.faults["/private/sauce/"] = SIGN_IN
    assert (squatted.lock(f"--extra-index-url {squatted.url}\napp\n").code, (tmp_path / "ran").exists()) == (3, False)


@pytest.mark.parametrize(
    "page",
    [
        (200, "text/html", b"<!DOCTYPE html><html><body></body></html>"),
        (200, "text/html", b"<html><title>Links for sauce</title><h1>Links for sauce</h1></html>"),
        (200, "application/vnd.pypi.simple.v1+json", b'{"meta": {"api-version": "1.0"}, "name": "sauce", "files": []}'),
        (404, "text/html", b"<form>Search</form>"),
    ],
)
def test_an_index_may_say_that_it_lacks_a_package(squatted, page):
    squatted.index.faults["/private/sauce/"] = page
    assert squatted.lock(f"--extra-index-url {squatted.url}\nsauce\n").versions == {"sauce": "1.0"}


def test_403_means_absent_for_a_public_bucket_or_on_the_users_word(squatted):
    squatted.index.faults["/bucket/sauce/"] = BUCKET
    squatted.index.add(wheel("kernels", "1.0"), "bucket")
    line = f"--extra-index-url {squatted.index.url}/bucket\n"
    assert squatted.lock(f"{line}sauce\n").code == 3
    assert squatted.lock(f"{line}sauce\nkernels\n").versions == {"sauce": "1.0", "kernels": "1.0"}
    squatted.index.faults["/private/sauce/"] = FAULTS["HTTP 403"]
    squatted.write({"pyproject.toml": f'[[tool.uv.index]]\nurl = "{squatted.url}"\nignore-error-codes = [403]'})
    assert squatted.lock("sauce\n").versions == {"sauce": "1.0"}


def test_a_private_index_is_never_gone_without(squatted, dead_url):
    url = dead_url.replace("//", "//me:hunter2@")
    assert squatted.lock(f"--extra-index-url {url}/simple\nsauce\n", "--pypi-only").code == 3


@pytest.mark.parametrize("place", ["./vendor", "{url}/gone.html"])
def test_missing_links_are_gone_without_only_on_request(squatted, place):
    assert squatted.lock(f"-f {place.format(url=squatted.index.url)}\nsauce\n").code == 3
    assert "locked without" in squatted.lock(None, "--pypi-only").messages


def test_a_mirror_of_pytorchs_index_that_refuses_the_login_is_no_outage(squatted):
    squatted.index.faults["/whl"] = FAULTS["HTTP 401"]
    assert squatted.lock("torch==2.2.2+cu121\n").code == 3


@pytest.mark.parametrize("place", ["netrc", "name", "keyring"])
def test_every_login_that_uv_has_still_works(squatted, monkeypatch, tmp_path, place):
    url = f"{squatted.index.url}/private"
    if place == "netrc":
        squatted.write({"netrc": "machine 127.0.0.1 login me password hunter2"}, tmp_path)
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    elif place == "name":
        monkeypatch.setenv("UV_INDEX_OUR_CORP_USERNAME", "me")
        monkeypatch.setenv("UV_INDEX_OUR_CORP_PASSWORD", "hunter2")
    else:
        squatted.write({"bin/keyring": f"#!{sys.executable}\nprint('hunter2')"}, tmp_path)
        (tmp_path / "bin/keyring").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setenv("UV_KEYRING_PROVIDER", "subprocess")
        url = url.replace("//", "//me@")
    monkeypatch.setenv("UV_INDEX", f"our-corp={url}")
    assert squatted.lock("app\n").versions == {"app": "1.0", "sauce": "2.0"}
    assert "/simple/sauce/" not in squatted.index.asked or place == "keyring"
    squatted.index.login = "me:expired"
    assert squatted.lock("app\n", "--upgrade").code == 3


def test_a_sign_in_page_makes_no_conda_package_a_stranger(squatted):
    squatted.index.faults["/simple/sauce/"] = SIGN_IN
    squatted.write({"environment.yml": "dependencies:\n  - sauce\n  - filelock\n"})
    assert squatted.lock().code == 3


def test_harvest_takes_a_sign_in_page_for_a_failure(squatted, tmp_path):
    squatted.index.faults["/simple/sauce/"] = SIGN_IN
    assert squatted.cli("harvest", "sauce", "--no-links", "--matrix", tmp_path / "overlay").code == 3


@pytest.mark.parametrize("client", ["uv", "python-requests"])
@pytest.mark.parametrize("wrong", [SIGN_IN[2], sdist("ops", "1.0")[1]], ids=["html", "other-archive"])
def test_a_wrong_source_archive_is_not_remembered(world, wrong, client):
    name, content = sdist("ops", "1.0", ["filelock"], static=True, script=f"import torch  # {client} {len(wrong)}")
    world.index.add((name, content))
    world.index.faults[f"/simple/files/{name}"], world.index.faulty_for = (200, "text/html", wrong), client
    refused = world.lock("ops\n")
    assert (refused.code, "sign-in or an error page" in refused.err) == (3, True), refused.err
    world.index.faults.clear()
    assert world.lock().lock.get("ops").needs_torch
