from experiments.benchmarks import methods


def test_the_methods_agree_with_plain_sweeps(capsys):
    # The benchmark exits if its answers disagree.
    assert len(methods.main(["--quick"])) == 4
    assert "NumPy DUIPI" in capsys.readouterr().out
