"""A text file reads the same however it was saved, or the message says why not."""

import _thread
import gzip
import os
import threading

import pytest
from support.logs import read_both_ways, rows_of

import torchup as tu
from torchup.io import limits, write_table
from torchup.io.database import Database
from torchup.numerics import memory

HEADER = "state,action,reward,next_state,terminated\n"
CLEAN = HEADER + "low,wait,1.5,café,0\ncafé,sell,-1234.25,low,1\n"
ROWS = [("low", "wait", 1.5, "café"), ("café", "sell", -1234.25, None)]
SEMICOLONS = CLEAN.replace(",", ";")


def quote_all(text):
    return "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines())


SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and quotes": "\ufeff" + quote_all(CLEAN),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "empty rows": CLEAN.replace("0\n", "0\n\n  \n,,,,\n") + ",,\n\n",
    "title": 'State of "play, 2024,,,,\n\n' + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "spaces": CLEAN.replace(",", " ,\xa0"),
    "spaces before quotes": quote_all(CLEAN).replace(",", ",  "),
    "separators at the end": CLEAN.replace("0\n", "0,\n").replace("1\n", "1,,\n"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": quote_all(CLEAN).replace(".", ","),
    "thousands": CLEAN.replace("-1234.25", '"−1,234.25"'),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "dollars": CLEAN.replace("1.5", "$1.50").replace("-1234.25", '"-$1,234.25"'),
    "euros": SEMICOLONS.replace("1.5", "1,50\xa0€").replace("-1234.25", "-1.234,25 €"),
    "accounting brackets": CLEAN.replace("-1234.25", '" $ (1,234.25)"'),
    "minus at the end": SEMICOLONS.replace("1.5", "1,5").replace("-1234.25", "1234,25-"),
    "full-width digits": CLEAN.replace("1.5", "１．５").replace("-1234", "－１２３４"),
    "flags as words": CLEAN.replace("0\n", "FALSE\n").replace("1\n", "yes\n"),
    "flags as floats": CLEAN.replace("0\n", "0.0\n").replace("1\n", " 1.0\n"),
    "flags only where set": CLEAN.replace("0\n", "\n"),
    "header as a comment": "# " + CLEAN,
    "wrapped header": CLEAN.replace("next_state", '"next\nstate"'),
    "wrapped header below a title": "Log\n" + CLEAN.replace("next_state", '"next\nstate"'),
    "separate accents": CLEAN.replace("é", "e\u0301", 1),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAME)
def test_same_result(file, form):
    assert rows_of(tu.read_log(file(SAME[form]))) == ROWS


