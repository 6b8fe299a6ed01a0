"""Every NumPy call that opscope supports, with holes for `drawing.py` to fill.

    np.[sum prod](X, axis=AXES?, keepdims={True|False}?)

`np.[a b]` makes one template for each name. `{a|b}` is drawn, and an argument that ends in `?` is
often left out. A word in capitals is drawn by a method of `drawing.Draw`. `X`, `Y`, `B` and `I` are
arrays: `X` has the draw's dtype, `Y` any, `B` bool, and `I` holds positions. They have the draw's
shape, unless one follows: in `X<n,m>` a letter is a size, `*` is the draw's shape, and `~` one that
broadcasts to it. `OUT` is an array that fits the result.
"""

import re

import numpy as np

from opscope.protocol.table import FUNCTIONS, UFUNC_OPS

OPERATORS = """
X {+|-|*|/} ANY; ANY {+|-|*|/} X; X {//|%} ANY; ANY {//|%} X; X ** {2|0.5|-1|0|3|2.0}; X ** ANY
X {&|^|<<|>>} ANY; X {<|<=|>|>=|==|!=} {ANY|HUGE}; {ANY|HUGE} {<|>=|==} X; {-|+|~}X; abs(X)
np.{less|equal|greater_equal}({X, HUGE|HUGE, X}); divmod({X, ANY|NUMBER, X}); X<n,m> @ Y<m,k>
operator.{iadd|isub|imul|itruediv|ifloordiv|ipow}(X, ANY); NUMBER in X; len(X)
X[KEY]; operator.setitem(X, KEY, {NUMBER|SCALAR|Y<>}); X[B]; X<n,m>[I<k>, I<k>]
operator.setitem(X, {...|slice(None)}, {Y<1>|Y<~>|[NUMBER]}); operator.setitem(X, B, NUMBER)
operator.setitem(X<3>, {slice(2)|[0, 2]}, {[NUMBER, NUMBER]|[SCALAR, NUMBER]|[Y<>, NUMBER]|Y<2>})
X.{T|mT|real|imag|shape|size|ndim|nbytes}; X.{conj|conjugate|copy|flatten|ravel|squeeze}()
X.astype(DTYPE, copy=BOOL?, casting=CASTING?); X.fill(NUMBER); X.sort(AXIS?); X.partition(0, AXIS?)
X.{sum|prod|mean|max|min|all|any|argmax|argmin|var|std|cumsum|cumprod}(AXIS?)
X.argsort(AXIS?, stable=True)
X.{sum|mean|cumsum}(AXIS, {DTYPE|None}, OUT); X.{flatten|ravel}({"C"|"F"}); X.compress(B<n>)
X.flat[{INT|1:|::2|I<k>}]; operator.setitem(X.flat, {0|slice(0, None, 2)|I<k>}, {NUMBER|X<m>})
"""

UFUNC_METHODS = """
np.BINARY.outer(X, {Y<n>|NUMBER}, dtype=DTYPE?, out=OUT?)
np.BINARY.accumulate(X, AXIS?, dtype=DTYPE?, out=OUT?)
np.{add|multiply|maximum|minimum|logaddexp|subtract}.accumulate(X, AXIS?)
np.BINARY.reduce(X, axis=AXES?, dtype=DTYPE?, keepdims=BOOL?, initial=NUMBER?, where=B<~>?)
np.{add|multiply|maximum|logaddexp|hypot|divide}.reduce(X, axis=AXIS?, initial=X<>?, out=OUT?)
np.{add|multiply|maximum|minimum|subtract|bitwise_or}.reduceat(X, I<k>, axis=AXIS?, dtype=DTYPE?)
np.BINARY.at(X<n>, {I<k>|[0, 0]|0|slice(1, None)|B<n>}, {NUMBER|SCALAR|Y<>})
np.{add|subtract|multiply|divide|maximum|minimum|logaddexp}.at(X<n,m>, I<k>, {Y<k,m>|Y<m>|NUMBER})
np.add.at(X<n,m>, (I<k>, I<k>), {Y<k>|NUMBER}); np.{negative|square|sqrt}.at(X<n>, {I<k>|0})
"""

