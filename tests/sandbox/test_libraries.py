"""Libraries inside the jail."""

import contextlib
import io
import sqlite3

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from msgspec import msgpack
from PIL import Image

from legionpy import Agent, ConfigError, Limits, Sandbox
from legionpy_sandbox.launch import start_worker
from legionpy_sandbox.wire.channel import HostChannel
from legionpy_sandbox.wire.manifest import Manifest
from legionpy_sandbox.wire.protocol import Offer, Run, Start
from support.processes import linux_only
from support.scripts import writes
from support.tables import ARRAYS, COLUMNS, INDEXES

pytestmark = [linux_only, pytest.mark.slow]


def sales() -> pd.DataFrame:
    return pd.DataFrame({"city": ["a", "b", "a"], "amount": [1.0, 2.0, 4.0]})


def total(frame: pd.DataFrame, weights: np.ndarray, factor: int) -> float:
    return float(frame["amount"] @ weights) * factor


@pytest.fixture
def box():
    libraries = ["pandas", "numpy", "matplotlib"]
    with Sandbox([sales, total], allow=libraries, limits=Limits(seconds=120)) as box:
        box.run("import pandas as pd, numpy as np, matplotlib.pyplot as plt")
        yield box


def test_frames_and_arrays_of_every_kind_go_in_and_come_out(box):
    frames = [pd.DataFrame(COLUMNS).set_axis(index) for index in INDEXES]
    step = box.run("frames, arrays", inputs={"frames": frames, "arrays": ARRAYS})
    assert step.error is None
    for sent, back in zip(frames, step.value[0], strict=True):
        pd.testing.assert_frame_equal(back, sent)
    for sent, back in zip(ARRAYS, step.value[1], strict=True):
        np.testing.assert_array_equal(back, sent, strict=True)


def test_any_frame_or_array_can_be_a_variable(box):
    frames = [pd.DataFrame(COLUMNS), pd.DataFrame(), pd.Series(dtype=float)]
    inputs = {f"v{n}": value for n, value in enumerate([*frames, *ARRAYS])}
    step = box.run(f"len([{', '.join(inputs)}])", inputs=inputs)
    assert (step.error, step.value) == (None, len(inputs))
    assert step.variables[0].size == "3 rows x 15 columns"


def test_tools_give_and_take_them(box):
    step = box.run("df = sales()\ntotal(df, np.ones(3), np.int64(2))")
    assert (step.error, step.value) == (None, 14)
    answer = box.run("final_answer(df.groupby('city').amount.sum())").value
    assert answer.to_dict() == {"a": 5, "b": 2}


EVERYDAY = """
import io
df = sales().assign(day=pd.to_datetime(['2030-01-01', '2030-01-02', '2030-02-01']))
df.info()
df.loc[df.amount > 1, 'big'] = True
limit = 1
print(df.describe(), df.pivot_table(index='city', values='amount'), df.merge(df, on='city'))
print(df.resample('MS', on='day').amount.sum(), df.amount.rolling(2).mean(), df.day.dt.day_name())
print(df.city.str.upper(), pd.crosstab(df.city, df.amount), df.to_json(), df.to_html())
print(np.polyfit([1, 2, 3], df.amount, 1), np.random.default_rng().normal(size=2))
[len(pd.read_csv(io.StringIO(df.to_csv()))), len(df.query('amount > @limit')),
 [row.city for row in df.itertuples()], df.apply(lambda row: row.amount * 2, axis=1).tolist()]"""


def test_everyday_analysis_works(box):
    step = box.run(EVERYDAY)
    assert (step.error, step.value) == (None, [3, 2, ["a", "b", "a"], [2, 4, 8]])
    assert "RangeIndex: 3 entries" in step.stdout


def test_figures_come_back_once_each_as_images(box):
    step = box.run("plt.plot([1, 2])\nplt.show()\nsales().plot.bar(x='city')\nplt.figure()")
    assert (step.error, step.stdout) == (None, "")
    assert [image.data[:4] for image in step.images] == [b"\x89PNG"] * 2
    assert box.run("1").images == []


def test_a_saved_figure_is_a_file_and_is_shown_once(box):
    step = box.run("plt.plot([1, 2])\nplt.savefig('chart.png')")
    assert (step.error, step.stdout, len(step.images)) == (None, "", 1)
    assert step.files["chart.png"].data[:4] == b"\x89PNG"
    step = box.run("import io\nout = io.BytesIO()\nplt.savefig(out, format='svg')\nout.getvalue()")
    assert b"<svg" in step.value


