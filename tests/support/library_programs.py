"""Natural programs for each library: what to allow, and programs that print what they found."""

PROGRAMS: dict[str, dict[str, str]] = {}

PROGRAMS["pandas openpyxl xlsxwriter pyarrow"] = {
    "workbook": """
import io, pandas as pd
df = pd.DataFrame({'city': ['a', 'b', 'a'], 'n': [1, 2, 4]})
for engine in ('openpyxl', 'xlsxwriter'):
    with pd.ExcelWriter('report.xlsx', engine=engine) as writer:
        df.to_excel(writer, sheet_name='rows', index=False)
        df.groupby('city').sum().to_excel(writer, sheet_name='sums')
    print({k: v.to_dict() for k, v in pd.read_excel('report.xlsx', sheet_name=None).items()})
df.to_excel(buffer := io.BytesIO())
print(pd.read_excel(buffer, index_col=0).equals(df))""",
    "formats": """
import pandas as pd
df = pd.DataFrame({'day': pd.date_range('2030-01-01', periods=500), 'n': range(500)})
df.to_csv('a.csv.gz', index=False); df.to_csv('a.zip'); df.to_json('a.json')
df.to_parquet('a.parquet'); df.to_feather('a.feather'); df.to_pickle('a.pkl')
print(sum(part.n.sum() for part in pd.read_csv('a.csv.gz', chunksize=100)))
print(pd.read_csv('a.zip', engine='pyarrow').shape, pd.read_json('a.json').shape)
print([read.equals(df) for read in
       (pd.read_parquet('a.parquet'), pd.read_feather('a.feather'), pd.read_pickle('a.pkl'))])""",
    "openpyxl": """
from openpyxl import Workbook, load_workbook
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font, PatternFill
book = Workbook(); sheet = book.active; sheet.title = 'Sales'
for row in [('city', 'n'), ('a', 1), ('b', 2)]: sheet.append(row)
sheet['B4'] = '=SUM(B2:B3)'; sheet['A1'].font = Font(bold=True)
sheet['A1'].fill = PatternFill('solid', fgColor='DDDDDD')
sheet.column_dimensions['A'].width = 20; sheet.freeze_panes = 'A2'
chart = BarChart(); chart.add_data(Reference(sheet, 2, 1, 2, 3)); chart.title = 'n'
sheet.add_chart(chart, 'D1'); book.save('o.xlsx')
print(list(load_workbook('o.xlsx', read_only=True)['Sales'].values))""",
    "xlsxwriter": """
import openpyxl, xlsxwriter
for options in ({}, {'constant_memory': True}):
    with xlsxwriter.Workbook('x.xlsx', options) as book:
        sheet = book.add_worksheet()
        sheet.write_column('A1', [1, 2, 3], book.add_format({'bold': True}))
        chart = book.add_chart({'type': 'line'})
        chart.add_series({'values': '=Sheet1!$A$1:$A$3'}); sheet.insert_chart('C1', chart)
    print(list(openpyxl.load_workbook('x.xlsx').active.values))""",
}

PROGRAMS["numpy"] = {
    "files": """
import numpy as np
a = np.arange(12.0).reshape(3, 4)
np.save('a.npy', a); np.savez_compressed('a.npz', a=a); np.savetxt('a.txt', a); a.tofile('a.bin')
print(np.load('a.npy').sum(), np.load('a.npz')['a'].sum(), np.loadtxt('a.txt').sum())
print(np.fromfile('a.bin').sum(), np.load('a.npy', mmap_mode='r')[1])
m = np.memmap('m.bin', 'int32', 'w+', shape=1000); m[:] = 7; m.flush()
print(np.fromfile('m.bin', 'int32').sum())""",
}