REDUCTIONS = """
np.[sum prod nansum nanprod](X, axis=AXES?, dtype=DTYPE?, out=OUT?, keepdims=BOOL?, \
    initial=NUMBER?, where=B<~>?)
np.[max min amax amin nanmax nanmin](X, axis=AXES?, out=OUT?, keepdims=BOOL?, \
    {initial=NUMBER|initial=NUMBER, where=B<~>|where=B}?)
np.[all any](X, axis=AXES?, out=OUT?, keepdims=BOOL?, where=B<~>?)
np.[argmax argmin nanargmax nanargmin](X, axis=AXIS?, keepdims=BOOL?)
np.[mean nanmean](X, axis=AXES?, dtype=DTYPE?, out=OUT?, keepdims=BOOL?, where=B<~>?)
np.[var std nanvar nanstd](X, axis=AXES?, dtype=INEXACT?, {ddof|correction}={0|1|2|0.5}?, \
    keepdims=BOOL?, where=B<~>?)
np.{var|std}(X, mean=Y<>); np.[ptp count_nonzero](X, axis=AXES?, keepdims=BOOL?)
np.[cumsum cumprod nancumsum nancumprod](X, axis=AXIS?, dtype=DTYPE?, out=OUT?)
np.[cumulative_sum cumulative_prod](X, axis=AXIS?, dtype=DTYPE?, include_initial=BOOL?)
np.average(X, axis=AXES?, weights=Y?, returned=BOOL?, keepdims=BOOL?)
np.average(X<n,m,k>, {1, Y<m>|(2, 0), Y<k,n>|-1, [1, 2]}, keepdims=BOOL?)
np.[median nanmedian](X, axis=AXES?, out=OUT?, keepdims=BOOL?)
np.[quantile nanquantile](X, {0.5|0.3|0|1|[0.1, 1.0]|FRACTIONS|1.5}, axis=AXES?, method=METHOD?, \
    keepdims=BOOL?)
np.[percentile nanpercentile](X, {50|12.5|100|[25, 75]|FRACTIONS * 100}, axis=AXES?, \
    method=METHOD?, keepdims=BOOL?)
"""

ORDER = """
np.sort(X, axis={AXIS|None}?, kind={"stable"|"heapsort"}?); np.lexsort({(X, Y)|X<3,n>|[X<n>]})
np.argsort(X, axis={AXIS|None}?, {kind="stable"|stable=True})
np.[partition argpartition]({X|X<40>}, {INT|[0, -1]|range(1)}, axis={AXIS|None}?)
np.searchsorted(np.sort(X<n>), ANY, side={"left"|"right"}?)
np.searchsorted(X<2>[[0, 0]], ANY, sorter=[1, 0])
np.unique(X, return_index=BOOL?, return_inverse=BOOL?, return_counts=BOOL?, equal_nan=BOOL?)
np.unique({B|I|X}, BOOL, BOOL, BOOL, AXIS); np.[unique_all unique_counts unique_inverse](X)
np.isin(X, {Y<n>|Y<n,m>|[1, 2]|NUMBER}, invert=BOOL?); np.[union1d intersect1d setxor1d](X, Y<n>)
np.intersect1d(X, Y<n>, return_indices=True); np.lexsort((X, Y), AXIS)
np.setdiff1d(X, Y<n>); np.bincount({abs(I<n>)|B<n>|X<3>}, minlength=SIZE?)
np.bincount(abs(I<4>), Y<4>, SIZE?)
np.histogram(X, bins={SIZE|7|np.sort(Y<3>)|[-1, 0, 2]}?, range={(-1, 2)|(0.5, 0.5)|(0, Y<>)}?, \
    density=BOOL?, weights=Y?)
np.histogram_bin_edges(X, SIZE?, range=(0, 2.5)?); np.digitize(X, [0, 1, 0])
np.histogram2d(X<n>, Y<n>, bins={3|[2, 3]|[[0, 1, 2], 2]|[-1, 0, 2]}?, range=[[0, 1], [-2, 2]]?, \
    density=BOOL?, weights=Y<n>?)
np.digitize(X, {RISING|RISING[::-1]|[1, 1]}, right=BOOL?)
np.interp({X|NUMBER}, RISING, Y<k>, left=NUMBER?, right={NUMBER|Y<>}?, period={7|-4.5}?)
"""

