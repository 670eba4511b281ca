import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import pointcarlo as pc
from pointcarlo.cli import main


@pytest.fixture
def view(tmp_path, monkeypatch, capsys):
    """Draws a scan, and gives the figure with its `words` and `pixels`, or else the error."""
    monkeypatch.chdir(tmp_path)
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: (figures.append(f), save(f, *a, **k)))

    def view(scan, flags="", name="a.npz"):
        if scan is not None:
            pc.io.write(name, scan)
        with pytest.raises(SystemExit) as stopped:
            main(["view", name, "--out", "a.png", "--size", "200", *flags.split()])
        printed = capsys.readouterr()
        if stopped.value.code:
            (error,) = printed.err.splitlines()
            return error
        assert printed.out == "a.png\n"
        figure = figures[-1]
        figure.words = [text.get_text() for text in figure.findobj(Text)]
        figure.pixels = np.asarray(figure.axes[0].images[0].get_array())
        return figure

    return view