def test_a_rollback_brings_back_frames_and_random_arrays(box):
    code = "df = sales()\ndf['noise'] = np.random.rand(3) + np.random.default_rng().random(3)\ndf"
    before = box.run(code).value
    step = box.run("df.drop(columns='city', inplace=True)\nnp.ones(2**28)")
    assert (step.error.type, step.rolled_back) == ("MemoryError", True)
    pd.testing.assert_frame_equal(box.run("df").value, before)


def test_without_a_folder_a_library_is_told_why_it_has_no_files():
    with Sandbox([sales], allow=["pandas", "matplotlib"], limits=Limits(disk_mb=0)) as box:
        box.run("import pandas as pd, matplotlib.pyplot as plt")
        for code in ("pd.read_csv('data.csv')", "sales().to_csv('data.csv')"):
            assert "disk_mb=0" in box.run(code).error.hint
        step = box.run("plt.plot([1, 2])\nplt.savefig('chart.png')\nplt.close()")
    assert (step.error, len(step.images)) == (None, 1)
    assert "no file was written" in step.stdout


def test_numpy_scalars_arrive_as_plain_values_where_numpy_is_not_allowed():
    def summary() -> dict:
        return {"n": np.int64(5), "mean": np.float32(0.5), "ok": np.bool_(True), "a": np.str_("b")}

    with Sandbox([summary]) as box:
        assert box.run("summary()").text == "{'n': 5, 'mean': 0.5, 'ok': True, 'a': 'b'}"


def test_a_frame_needs_its_library_to_be_allowed():
    with Sandbox([sales]) as box:
        with pytest.raises(ConfigError, match=r'allow=\["pandas"\]'):
            box.run("df", inputs={"df": sales()})
        assert "allow=" in box.run("sales()").error.message


def test_a_pillow_image_is_shown_as_a_figure():
    with Sandbox(allow=["pillow"]) as box:
        box.run("from PIL import Image")
        step = box.run(
            "a = Image.new('CMYK', (4800, 20))\na.show()\nImage.new('RGB', (3, 2), 'red')"
        )
    large, small = (Image.open(io.BytesIO(image.data)) for image in step.images)
    assert (large.size, small.size, small.getpixel((0, 0))) == ((2400, 10), (3, 2), (255, 0, 0))


def test_a_librarys_settings_can_be_assigned_and_its_other_members_cannot():
    with Sandbox(allow=["pillow"]) as box:
        box.run("from PIL import Image\nImage.new('1', (9, 9)).save('a.png')")
        step = box.run("Image.MAX_IMAGE_PIXELS = 5\nImage.open('a.png')")
        assert step.error.type == "DecompressionBombError"
        assert box.run("Image.MAX_IMAGE_PIXELS *= 99\nImage.open('a.png').size").value == (9, 9)
        for code in (
            "Image.open = 1",
            "Image.OPEN = 1",
            "Image.NEW_NAME = 1",
            "del Image.MAX_IMAGE_PIXELS",
            "vars(Image)['MAX_IMAGE_PIXELS'] = 1",
        ):
            assert "can't be changed" in box.run(code).error.message
        step = box.run("final_answer(Image.open('a.png'))")
        assert ("is attached" in step.error.message, len(step.images)) == (True, 1)


def test_a_figure_can_be_saved_after_it_was_shown(box):
    box.run(
        "plt.figure(figsize=(2, 1), dpi=50); plt.plot([1, 2]); plt.show(); plt.savefig('a.png')"
    )
    step = box.run("plt.savefig('b.png')\n[plt.imread(name).shape for name in ('a.png', 'b.png')]")
    assert step.value == [(50, 100, 4)] * 2


CHARTS = {
    "plotly": "import plotly.graph_objects as go\nchart = go.Figure(go.Bar(y=[31337]))",
    "altair": "import altair as alt\nchart = alt.Chart(alt.Data(values=[{'n': 31337}])).mark_bar()",
}


@pytest.mark.parametrize("library", CHARTS)
def test_an_interactive_chart_comes_back_as_a_page(library):
    with Sandbox(allow=[library]) as box:
        assert not box.run(CHARTS[library]).files
        for number, code in enumerate(["chart.show()", "chart", "chart.show()\nchart"], 1):
            step = box.run(code)
            assert list(step.files) == [name := f"chart_{number}.html"], step.observation
            assert b"31337" in step.files[name].data
            assert f"saved as {name}" in step.observation
        assert "saved as chart_4.html" in box.run("final_answer(chart)").error.message
        assert "pip" not in box.run("import plotly.io; chart.write_image('a.png')").observation