CHOOSING = """
np.where({B|Y}, {X|NUMBER}, ANY); np.[where nonzero flatnonzero argwhere]({X|B})
np.select([B, B<~>], [{X|NUMBER}, ANY], default=ANY?)
np.choose(I, [X, ANY, ANY], mode=MODE?); np.compress({B<n>|Y<n>|[1, 0]}, X, axis=AXIS?)
np.extract({B|Y}, X); np.clip(X, {ANY|None}, {ANY|None}, out=OUT?); X.clip({min|max}=ANY)
np.clip(X, ANY, ANY, out=OUT, where=B<~>); np.take(X, {I<k>|I<n,m>|INT|[]}, axis=AXIS?, mode=MODE?)
np.take_along_axis(X, {I, AXIS|I<k>, None}); np.unravel_index({abs(I)|SIZE}, (2, SIZE), ORDER?)
np.ravel_multi_index((abs(I), {I|1}), (3, SIZE), mode=MODE?, order=ORDER?)
np.nan_to_num(X, copy=BOOL?, nan=NUMBER?, posinf=NUMBER?, neginf=-5?)
np.[round around](X, {0|1|2|-1|1, OUT}?); np.[fix isposinf isneginf isreal iscomplex](X)
np.[isclose allclose](X, ANY, rtol=0.3?, atol=0.3?, equal_nan=BOOL?)
np.array_equal(X, {Y|Y<n>|[1]}, equal_nan=BOOL?); (lambda x: np.array_equal(x, x, BOOL))(X)
"""

SHAPES = """
np.[shape ndim size iscomplexobj isrealobj real imag copy flipud fliplr matrix_transpose](X)
np.size(X, AXIS); np.result_type(X, {NUMBER|Y|DTYPE}); np.can_cast(X, DTYPE, CASTING?)
np.astype(X, DTYPE, copy=BOOL?); np.ravel(X, ORDER?); np.linalg.matrix_transpose(X)
np.reshape(X, {-1|(1, -1)|(-1, 2)|(SIZE, -1)}, order=ORDER?, copy=True?)
np.transpose({X|X<n,m,k>, (1, -1, 0)}); np.[swapaxes moveaxis rollaxis](X, AXIS, AXIS)
np.flip(X, AXES?); np.rot90(X, {1|2|3|-1|4}?, axes=(-1, 0)?); np.squeeze({X|X<n,1>, 1})
np.expand_dims(X, {AXIS|(0, -1)}); np.broadcast_to(X<~>, SHAPE); np.broadcast_arrays(X, ANY)
np.[atleast_1d atleast_2d atleast_3d](X, Y<n>?); np.tile(X, {SIZE|(2, 1)|(1, SIZE, 2)})
np.[tril triu](X, INT?); np.diagflat(X, {0|1|-2}?); np.repeat(X, {SIZE|[2]}, axis=AXIS?)
np.repeat(X<n,m>, {abs(I<n>)|B<n>}, 0); np.resize(X, {SIZE|(2, SIZE)})
np.roll(X, {INT|(1, INT)}, axis={AXIS|(0, -1)}?); np.trim_zeros(X<n>, {"f"|"b"|"fb"}?)
np.lib.stride_tricks.sliding_window_view(X, {SIZE, AXIS|(2, 1), (0, -1)|(2, 2), (0, 0)|2})
np.apply_along_axis({np.sum|np.sort|lambda v: v[0] * v|lambda v: np.outer(v, v)}, AXIS, X)
np.pad(X, {SIZE|(1, 2)|((0, 3),)|(SIZE, 1)}, constant_values={NUMBER|(1, 2)|X<>}?)
np.pad(X, {SIZE|(1, 5)|-1}, {"edge"|"wrap"|"reflect"|"symmetric"|"maximum"|"mean"|"median"})
np.diff(X, n={0|1|2}?, axis=AXIS?, prepend={NUMBER|Y}?, append={NUMBER|Y}?)
np.unwrap(X, discont=1?, axis=AXIS?, period={2|2.5}?); np.array_equiv(X, ANY)
np.apply_over_axes({np.sum|np.max}, X, {AXIS|(0, -1)})
np.geomspace(abs(X) + 1, {7|abs(Y) + 2}, SIZE?, endpoint=BOOL?); np.geomspace(-1, {-8|X<>}, 3)
np.piecewise(X, {[B, B]|[B]}, [{np.exp|NUMBER}, {lambda v: v * 2|3}, 1?])
np.histogramdd(X<n,2>, bins={2|(3, [0, 1, 2])}?, range=[[0, 1], [-2, 2]]?, density=BOOL?)
np.ediff1d(X, to_end={NUMBER|X<n>}?, to_begin=X<>?); np.polyval({Y<n>|[1, -2, 0.5]}, X)
np.gradient(X, {0.5|2}?, axis=AXES?, edge_order={1|2}?)
np.gradient(X<n,k>, RISING, axis=1, edge_order={1|2}?)
np.trapezoid({X|X, Y|X<n,k>, RISING}, dx=0.5?, axis=AXIS?)
"""

