from benchmarks import overview


def test_it_reads_both_stores(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["overview", "--runs", "400"])
    overview.main()
    small, large, verdict = capsys.readouterr().out.splitlines()
    assert (small.split()[0], large.split()[0]) == ("20", "400")
    assert verdict.startswith("20 times the runs take")