REFUSED = {
    "empty file": ("", "is empty"),
    "header only": (HEADER, "The log is empty"),
    "missing column": ("state,reward,foo\n1,2,3\n", "no action column.*'foo'.*--action"),
    "no header": ("1,2,3,4\n5,6,7,8\n", "no state column.*'1', '2'.*add a header"),
    "row names": (HEADER + '"1",a,b,1,c,0\n', "line 2 has 6 cells.*row.names"),
    "other separator": (CLEAN.replace(",", ":"), "--delimiter"),
    "nan": (CLEAN + "\na,b,NaN,c,0\n", r"row 3 \(line 5\).*'reward'.* is empty or NA"),
    "infinite": (CLEAN + "a,b,1e999,c,0\n", "row 3.*finite"),
    "no reward": (CLEAN + ",,,,\na,b,,c,0\n", r"row 3 \(line 5\).*reward.*empty"),
    "no state": (CLEAN + " ,b,1,c,0\n", "row 3.*'state' is empty"),
    "no action": (HEADER + "a,,1,c,0\na,b,1,c,0\n", "row 1.*'action' is empty"),
    "no next state": (HEADER + "a,b,1,,0\na,b,1,c,0\n", "row 1.*'next_state' is empty"),
    "flag": (CLEAN + "a,b,1,c,2\n", "row 3.*'terminated' is '2'"),
    "flag left out": (CLEAN + "a,b,1,c,\n", "row 3.*'terminated' is empty"),
    "files joined": (CLEAN + CLEAN, r"row 3 \(line 4\) repeats the header"),
    "short row": (CLEAN + "a,b,1,c\n", "line 4 has 4 cells"),
    "unquoted decimal comma": (CLEAN + "a,b,1,5,c,0\n", "line 4 has 6 cells"),
    "open quote": (HEADER + 'a,b,1,c,"0\na,b,1,c,0\n', "line 2: a quote"),
    "ambiguous": (HEADER + 'a,b,"1,234",c,0\n', "'1,234'.*ambiguous.*--decimal"),
    "ambiguous amount": (HEADER + 'a,b,"($1,234)",c,0\n', "ambiguous.*--decimal"),
    "two currencies": (HEADER + "a,b,$1,c,0\na,b,€1,c,0\n", "row 2.*'€1'"),
    "two signs": (HEADER + "a,b,(-1),c,0\n", "row 1.*finite number"),
    "both marks": (SEMICOLONS + "a;b;2,5;c;0\n", "'2,5'.*mixes both.*--decimal"),
    "cp1252": (CLEAN.encode("cp1252"), "not UTF-8.*--encoding"),
    "cp1252 late": ((HEADER + "a,b,1,c,0\n" * 3000 + "é,b,1,c,0\n").encode("cp1252"), "--encoding"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding utf-16"),
    "utf-16 without a mark": (HEADER.encode("utf-16-le"), "--encoding utf-16"),
    "two of a name": ("state,state,action,reward\n1,2,3,4\n", "could be the state.*--state"),
    "json": ('{"state": 1}\n{"state": 2\n', "cut short or damaged.*line"),
    "pickle": (b"\x80\x04\x95", "pickle"),
    "parquet cut short": (b"PAR1" + bytes(20), "cut short"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_refusal_names_the_cause(file, fault):
    content, message = REFUSED[fault]
    with pytest.raises(tu.InputError, match=message):
        tu.read_statistics(file(content))


@pytest.mark.parametrize("lost", [3, 8, 40, 2000])
def test_gzip_cut_short_is_refused(file, lost):
    text = "state,action,next_state,reward\n" + "".join(f"1,2,3,{i:09}\n" for i in range(30_000))
    with pytest.raises(tu.InputError, match="cut short"):
        tu.read_statistics(file(gzip.compress(text.encode())[:-lost]))


@pytest.mark.parametrize(("decimal", "reward"), [(",", 1.234), (".", 1234)])
def test_decimal_flag_settles_the_mark(file, decimal, reward):
    assert tu.read_log(file(HEADER + 'a,b,"1,234",c,0\n'), decimal=decimal).reward == reward


def test_no_row_is_taken_for_a_title_or_a_header_in_silence(file):
    with pytest.warns(tu.TorchupWarning, match="1 line.* look like rows"):
        tu.read_log(file("a,b,1,c,0\n" + CLEAN))
    assert tu.read_policy(file("state,action,note\ns,a,done\n")) == {"s": {"a": 1}}


@pytest.mark.parametrize("unit", ["", " €"])
def test_points_between_semicolons_may_be_thousands(file, unit):
    path = file(f"s;a;r;sp\n1;1;1.500{unit};1\n1;1;20{unit};1\n")
    with pytest.raises(tu.InputError, match=r"1\.500.*--decimal"):
        tu.read_log(path)
    assert tu.read_log(path, decimal=".").reward.tolist() == [1.5, 20]
    assert tu.read_log(path, decimal=",").reward.tolist() == [1500, 20]


@pytest.mark.parametrize("features", [False, True])
def test_so_may_those_of_a_state(file, features):
    path = file("s;a;r;sp\n500;1;1;1.500\n1.500;1;2;500\n")
    with pytest.raises(tu.InputError, match=r"'s' has .* like 1\.500"):
        tu.read_log(path, features=features)
    log = tu.read_log(path, features=features, decimal=",")
    assert (log.state[:, 0].tolist() if features else list(log.states)) == [500, 1500]


@pytest.mark.parametrize(("mark", "times"), [("\t", 1), (",", 1), (",", 30_000)])
def test_elsewhere_it_takes_a_final_zero_beside_a_whole_number(file, mark, times):
    def rewards(*cells):
        text = "s,a,sp,r\n" + "".join(f"1,1,1,{cell}\n" for cell in cells) * times
        return tu.read_log(file(text.replace(",", mark))).reward[:2].tolist()

    assert (rewards("1.125", "2"), rewards("1.250", "2.000")) == ([1.125, 2], [1.25, 2])
    with pytest.raises(tu.InputError, match="--decimal"):
        rewards("1.250", "900")


def test_a_constant_reward(file):
    assert tu.read_log(file("s,a,sp\n1,1,1\n1,1,2\n"), cost="2").reward.tolist() == [-2, -2]


def test_json_as_pandas_writes_it_by_default(file, tmp_path):
    table = pytest.importorskip("pandas").read_csv(file(CLEAN))
    table.to_json(tmp_path / "log.json")
    assert rows_of(tu.read_log(tmp_path / "log.json")) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_flag(file, encoding):
    assert rows_of(tu.read_log(file(CLEAN.encode(encoding)), encoding=encoding)) == ROWS


@pytest.mark.parametrize(("separator", "late"), [(",", "4.5"), (";", "4,5")])
def test_a_late_fraction_is_exact(file, separator, late):
    text = ("s,a,sp,r\n" + "0,0,0,1\n" * 49_999 + "1,0,0,").replace(",", separator) + late
    assert read_both_ways(file(text)).reward[-1] == 4.5


def test_a_late_nan_names_its_row(file):
    with pytest.raises(tu.InputError, match=r"row 50,001 \(line 50,002\).*'r'.* is empty or NA"):
        tu.read_statistics(file("s,a,sp,r\n" + "0,0,0,1\n" * 50_000 + "0,0,0,nan\n0,0,0,1\n"))


@pytest.mark.parametrize("column", ["episode", "s", "a", "sp"])
def test_a_late_label_of_spaces_is_empty(file, column):
    names = ["episode", "s", "a", "sp"]
    late = ",".join(" " if name == column else "0" for name in names)
    text = ",".join(names) + ",r\n" + "0,0,0,0,1\n" * 50_000 + late + ",1\n0,0,0,0,1\n"
    with pytest.raises(tu.InputError, match=f"row 50,001.*'{column}' is empty"):
        tu.read_statistics(file(text))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_paths_and_names_are_not_sql(tmp_path, suffix):
    name = "x'); DROP TABLE t; --\"*"
    path = tmp_path / "state=9" / f'it\'s [1] "a"; *.{suffix}'
    path.parent.mkdir()
    write_table(path, {name: ["'a"], "a": [0], "r'--": [2.0], "sp": ['b"']})
    assert rows_of(tu.read_log(path, state=name, reward="r'--")) == [("'a", 0, 2.0, 'b"')]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[CLEAN.encode()], daemon=True).start()
    assert rows_of(tu.read_log(pipe)) == ROWS


def test_limits(file, monkeypatch):
    with pytest.raises(tu.TooLargeError, match="line"):
        tu.read_log(file("x" * (limits.MAX_LINE_BYTES + 1)))
    with pytest.raises(tu.TooLargeError, match="columns"):
        tu.read_log(file("s,a,r" + ",x" * limits.MAX_COLUMNS))
    monkeypatch.setattr(memory, "free_bytes", lambda _: 10**7)
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
    path = file(HEADER + "a,b,1,a,0\n" * 200_000 + "a bad row that is never reached\n")
    with pytest.raises(tu.TooLargeError, match="read_statistics"):
        tu.read_log(path)


@pytest.mark.parametrize(
    "option",
    [
        {"decimal": ";"},
        {"delimiter": "::"},
        {"encoding": "klingon"},
        {"episode_end": "over"},
        {"reward": "a", "cost": "b"},
        {"state": 3},
    ],
)
def test_bad_options(file, option):
    with pytest.raises(tu.InputError):
        tu.read_log(file(CLEAN), **option)


@pytest.mark.skipif(os.name != "posix", reason="other systems do not hand out paths as bytes")
def test_a_path_as_an_ascii_locale_decodes_it(tmp_path):
    (tmp_path / "é").mkdir()
    path = tmp_path / "é".encode().decode("ascii", "surrogateescape") / "log.csv"
    write_table(path, {"s": [1], "a": [0], "r": [2], "sp": [1]})
    assert rows_of(tu.read_log(path)) == [(1, 0, 2, 1)]


def test_ctrl_c_stays_an_interrupt():
    timer = threading.Timer(0.1, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt), Database() as database:
        timer.start()
        database.first(f"SELECT max(hash(i)) FROM range({10**9}) AS numbers(i)")