JOINING = """
np.[concatenate stack]({[X, Y]|(X,)|X}, axis=AXIS?, {dtype=DTYPE|out=OUT}?, casting=CASTING?)
np.concatenate([X, ANY], axis=None); np.[hstack vstack]([X, Y], dtype=DTYPE?, casting=CASTING?)
np.[dstack column_stack]({[X, Y]|(X<n>, Y<n,1>)}); np.append(X, {ANY|Y, AXIS})
np.block({[X, Y]|[[X], [Y]]|[[X<n,m>, Y<n,k>], [Y<1,m>, X<k>]]|[X<n>, NUMBER]|[X, [Y]]|X})
np.[split array_split](X, {1|2|3|[1]|[2, 1, 9]|[INT]}, axis=AXIS?); np.unstack(X, axis=AXIS?)
np.[hsplit vsplit dsplit](X, {1|2|[1, 2]})
np.delete(X, {INT|I<k>|[]|[0, 0]|slice(1, None, 2)|B<n>}, axis=AXIS?)
np.insert(X, {INT|[1]|I<k>|[]|slice(1, None)|B<n>}, {NUMBER|Y<>|Y<k>|Y<~>}, axis=AXIS?)
np.insert(X<n,m>, {INT|[0]}, {Y<n>, 1|Y<m>, 0|Y<n,1>, 1|Y<k,m>, 0})
np.r_[{X<n>|NUMBER|1:SIZE|0:1:3j}, {Y<m>|[1, 2]|NUMBER|Y<>}]; np.c_[X, Y]; np.c_[X<n>, Y<n,m>]
np.r_[{"-1"|"0,2"|"1,2,0"|"0,3,1"|"0,2,-1"}, X, Y]
"""

WRITING = """
np.put(X, {INT|I<k>|I<n,m>|[0, 9]}, {NUMBER|Y<m>|[1, 2]}, mode=MODE?)
np.[putmask place](X, {B|Y}, {NUMBER|X<m>|Y<m>|[1, 2.5]})
np.copyto(X, ANY, casting=CASTING?, where=B<~>?); np.fill_diagonal(X, {NUMBER|Y<m>}, wrap=BOOL?)
np.fill_diagonal({X<n,m>|X<7,2>|X<n,n,n>}, {NUMBER|Y<k>|[1, 2]}, wrap=BOOL?)
np.put_along_axis(X, I, ANY, AXIS)
"""