PROGRAMS["polars"] = {
    "queries": """
import polars as pl
df = pl.DataFrame({'k': ['a', 'b', 'a'], 'n': [1, 2, 4]})
print(df.filter(pl.col('n') > 1).group_by('k').agg(pl.sum('n')).sort('k'))
print(df.join(df, on='k').height, df['k'].map_elements(lambda k: k.center(3), pl.String))
print(df.sql('select sum(n) from self').item(), df.describe().shape)""",
    "files": """
import polars as pl
df = pl.select(n=pl.int_range(200_000)).with_columns(k=pl.col('n') % 3)
df.write_csv('a.csv'); df.write_parquet('a.parquet'); df.write_ipc('a.arrow')
df.write_ndjson('a.ndjson')
pl.scan_csv('a.csv').filter(pl.col('k') == 1).sink_parquet('b.parquet')
print(pl.scan_parquet('*.parquet').group_by('k').len().sort('k').collect(engine='streaming'))
print(pl.read_ipc('a.arrow').equals(df), pl.read_ndjson('a.ndjson').equals(df))
df.write_parquet('parts', partition_by='k'); print(pl.read_parquet('parts').shape)""",
}

PROGRAMS["pyarrow"] = {
    "compute": """
import pyarrow as pa, pyarrow.compute as pc
table = pa.table({'k': ['a', 'b', 'a'], 'n': [1, 2, 4]})
print(table.group_by('k').aggregate([('n', 'sum')]).sort_by('k').to_pydict())
print(table.filter(pc.field('n') > 1).to_pylist(), table.join(table, 'k').num_rows)""",
    "files": """
import pyarrow as pa, pyarrow.dataset as ds, pyarrow.parquet as pq
from pyarrow import csv, feather
table = pa.table({'k': [n % 3 for n in range(50_000)], 'n': range(50_000)})
pq.write_table(table, 'a.parquet'); csv.write_csv(table, 'a.csv')
feather.write_feather(table, 'a.arrow')
print([read.equals(table) for read in (pq.read_table('a.parquet'), csv.read_csv('a.csv'),
                                       feather.read_table('a.arrow', memory_map=True))])
ds.write_dataset(table, 'parts', format='parquet', partitioning=['k'], partitioning_flavor='hive')
print(ds.dataset('parts', partitioning='hive').count_rows(ds.field('k') == 1))""",
}

PROGRAMS["duckdb pandas"] = {
    "frames": """
import duckdb, pandas as pd
df = pd.DataFrame({'k': ['a', 'b', 'a'], 'n': [1, 2, 4]})
print(duckdb.sql('select k, sum(n) as n from df group by k order by k').df().to_dict())
duckdb.sql('select 42 as answer').show()""",
    "files": """
import duckdb
with duckdb.connect('a.duckdb') as con:
    con.execute('create table t as select range as n, range % 3 as k from range(300000)')
    con.execute("copy t to 'a.parquet'"); con.execute("copy t to 'a.csv'")
    con.execute("copy (from t limit 5) to 'a.json'")
with duckdb.connect('a.duckdb', read_only=True) as con:
    for source in ('t', "'*.parquet'", "read_csv('a.csv')", "'a.json'"):
        print(con.execute(f'select count(*), sum(n) from {source}').fetchall())""",
}
PROGRAMS["duckdb"] = {
    "alone": """
import duckdb
print(duckdb.connect().execute('select ?::int + 1, [1, 2]', [41]).fetchall())""",
}