def test_polars_and_arrow_tables_cross_as_inputs_arguments_results_and_answers():
    def doubled(frame: pl.DataFrame) -> pl.DataFrame:
        return frame * 2

    def first(table: pa.Table) -> pa.Table:
        return table[:1]

    inputs = {"frame": pl.DataFrame({"n": [1, None]}), "table": pa.table({"k": ["a", "b"]})}
    with Sandbox([doubled, first], allow=["polars", "pyarrow"]) as box:
        step = box.run("final_answer([doubled(frame).tail(2), first(table)])", inputs=inputs)
    assert step.error is None, step.observation
    assert step.value[0].equals(pl.DataFrame({"n": [2, None]}))
    assert step.value[1].equals(pa.table({"k": ["a"]}))


FRAMES = {
    "pandas": "pandas.DataFrame(dict.fromkeys(names, [1]))",
    "polars": "polars.DataFrame(dict.fromkeys(names, [1]))",
    "duckdb": "duckdb.sql('select 1 as ' + ', 1 as '.join(names))",
}


@pytest.mark.parametrize("library", FRAMES)
def test_a_printed_frame_keeps_its_columns(library):
    names = [f"column_{number:02}" for number in range(30)]
    with Sandbox(allow=[library]) as box:
        code = f"import {library}\nprint(frame := {FRAMES[library]})\nframe"
        step = box.run(code, inputs={"names": names})
    assert [name for name in names if name not in step.stdout or name not in step.text] == []


def test_native_libraries_read_a_mount_and_cannot_change_it(tmp_path):
    pl.DataFrame({"n": [7]}).write_parquet(tmp_path / "a.parquet")
    with contextlib.closing(sqlite3.connect(tmp_path / "a b.db")) as database:
        database.execute("create table t as select 7")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with Sandbox(allow=["polars", "pyarrow"], mounts={"data": tmp_path}) as box:
        box.run("import polars as pl, pyarrow.parquet as pq, sqlite3")
        for code in (
            "pl.scan_parquet('data/*.parquet').collect().item()",
            "pq.read_table('data/a.parquet')['n'][0].as_py()",
            "sqlite3.connect('data/a b.db').execute('select * from t').fetchone()[0]",
            "sqlite3.connect('file:data/a%20b.db?mode=ro', uri=True).execute('select 7 from t')"
            ".fetchone()[0]",
        ):
            assert (step := box.run(code)).value == 7, step.observation
        writing = box.run("pl.DataFrame().write_parquet('data/a.parquet')")
        assert writing.error.type in ("PermissionError", "OSError"), writing.error
        dropping = box.run("sqlite3.connect('data/a b.db').execute('drop table t')")
        assert "readonly database" in dropping.error.message
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_file_that_is_too_large_to_map_names_the_limit(tmp_path):
    with open(tmp_path / "a.csv", "wb") as file:
        file.truncate(2**30)
    with Sandbox(allow=["polars"], mounts={"data": tmp_path}) as box:
        step = box.run("import polars as pl; pl.scan_csv('data/a.csv').head().collect()")
    assert "Limits(memory_mb)" in step.error.hint


def in_one_worker(libraries, steps):
    """Runs steps that are each a snippet and the rules that it was stored under."""
    with contextlib.closing(start_worker(libraries, disk_mb=512)) as worker:
        channel = HostChannel(worker.socket, 2**24)
        offer = Offer(msgpack.encode(Manifest(libraries=libraries)))
        channel.send(Start(bytes(32), 512, 9999, 2**24, 4), offer, timeout=60)
        for code, rules in steps:
            channel.send(Run(code, 1, True, rules=rules), timeout=60)
            yield channel.receive(60)


def test_a_step_of_the_first_format_meets_the_libraries_as_they_come():
    snippets = [
        "import pandas as pd\npd.DataFrame({f'column_{n}': [1] for n in range(30)})",
        "import matplotlib.pyplot as plt\nplt.savefig('a.png')",
        "import mpl_toolkits.mplot3d",
    ]
    steps = [(code, rules) for rules in (1, 2) for code in snippets]
    done = list(in_one_worker(("matplotlib", "numpy", "pandas"), steps))
    assert [
        ("column_15" in frame.text, "no file" in saved.stdout, imported.problem is None)
        for frame, saved, imported in (done[:3], done[3:])
    ] == [(False, True, False), (True, False, True)]


def test_slow_parts_are_loaded_before_any_step_unless_old_steps_are_to_replay(
    tmp_path, monkeypatch
):
    """Importing them can draw randomness, so an old step must find them as it did."""
    looks = "import pyarrow\nfinal_answer(is_loaded := hasattr(pyarrow, 'dataset'))"

    def send(conversation, code):
        with Agent(writes(code), allow=["pyarrow"], store=tmp_path / "runs.db") as agent:
            return agent.conversation(conversation).send("Go.").output

    assert send("new", looks) is True
    with monkeypatch.context() as patch:
        patch.setattr("legionpy._engine.engine.RULES", 1)
        assert send("old", looks) is False
    assert send("old", "final_answer(is_loaded)") is False