MAKING = """
np.[zeros_like ones_like](X, dtype=DTYPE?, order=ORDER?, shape={SIZE|(2, SIZE)}?)
np.empty_like(X, DTYPE?).shape; np.empty((SIZE, 2), DTYPE?).shape; np.full_like(X, ANY, DTYPE?)
np.[zeros ones]({SIZE|(SIZE, 2)}, dtype=DTYPE?, order=ORDER?); np.full(SHAPE, ANY, DTYPE?)
np.arange({SIZE|X<>|X<>, 3|0, 3, abs(X<>) + 0.5|INT, SIZE|INT, 4, {2|0.5|-1}}, \
    dtype={float|"float32"}?)
np.linspace({X|NUMBER}, {ANY|1}, SIZE?, endpoint=BOOL?, retstep=BOOL?, dtype=DTYPE?, axis=-1?)
np.logspace({X|0}, 2, SIZE?, endpoint=BOOL?, base=2?); np.identity(SIZE, DTYPE?)
np.[eye tri](SIZE, M=SIZE?, k=INT?, dtype=DTYPE?); np.[tril_indices triu_indices](SIZE, INT?)
np.[tril_indices_from triu_indices_from](X<n,m>, INT?); np.diag_indices(SIZE, 3?)
np.diag_indices_from({X<n,n>|X}); np.indices((SIZE, 2), sparse=BOOL?); np.ix_(I<n>, {B<m>|[0, 1]})
np.meshgrid(X<n>, Y?, [1, 2]?, indexing={"xy"|"ij"}?, sparse=BOOL?)
np.vander(X<n>, SIZE?, increasing=BOOL?)
np.[mgrid ogrid][{0:SIZE|INT:3:0.5|0:SIZE, 1:3|0:1:3j, :SIZE}]
np.array({X|[X, Y]|[X<>, NUMBER]}, dtype=DTYPE?, copy={True|None}?, ndmin={0|2}?)
np.[asarray asanyarray]({X|[X, Y]}, dtype=DTYPE?, order=ORDER?)
np.[ascontiguousarray asfortranarray](X, dtype=DTYPE?); np.{float32|int16|float64}({X|X<>})
"""

PRODUCTS = """
np.[dot inner matmul linalg.matmul]({X<n,m>, Y<m>|X<m>, Y<m,m>|X<k,n,m>, Y<m,m>|X, Y})
np.vdot(X, Y); np.[outer linalg.outer kron]({X|X<m>}, Y<n>); np.kron(X<n,m>, Y)
np.[vecdot linalg.vecdot](X, Y<~>, axis={0|-1}?); np.matvec(X<k,n,m>, Y<m>); np.vecmat(X<n>, Y<n,m>)
np.[tensordot linalg.tensordot](X<n,m,k>, \
    {Y<m,k>|Y<k,n>, axes=1|Y<k,n>, axes=([0, 2], [1, 0])|Y<n>, axes=0})
np.linalg.multi_dot([{X<n>|X<k,n>}, Y<n,m>, {X<m>|Y<m,k>}])
np.einsum({"ij,jk->ik"|"ij,jk"|"ij,jk->k"|"ij,jk->kji"|"...j,j...->..."}, X<n,m>, Y<m,k>, \
    optimize=BOOL?, dtype=DTYPE?, out=OUT?)
np.einsum({"ii"|"ii->i"|"ij->ji"|"ij->j"|"i...->..."|"ij"}, X<n,n>); np.einsum("...,...", X, ANY)
np.einsum({"bij,bj,i->b"|"bij,bj,i"|"...ij,...j,i->...ij"}, X<k,n,m>, {Y<k,m>|Y<1,m>}, Y<n>)
np.einsum(X<n,m>, [0, 1], Y<m>, [1], {[0]|[1, 0]}?)
np.[diagonal trace]({X<n,m>|X}, offset={0|1|-1}?, {axis1=-1, axis2=0}?); np.trace(X, dtype=DTYPE)
np.[linalg.diagonal linalg.trace](X, offset={1|-2}?); np.diag({X<n,m>|X}, {0|1|-1}?)
np.[cross linalg.cross]({X<n,3>, Y<3>|X<3,n>, Y<3,1>, axis=0|X<2>, Y<n,2>})
np.polyfit(RISING, Y<k>, {0|1})
np.[convolve correlate](X<n>, Y<m>, {"full"|"same"|"valid"}?); np.[angle sinc](X)
np.cov({X|X<n,m>, Y<k,m>}, rowvar=BOOL?, {bias=True|ddof=0|ddof=2}?)
np.cov(X<n,m>, fweights=abs(I<m>) + 1?, aweights=abs(Y<m>) + 1?)
np.corrcoef({X|X<n>, Y<n>}, rowvar=BOOL?)
"""