PROGRAMS["scipy numpy"] = {
    "statistics": """
import numpy as np
from scipy import integrate, interpolate, optimize, signal, spatial, stats
print(f'{stats.ttest_ind([1, 2, 3, 4], [3, 4, 5, 7]).pvalue:.6f}', stats.norm.cdf(0))
print(optimize.minimize(lambda x: (x[0] - 2) ** 2, [0]).x.round(3))
print(round(integrate.quad(np.sin, 0, np.pi)[0], 6), signal.find_peaks([0, 2, 0, 3, 0])[0])
print(interpolate.CubicSpline([0, 1, 2], [0, 1, 4])(1.5))
print(spatial.ConvexHull([[0, 0], [1, 0], [0, 1], [1, 1]]).volume)
print(spatial.KDTree([[0, 0], [5, 5]]).query([[4, 4]], workers=-1)[1])""",
    "files": """
import numpy as np
from scipy import io, sparse
from scipy.io import wavfile
io.savemat('a.mat', {'a': np.eye(2)}); sparse.save_npz('a.npz', sparse.eye(3).tocsr())
wavfile.write('a.wav', 8000, np.arange(9, dtype='int16')); io.mmwrite('a.mtx', sparse.eye(3))
print(io.loadmat('a.mat')['a'], sparse.load_npz('a.npz').sum(), wavfile.read('a.wav'))
print(io.mmread('a.mtx').sum())""",
}

PROGRAMS["sklearn joblib"] = {
    "clustering": """
from sklearn.cluster import DBSCAN, KMeans
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
X = PCA(2).fit_transform(load_iris().data)
model = KMeans(3, n_init=3, random_state=0).fit(X)
print(round(model.inertia_, 3), round(silhouette_score(X, model.labels_), 3))
print(DBSCAN(n_jobs=2).fit(X).labels_.max())""",
    "n_jobs": """
import joblib
from sklearn.datasets import load_wine
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
X, y = load_wine(return_X_y=True)
forest = RandomForestClassifier(10, random_state=0, n_jobs=-1).fit(X, y)
line = make_pipeline(StandardScaler(), LogisticRegression())
print(cross_val_score(line, X, y, cv=3, n_jobs=2).round(3))
print(GridSearchCV(line, {'logisticregression__C': [0.001, 1]}, n_jobs=-1).fit(X, y).best_params_)
print(HistGradientBoostingClassifier(max_iter=3).fit(X, y).score(X, y))
joblib.dump(forest, 'model.joblib'); print(joblib.load('model.joblib').score(X, y))""",
}

PROGRAMS["statsmodels"] = {
    "regression": """
import statsmodels.api as sm, statsmodels.formula.api as smf
data = sm.datasets.longley.load_pandas().data
fit = smf.ols('TOTEMP ~ GNP + I(UNEMP / 10)', data).fit()
print(fit.params.round(3).to_dict(), fit.summary().tables[1])
fit.save('fit.pkl'); print(round(sm.load('fit.pkl').rsquared, 4))""",
    "series": """
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.seasonal import seasonal_decompose
values = [(n * 7) % 5 + n / 10 for n in range(40)]
print(ARIMA(values, order=(1, 0, 0)).fit().forecast(2).round(2))
print(seasonal_decompose(values, period=5).seasonal[:5].round(2))""",
}

PROGRAMS["matplotlib"] = {
    "formats": """
import matplotlib.pyplot as plt
from matplotlib.backends.backend_pdf import PdfPages
plt.style.use('ggplot')
figure, axes = plt.subplots(figsize=(2, 1))
axes.bar(['a', 'b'], [1, 2]); axes.set_title(r'$x^2$', family='serif')
for ending in ('png', 'jpg', 'svg', 'pdf'): figure.savefig(f'a.{ending}', dpi=50)
with PdfPages('pages.pdf') as pages:
    pages.savefig(figure); print(pages.get_pagecount())
print(plt.imread('a.png').shape, plt.imread('a.jpg').shape)""",
    "toolkits": """
import matplotlib.pyplot as plt
from mpl_toolkits.axes_grid1 import make_axes_locatable
from mpl_toolkits.mplot3d import Axes3D
figure = plt.figure(); space = figure.add_subplot(121, projection='3d')
space.scatter([1], [2], [3]); flat = figure.add_subplot(122)
figure.colorbar(flat.imshow([[1, 2]]), cax=make_axes_locatable(flat).append_axes('right', '5%'))
print(isinstance(space, Axes3D), len(figure.axes))""",
    "animation": """
import matplotlib.pyplot as plt
from matplotlib.animation import FuncAnimation
figure, axes = plt.subplots(figsize=(1, 1))
FuncAnimation(figure, lambda n: axes.plot([0, n]), frames=2).save('a.gif', writer='pillow')
print(plt.imread('a.gif').shape)""",
}

