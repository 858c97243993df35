import sys

import pytest

from distrl.cli.main import main


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `distrl` in this process and in an empty folder. Gives its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["distrl", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, "".join(capsys.readouterr())

    return run