LINEAR_ALGEBRA = """
np.linalg.norm(X, ord={None|0|1|2|3|-1|np.inf|"fro"|"nuc"}?, axis={AXIS|(0, 1)}?, keepdims=BOOL?)
np.linalg.vector_norm(X, axis=AXES?, keepdims=BOOL?, ord={0|1|3|-np.inf}?)
np.linalg.matrix_norm(X<k,n,m>, keepdims=BOOL?, ord={1|-1|2|np.inf|"nuc"}?)
np.linalg.solve(REGULAR, {Y<n>|Y<n,m>}); np.[linalg.inv linalg.det linalg.slogdet](REGULAR)
np.linalg.det(X<n,n>); np.linalg.matrix_power(REGULAR, {0|1|2|5|-1}); np.linalg.cond(REGULAR, 1?)
np.linalg.pinv({REGULAR|X<2,3>|X<2,4,2>}, rcond=1e-3); np.linalg.lstsq(X<n,m>, {Y<n>|Y<n,k>}, 1e-3)
np.linalg.matrix_rank({X<n,m>|X<k,n,m>|REGULAR}, 1e-3?); np.linalg.cholesky(REGULAR, upper=BOOL?)
np.linalg.qr({X<n,m>|REGULAR}, {"reduced"|"r"|"complete"}?); np.linalg.svdvals(X<k,n,m>)
np.[linalg.eigh linalg.eigvalsh]({X<n,n>|X<k,n,n>}, {"L"|"U"}?)
np.linalg.svd(X<n,m>, full_matrices=BOOL?, compute_uv=BOOL?)
np.[fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft](X, n=SIZE?, axis=AXIS?, \
    norm={"ortho"|"forward"}?)
np.[fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2 fft.fftn fft.ifftn fft.rfftn fft.irfftn](X<k,n,m>, \
    {s=(2, 3), axes=(0, 2)|axes=(1, 0)}?, norm={"ortho"|"forward"}?)
np.[fft.fftshift fft.ifftshift]({X<n>|X<n,m>}, {0|(-1,)}?)
np.[fft.fftfreq fft.rfftfreq](SIZE, 0.5?)
"""

UFUNCS = sorted(
    {each.__name__ for each in (*UFUNC_OPS, *FUNCTIONS) if isinstance(each, np.ufunc)}
    & set(dir(np))
)
_ELEMENTWISE = [name for name in UFUNCS if not getattr(np, name).signature]
BINARY = [
    name for name in _ELEMENTWISE if (getattr(np, name).nin, getattr(np, name).nout) == (2, 1)
]


def _ufunc_call(name):
    inputs = "X" if getattr(np, name).nin == 1 else "{X, ANY|ANY, X}"
    out = "{out=OUT|OUT|out=OUT, where=B<~>}?, " if getattr(np, name).nout == 1 else ""
    return f"np.{name}({inputs}, {out}dtype=DTYPE?, casting=CASTING?)"


def _one_for_each_name(template):
    names = re.match(r"np\.\[([\w .]+)\]", template)
    if names is None:
        return [template]
    return [f"np.{name}{template[names.end() :]}" for name in names[1].split()]


_TEXT = OPERATORS + UFUNC_METHODS + REDUCTIONS + ORDER + CHOOSING + SHAPES + JOINING + WRITING
_LINES = [
    " ".join(line.split()) for line in re.split("[;\n]", _TEXT + MAKING + PRODUCTS + LINEAR_ALGEBRA)
]
TEMPLATES = [each for line in _LINES if line for each in _one_for_each_name(line)]
TEMPLATES += map(_ufunc_call, _ELEMENTWISE)
