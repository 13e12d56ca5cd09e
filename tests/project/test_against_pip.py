"""envpin's reading of pip's options, against pip's own parser."""

import pytest
from pip._internal.commands import create_command
from pip._internal.req import req_file

from envpin.project.pip_options import IN_FILE, PIP_INSTALL, parse_options
from envpin.project.read import read_project
from envpin.util.errors import InputError

OPTIONS = [make() for make in (*req_file.SUPPORTED_OPTIONS, *req_file.SUPPORTED_OPTIONS_REQ)]


def test_every_start_of_an_option_means_what_it_means_to_pip():
    parser = req_file.build_parser()
    for name in (name for option in OPTIONS for name in option._long_opts):
        for written in (name[:end] for end in range(3, len(name) + 1)):
            try:
                option = parser.get_option(parser._match_long_opt(written))
            except Exception:
                with pytest.raises(InputError):
                    list(parse_options([written, "x"], IN_FILE, "r.txt"))
                continue
            expected = (option._long_opts[0], "x" if option.takes_value() else "")
            assert next(parse_options([written, "x"], IN_FILE, "r.txt")) == expected


def test_no_value_of_an_install_option_passes_for_a_package():
    for option in create_command("install").parser.option_list_all:
        for name in (*option._short_opts, *option._long_opts):
            assert (("", "x") in parse_options([name, "x"], PIP_INSTALL, "")) != option.takes_value(), name


def test_a_file_gives_the_requirements_that_pip_finds(tree):
    text = """
        --extra-index https://example.invalid/simple
        --requirem=more.txt  # a comment
        -rlast.txt
        torch>=2.1,\\
        <2.5
        numpy ; python_version < "3.12" --config-set a=b
    """
    path = tree({"r.txt": text, "more.txt": "timm==0.9.2", "last.txt": "jax[cuda12]"}) / "r.txt"
    theirs = [parsed.requirement for parsed in req_file.parse_requirements(str(path), session=None)]
    project = read_project(path, code=False)
    assert project.requirements == type(project).from_requirements(theirs).requirements
    assert [index.url for index in project.indexes] == ["https://example.invalid/simple"]
