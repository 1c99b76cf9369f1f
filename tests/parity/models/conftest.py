import sys

import pytest


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs an example with some arguments, and gives what it prints."""

    def run(example, *arguments):
        monkeypatch.setattr(sys, "argv", [example.__file__, *map(str, arguments)])
        example.main()
        return capsys.readouterr().out

    return run