PROGRAMS["seaborn pandas"] = {
    "plots": """
import pandas as pd, seaborn as sns
sns.set_theme()
data = pd.DataFrame({'x': [1, 2, 3, 4], 'y': [2, 4, 5, 9], 'k': list('abab')})
print(sns.regplot(data, x='x', y='y', ci=None).get_xlabel())
grid = sns.catplot(data, x='k', y='y', kind='box'); grid.savefig('box.png')
print(grid.axes.shape, len(sns.heatmap([[1, 2], [3, 4]], annot=True).texts))""",
}

PROGRAMS["plotly pandas"] = {
    "express": """
import plotly.express as px
figure = px.scatter(px.data.iris(), x='sepal_width', y='sepal_length', color='species')
figure.update_layout(title='Iris'); figure.write_html('iris.html', include_plotlyjs='cdn')
print([trace.name for trace in figure.data], len(figure.to_json()))""",
    "objects": """
import plotly.graph_objects as go, plotly.io as pio
from plotly.subplots import make_subplots
figure = make_subplots(1, 2); figure.add_trace(go.Bar(y=[1, 2]), 1, 2)
figure.layout.title.text = 'Bars'; figure.write_json('a.json')
print(pio.read_json('a.json').data)""",
}

PROGRAMS["altair pandas"] = {
    "chart": """
import altair as alt, pandas as pd
chart = alt.Chart(pd.DataFrame({'k': ['a', 'b'], 'n': [1, 2]})).mark_bar().encode(x='k', y='n')
chart.save('bars.html'); chart.save('bars.json')
print(chart.to_dict()['encoding'])""",
}

PROGRAMS["PIL"] = {
    "drawing": """
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps, ImageStat
image = Image.new('RGB', (80, 40), 'white')
ImageDraw.Draw(image).text((2, 2), 'Hi', 'red', ImageFont.load_default(20))
image = ImageOps.mirror(image.filter(ImageFilter.GaussianBlur(1)))
for ending in ('png', 'jpg', 'webp', 'gif', 'tiff', 'bmp'):
    image.save(f'a.{ending}')
    with Image.open(f'a.{ending}') as back:
        print(back.format, back.size, round(ImageStat.Stat(back.convert('L')).mean[0]))""",
    "the system's fonts": """
from PIL import ImageFont
try: print(ImageFont.truetype('DejaVuSans.ttf', 12).getname())
except OSError: print('not installed')""",
}

PROGRAMS["docx"] = {
    "document": """
from docx import Document
from docx.shared import Pt
document = Document(); document.add_heading('Report', 1)
run = document.add_paragraph('Sales ').add_run('rose'); run.bold = True; run.font.size = Pt(14)
table = document.add_table(2, 2, 'Table Grid'); table.cell(0, 1).text = 'n'
document.sections[0].header.paragraphs[0].text = 'Top'; document.save('a.docx')
back = Document('a.docx')
print([p.text for p in back.paragraphs], [cell.text for cell in back.tables[0].rows[0].cells])""",
}

PROGRAMS["pypdf"] = {
    "pages": """
from pypdf import PdfReader, PdfWriter
writer = PdfWriter(); writer.add_blank_page(200, 100).rotate(90)
writer.add_metadata({'/Title': 'One'}); writer.write('a.pdf')
merged = PdfWriter(); merged.append('a.pdf'); merged.append('a.pdf')
merged.encrypt('word'); merged.write('b.pdf')
reader = PdfReader('b.pdf', password='word')
print(len(reader.pages), reader.pages[0].rotation, PdfReader('a.pdf').metadata.title)
print(repr(reader.pages[1].extract_text()))""",
}
