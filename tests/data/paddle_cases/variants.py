"""For each folder, the expressions that its program computes. vocabulary.py has their names."""

from itertools import product

VARIANTS = {}


def each(template, *choices):
    """Fill the template's {} with every combination; the choices of a slot are split at |."""
    return " ; ".join(template.format(*row) for row in product(*(c.split("|") for c in choices)))


def case(name, *rows):
    VARIANTS[name] = [variant for row in rows for variant in row.split(" ; ")]


BOTH, KINDS = "True|False", "'max'|'avg'"

# ------------------------------------------------------------------ layers

WINDOWS = (
    "pad=[1,2]|[2,1], [0,1,2,0]|[2,3], [5,5], 'SAME'|how='SAME'|[2,2], [1,1], 'VALID'"
    "|how='SAME', dil=[2,2]|[2,2], how='SAME', dil=[2,3]|[1,2], [1,1], dil=[2,3]"
    "|how='VALID', dil=[2,1]|[4,4], how='SAME'"
)
case(
    "conv2d",
    each("conv(img, w, {})", WINDOWS),
    each("conv(nhwc, w, {}, fmt='NHWC')", "[2,1], [0,1,2,0]|[2,2], how='SAME'"),
    each("conv(img_dyn, w, {})", "[2,2], how='SAME'|pad=[1,0]"),
    "conv(img, wg, [2,2], groups=2) ; conv(nhwc, wg, [2,2], groups=2, fmt='NHWC')",
    "conv(img.cast(f64), w.cast(f64), [2,2]) ; conv(img, w, [2,2], fmt='AnyLayout')",
    "conv(img[:0], w)",
)
case(
    "depthwise_conv2d",
    each("depthwise(img, wd, {})", WINDOWS),
    "depthwise(img, wg, [2,2]) ; depthwise(nhwc, wg, [2,2], [1,0,0,1], fmt='NHWC')",
    "depthwise(img_dyn, wg, [2,2], how='SAME') ; depthwise(img.cast(f64), wd.cast(f64))",
)
POOLS = (
    "[2,2], [2,2], ceil=True|[3,3], [2,2], [1,1], True|[2,2], [2,2], [1,1], True"
    "|[2,3], [3,4], [1,1], True|[3,2], [2,3], [1,1]|[3,3], [2,2], [0,1,2,0]"
    "|[3,3], [2,2], [0,1,2,0], True|[2,2], [2,2], [2,2]|[2,4], [2,2], how='SAME'"
    "|[3,3], [2,3], [1,1], how='VALID'|[2,2], [2,2], ceil=True, how='VALID'|[1,1], [3,4], ceil=True"
    "|[2,2], [3,4], ceil=True, how='SAME'|[6,8], [2,2], ceil=True|[6,8], [2,2]"
)
case("pool2d_max", each("pool(img, 'max', {})", POOLS), "pool(nans[None,None], 'max', [1,2])")
case("pool2d_avg", each("pool(img, 'avg', {}, exclusive={})", POOLS, BOTH))
case(
    "pool2d_forms",
    each("pool(img, {}, {}, adaptive=True)", KINDS, "[3,4]|[1,1]|[7,2]"),
    each("pool(img, {}, [2,3], [2,2], [1,1], False, False, adaptive=True)", KINDS),
    each("pool(img, {}, [2,2], [2,2], [1,1], whole=True, adaptive={})", KINDS, BOTH),
    each("pool(nhwc, {}, [3,2], [2,2], {}, fmt='NHWC')", KINDS, "[1,0,0,1], True|adaptive=True"),
    each("pool(nhwc, 'avg', [3,2], [2,2], {}, fmt='NHWC')", "whole=True|how='SAME'"),
    each("pool(img_dyn, {}, [3,2], [2,2], {})", KINDS, "how='SAME'|adaptive=True"),
    "pool(img.cast(f64), 'avg', [3,3], [2,2]) ; pool(img, 'avg', [k2,k3], adaptive=True)",
    "pool(P.full([1,1,2,2], -inf), 'max', [2,2]) ; pool(img, 'lp', [2,2], [2,2])",
)
case(
    "batch_norm",
    each("bn(q, v4, pos, {}, {}, {})", BOTH, BOTH, BOTH),
    each("bn({}, v4, pos, trainable={})[0]", "m|t.transpose([0,2,1])|r5|m[:1]", BOTH),
    each("bn({}, v4, pos, trainable={}, fmt='NHWC')[0]", "m|t|t[None]|t[None,None]", BOTH),
    each("bn(m, {}, eps=0.5)[0]", "None, None|v4, None|None, pos"),
    each("bn({})[0]", "t, v4, pos, fmt='NLC'|r5, v4, pos, fmt='NCDHW'|m[:1], v4, pos, False"),
    each("bn(t[None,None], v4, pos, fmt={})[0]", "'NDHWC'"),
)
case(
    "layer_norm",
    each("C.layer_norm({}, None, None, 1e-5, {})", "t", "0|1|2|-1"),
    each("C.layer_norm(m, {}, 0.001, 1)", "v4, pos|v4, None|None, pos"),
    "C.layer_norm(t, m.flatten(), m.flatten(), 1e-5, 1) ; C.layer_norm(d[None], d, d, 1e-5, 1)",
    "F.layer_norm(t, [3,4]) ; F.layer_norm(t, 4, v4, pos) ; F.layer_norm(v4, 4, v4, pos)",
    "F.layer_norm(t, [3,4], m.flatten(), m.flatten()) ; F.layer_norm(d, 4, epsilon=0.001)",
    "F.layer_norm(m.cast(f64), 4) ; F.layer_norm(empty, 3) ; F.layer_norm(t_dyn[:, :, :1], 1)",
)
MODES = "'upscale_in_train'|'downgrade_in_infer'"
case(
    "dropout_embedding",
    each("dropout(m, {}, {})", "0.3, True|0.0, True|1.0, True|0.0, False|1.0, False", MODES),
    "dropout(d[None], 0.3, True, 'downgrade_in_infer') ; F.dropout(v, s / 10, training=False)",
    each("C.embedding({}, m, {}, False)", "ids|ids.cast(i32)", "-1|0|2"),
    "F.embedding(ids, m, padding_idx=-2) ; F.embedding(k1, m) ; F.embedding(ids[:0], m)",
    "C.embedding(ids, m, -2, False) ; C.embedding(ids - 2, m, -2, False)",
    "F.embedding(ids, m.cast(f64), sparse=True) ; F.embedding(ids[:, :1], m)",
)
case(
    "matmul",
    each("P.matmul(v4, pos, {}, {})", BOTH, BOTH),
    each("P.matmul({}, {})", "v3, m|m, v4|t, v4|v3, t", "False, False"),
    "P.matmul(v3, m, True) ; P.matmul(v4, t, True, True) ; P.matmul(t, v3, True, True)",
    "P.matmul(m, v4, False, True) ; P.matmul(m, t, True) ; P.matmul(t, m, False, True)",
    "P.matmul(m, q, True, True) ; P.matmul(t[:, None], t, False, True) ; P.matmul(d, d)",
    "P.matmul(im, im, True) ; P.matmul(la, lb) ; P.matmul(z, z) ; P.matmul(empty, empty, True)",
)

# ------------------------------------------------------------------ indexing

case(
    "slice",
    each("P.slice(v, [0], {})", "[-2], [99]|[-99], [2]|[4], [2]|[9], [12]|[0], [-1]|[1], [-99]"),
    each("P.slice(t, [0,2], {})", "l01, l23|[k1,0], [k2,n1]|[0,j2], l4n"),
    "P.slice(t, [-1,0], [1,1], [3,2]) ; P.slice(bm, [1], [1], [3]) ; P.slice(v, [0], [-1], [0])",
    each("t[{}]", "-1|1, -1, 2|:, 1|n1|:, n2|k1, :, n1|..., k1:n1|None, 0, None|:, j2[0]"),
    "v[n1] ; v[-1] ; t_dyn[-1] ; t_dyn[:, n1] ; t_dyn[:, -9:9] ; empty[:, 1] ; v[n1:k0]",
    "C.slice(v, [0], [-1], [0], [1], [0]) ; C.slice(t, [0,1], [1,0], [2,2], [1,1], [0])",
)
BOUNDS = (
    "[5], [-1], [-1]|[5], [0], [-2]|[-1], [-7], [-1]|[99], [-99], [-2]|[-2], [-1], [-1]"
    "|[-99], [99], [4]|[1], [-1], [2]|[4], [1], [2]|[1], [4], [-1]|[3], [3], [1]|[4], [-2], [-1]"
    "|[-1], [0], [1]|[-99], [-99], [-1]|[6], [2], [-3]|[9], [12], [2]|[3], [-6], [-1]"
    "|[-1], [-1], [-1]|[0], [-99], [2]|[-1], [0], [-1]"
)
case(
    "strided_slice",
    each("P.strided_slice(v, [0], {})", BOUNDS),
    each("P.strided_slice(t, [0,2], {})", "l01, l23, [1,2]|[k1,n1], [-9,k0], [n1,n2]"),
    "P.strided_slice(t, [1,2], l01, l4n, l23) ; P.strided_slice(t, [-1], [0], [4], [3])",
    each("{}[{}]", "t|t_dyn", "::-1|-1, ::-2|n1, ::2|:, 2:-1:-1|..., k3:k0:n2"),
    "bm[::-1, ::2] ; empty[:, ::2] ; empty[::-1]",
)
case(
    "set_value",
    each("put(v, [9.5], [0], {})", BOUNDS),
    "put(m, [1.,2.,3.,4.], [0], [0], [3], [2], shape=[4]) ; put(m, [9.], [0,1], l01, l23, [1,1])",
    "put(m, [1.,2.,3.], [1], [1], [2], [1], [1], shape=[3])",
    each("store({}, at[1], {})", "im|bm|d|big", "True|2.7"),
    each("store(m, at[{}], -inf)", "n1|-1|:, k1:n1|None, 1, None, ::-2|...|1, 2"),
    "store(s, at[...], 1) ; store(big, 0, 2**53 + 1) ; store(z, 1, 2+3j) ; store(d, 0, 0.1)",
)
case(
    "set_value_with_tensor",
    each("put(v, s, [0], {})", BOUNDS),
    each("store(t, at[{}], v4)", "1|n1|:, -1|:, :, ::-1|None, 0, None|k1, ::n2|...|:, 2:1"),
    "store(t, at[:, :, 1], v3) ; store(t, at[0, :, 1:3], v3[:, None]) ; store(v, 2, one)",
    "store(m, 1, v4[None, None]) ; store(v, at[4::-2], v3) ; store(im, 0, v4)",
    "store(t, at[:, None, 1], t[:, :1]) ; store(t_dyn, at[:, n1], t[:, 0]) ; store(bm, 1, bv)",
    "put(m, v3[:2], [0,1], l01, l23, [1,1]) ; put(v, v3, [0], [2], [-1], [-1])",
    "put(m, v3[:, None], [1], [1], [2], [1], [1]) ; store(s, at[...], d0.cast(f32))",
)
case(
    "gather_where_tril",
    each("P.gather(t, {}, {})", "k1|l01|ids[:, :1]|n1|l01 - 2|l01[:0]", "0|-1"),
    "P.gather(t, j2, k1) ; P.gather(v, k2) ; P.gather(bm, l23, j2 - 1) ; C.gather(t, ids, 1)",
    each("P.tril({}, {})", "m", "0|1|-1|9|-9"),
    "P.tril(t, 1) ; P.tril(bm) ; P.tril(im, -1) ; P.tril(nans)",
    each("P.where({})", "bm, m, v4|bv, im, -im|yes, s, -s|bm, 1.5, 0.0|bv, 1, 2|no1, m, s"),
    "P.where(bv, d, v4) ; C.where(bv, m, m * 2)",
)

# ------------------------------------------------------------------ shapes

case(
    "reshape",
    each("P.reshape({}, {})", "t|t_dyn", "[0,-1]|[-1,0,2]|l4n|[k0,n1,j2]"),
    "P.reshape(one, []) ; P.reshape(s, [-1]) ; P.reshape(s, [1,1]) ; P.reshape(v, l23)",
    each("P.reshape(empty, {})", "[3,0]|[0,3,1]|[-1]|[0,0]|[-1,3]|[0,-1]|[2,5,0]"),
    each("P.flatten(u, {})", "0, -1|-3, -2|1, 1|2, 3"),
    "P.flatten(s) ; P.flatten(empty) ; P.flatten(t_dyn, 1) ; P.shape(s) ; P.shape(empty)",
    each("P.squeeze(u, {})", "None|1|[0,1]|-2|[2,0]|[0,0]|k2|l01|[k0,n2]"),
    "P.squeeze(s) ; P.squeeze(s, 0) ; P.squeeze(one, -1) ; P.squeeze(t_dyn, 0)",
    each("P.unsqueeze(m, {})", "-1|[0,0]|[2,0]|[0,3]|[-1,-1]|[1,-2]|[-3,1]|[2,1,0]|l01|[k2,n1]"),
    "P.unsqueeze(s, [0,1]) ; P.unsqueeze(s, -1) ; P.unsqueeze(m, k1)",
    "P.transpose(t, [-1,0,-2]) ; P.transpose(s, []) ; P.transpose(empty, [1,0])",
)
case(
    "expand_tile",
    each("P.expand(u, {})", "[2,-1,2,-1]|[2,-1,3,1,2]|[k2,n1,k1,2]|[0,3,1,2]"),
    "P.expand(s, l23) ; P.expand(s, []) ; P.expand(bv, l4n) ; P.expand(v3, [0,3])",
    "P.expand(v3, [-1,3]) ; P.expand(v3, [2,0]) ; P.expand(empty, [2,-1,-1])",
    each("P.tile(ids, {})", "[2]|[2,1,2]|l23|[k2,1]|[]|[0,1]"),
    "P.tile(s, [3]) ; P.tile(s, []) ; P.tile(bv, [2]) ; P.tile(empty, [2,2])",
)
case(
    "concat_split",
    each("P.concat([m, -m], {})", "-1|k1|n2|j2 - 2"),
    "P.concat([empty, v3[None]]) ; P.concat([empty, empty], 1) ; P.concat([bv]) ; P.concat([v,d])",
    "P.concat([v[:0], m]) ; P.concat([m, empty]) ; P.concat([m, m[:, :0]], 1)",
    each("P.stack([m, -m], {})", "-1|1|-3"),
    "P.stack([s, s], -1) ; P.stack([bv]) ; P.stack([empty, empty], 1)",
    each("P.split(m, {})", "[1,-1], -1|[0,3], 0|[4,-1], 1|[k1,-1,j2], 1|[k1,n1], 0|[1,3], k1"),
    each("P.split(m, {})", "2, -1|1, 0|2, k1|3, n2"),
    "P.split(empty, 3, 1) ; P.split(empty, 2, 0) ; P.split(t_dyn, [-1,1], 1) ; P.chunk(bv, 2)",
)

# ------------------------------------------------------------------ reductions

AXES = "t, [0,-1]|t, [], keepdim=True|t, -2, keepdim=True|s|s, -1|t, l01|t, [k2,0]"
case(
    "sum_mean",
    each("P.{}({})", "sum|mean", AXES + "|empty|empty, 0|empty, 1|nans, 1|bm, 1|im, 0|z|t, n1"),
    each("P.sum({}, dtype={})", "frac|im|bm", "i32|f64|b8"),
    "P.sum(itop) ; P.sum(v.cast(f16)) ; P.sum(ia.cast(u8)) ; P.sum(ia.cast(i16)) ; P.sum(big)",
    "C.sum(itop, [], None, False) ; C.mean(im, [0], False) ; C.mean(bm, [1], False)",
    "C.mean(la, [], False) ; P.sum(ia.cast(i8)) ; P.mean(d)",
)
case(
    "max_min_all_any",
    each("P.{}({})", "max|min", AXES + "|empty, 1|empty, 0|nans, 1|nans, 0|nans|im, 0|big"),
    each("P.{}({})", "all|any", "bm|bm, -1, True|bm, [0,1]|yes, 0|empty > 0, 0|im, 1|frac|bm, []"),
)
case(
    "argmax_topk",
    each("P.argmax({})", "t|t, None, True|t, -2, True|ties, 1|ties, 0, dtype='int32'|nans, 1"),
    each("P.argmax({})", "s|s, 0, True|im, 0|t, k1|nans|nans, 0|empty, 1|logits, 1"),
    "C.argmax(t, 1, False, True, i64) ; C.argmax(t, 0, True, True, i32)",
    each("P.topk({}, largest={})", "ties, 4|ties, 2, 0|nans, 3|im, k2|t, 1, -2", BOTH),
    "P.topk(s, 1) ; P.topk(v, j2) ; P.topk(v, 6) ; P.topk(v, k0) ; P.topk(empty, 2)",
    "P.topk(v, 1, sorted=False) ; P.topk(P.tile(v, [2]), 5)",
)
case("topk_unsorted", each("P.topk({}, largest={}, sorted=False)", "v, 4|m, 3", BOTH))
case(
    "cumsum",
    each("C.cumsum(m, {}, {}, {})", "-1, False|0, False|-1, True", BOTH, BOTH),
    each("P.cumsum({})", "im, 0|itop|big|s|s, 0|frac, 0, 'int32'|bm, 1, 'int64'|m, k1|empty, 0"),
    "C.cumsum(itop, 0, False, False, False) ; C.cumsum(nans, 1, False, True, False)",
    "P.cumsum(ia.cast(u8)) ; P.cumsum(d)",
)

# ------------------------------------------------------------------ elementwise

case(
    "scale_clip",
    each("P.scale({}, {}, {})", "ia|big|d|v", "2.5, 1.5|-0.1, -0.7", BOTH),
    "P.scale(v, s, 1.0) ; P.scale(ia, one) ; P.scale(d, d0) ; P.scale(-big, 1, 1)",
    "P.scale(z, 2, 1)",
    "big + (2**40 + 1) ; big * (2**24 + 1) ; d * 0.1 ; -d + 0.1 ; d / 3 ; 1 - d ; -big ; ia * 0.5",
    "P.scale(ia.cast(u8), 2, 1) ; P.scale(v.cast(f16), 0.1, 0.3) ; P.scale(wild, 0) ; ia / 2",
    each("P.clip({}, {})", "ia|wild|d", "-1.5, 2.5|0.1|None, 0.1"),
    each("P.clip({})", "v, -s, one|la, n1, k3|big, 0|big, None, 2**40 + 1|v, k0|v, 2, 2|d, d0"),
    "P.clip(v, 3, 1) ; C.clip(ia, -1.5, 2.5) ; P.clip(ia, -2, 3) ; P.clip(ia, 0) ; P.clip(s)",
)
BINARY = "divide|floor_divide|remainder|elementwise_pow|maximum|minimum"
case(
    "arithmetic",
    each("C.{}({})", BINARY, "ia, ib|la, lb|fa, fb|na, nb|d, d0|big, k3"),
    each("C.{}({})", "add|subtract|multiply|divide", "z, z + 1|bm, bv|itop, itop|empty, v3"),
    each("C.{}(ia.cast({}), ib.cast({}))", "floor_divide|multiply", "u8", "u8"),
    "ia / ib ; ia // 2 ; ia % -3 ; 2 ** v ; 7 // ib ; 1 / v ; fa // 2 ; P.pow(la, lb.abs())",
)
MIXED = "v4, d|v4, d0|d, s|v4, k2|ia, k2|ia, s|s, d0|k2, s|v4.cast(f16), v4|z, d|ia, la|bv, v4"
case(
    "promotion",
    each("P.{}({})", "add|multiply|greater_than", MIXED),
    each("P.{}({})", "subtract|divide|maximum|remainder|pow|equal", "pos, d|pos, d0"),
    "bv + 1 ; bv * 2.5 ; ia > 0.5 ; ia == 7.5 ; k2 / k3 ; z * 2j",
)
case(
    "functions",
    each("P.{}({})", "abs|floor|exp|log|sqrt|rsqrt|sin|cos", "wild|ia|d"),
    each("P.{}({})", "abs|exp|sqrt|floor", "z|la|v.cast(f16)"),
)
case(
    "activations",
    each("F.{}({})", "relu|relu6|gelu|silu|sigmoid|tanh|hardswish|hardsigmoid", "wild|d|ia"),
    each("F.leaky_relu({}, {})", "wild|d", "0.1|2.0|-0.5"),
    each("F.{}", "gelu(wild, True)|gelu(d, True)|gelu(s)|hardsigmoid(v, 0.1, 0.3)|relu(empty)"),
    each("F.{}({})", "softmax|log_softmax", "t, 0|t, -2|s|logits|logits, 0|nans|d|empty"),
    "F.softmax(m, dtype='float64')",
)
DTYPES = "b8|u8|i8|i16|i32|i64|f16|f32|f64|c64|c128"
case(
    "cast",
    each("C.cast({}, {})", "frac|big|bv|z", DTYPES),
    each("C.cast(C.cast({}, bf16), {})", "frac|big|d", "f32|i64"),
    each("C.cast(C.cast(ia, {}), {})", "u8|i8|i16|f16|c128", "f64|i8"),
    "wild.cast(b8) ; wild.cast(f16) ; d.cast(f32) ; d.cast(f16) ; d.cast(i64)",
)
COMPARE = "equal|not_equal|less_than|less_equal|greater_than|greater_equal"
case(
    "logic",
    each("P.{}({})", COMPARE, "close_a, close_b|na, nb|bm, bv|big, big - 1"),
    each("P.{}({})", "equal|not_equal", "close_a.cast(f64), close_b.cast(f64)|z, z + 1e-9"),
    each("P.logical_{}({})", "and|or", "fa, fb|na, nb|ia, k0|bm, no1|z, z"),
    each("P.logical_not({})", "wild|ia|yes|z"),
)

# ------------------------------------------------------------------ creation

case(
    "full",
    each("P.full([2], {}, {})", "-2.7", "b8|i8|i32|i64|f16|f64|c64"),
    each("P.full({})", "[], inf|[0,2], 1|[1], -inf, f16|[1], 2**53 + 1, i64|[1], 255, u8"),
    "P.full([1], 2**63 - 1, i64) ; P.full([2], 1+2j, c64) ; P.full([1], 0.1, bf16).cast(f32)",
    each("P.full({})", "l23, 1.5|[k2,1], s|[2], s, i32|[], k3, f64|[j2], 0.1, f64|[k0], True, b8"),
    each("P.full_like({})", "v, 0.1, f64|im, 2.7|bv, 2|t_dyn, -inf|s, 1, i64|empty, 1|z, 2"),
    "P.full_like(big, 2**40 + 1) ; P.full_like(d, 0.1) ; P.full_like(v, s) ; P.assign(big)",
    each("P.assign(np.array([[0.1, 0], [-2, 100]], '{}'))", "bool|int32|int64|float32|float64"),
    each("P.assign(np.array({}))", "[2**53 + 1, -2**62]|[1+2j]|[inf, -inf]|3.5|[1, 2], 'int8'"),
    each("P.to_tensor([0.1, 2], '{}')", "float16|complex64|uint8|int16"),
)
case(
    "arange",
    each("P.arange({})", "5|5, 0, -2|0, 1, 0.1|1, -1, -0.3|3, 3|5, 1|0, 1, 0.1, f64|k1, k4"),
    each("P.arange({})", "k4, n2, n2|s|0, s, one|j2|0, 5, 2, i32|0, 5, 1.5, i64|k4, dtype=f32"),
    each("P.arange({})", "2**40, 2**40 + 3|0.5, 3.7, 1, i32|1, 1.3, 0.1|0, 30, 0.1|k4, k1"),
    "P.arange(0, 0.3, 0.1, f64) ; P.arange(0, 0.6, 0.2) ; P.arange(k3, dtype=i32)",
)

# ------------------------------------------------------------------ arrays and control flow

case(
    "arrays",
    each("join(array(m, -m), {}, {})", "0|1|-1", BOTH),
    "join(array(im, -im, im * 2, order=[0,1,0]), 0, True) ; join(array(la, big), 0, False)",
    "join(array(m, m[:, :1]), 1, False) ; join(array(s, -s), 0, True) ; join(array(m), 2, True)",
    "join(array(bv, bv), 0, True) ; join(array(d, d), 0, False) ; array(v, v3)[1]",
    "array(v, v3)[-1] ; length(array(v, v3, v, order=[0,1,1]))",
    each("sizes(array(m, -m), {}, {})", "0|1", BOTH),
    each("C.slice_array_dense(array(v, v3), {}) if not P.in_dynamic_mode() else v3", "[n1]|[k1]"),
)
case(
    "static_control_flow",
    each("cond({}, lambda: v * 2, lambda: v - 1)", "yes|no1|one > 0|no1[None]"),
    "cond(no1, lambda: (v, k1), lambda: (v3, k2))",
    "while_loop(lambda i, x: i < 5, lambda i, x: [i + 1, x * 2], [j2 * 1, v * 1])",
    "while_loop(lambda i, x: i < 0, lambda i, x: [i + 1, x * 2], [k1 * 1, v * 1])",
    "while_loop(lambda i, x: i < 3, lambda i, x: [i + 1, v], [k1 * 1, -v])",
)

case("saved_indexing", "store(m, at[n1], -inf) ; store(t, at[:, n1], v4) ; t[n1, ::2]")
case(
    "saved_constants",
    "-big + (2**40 + 1) ; big * (2**24 + 1) ; P.clip(big, None, 2**40 + 1) ; k3 // 2",
    "P.full([1], 2**53 + 1, i64) ; P.full_like(big, 2**40 + 1)",
)

# ------------------------------------------------------------------ near relatives

case(
    "extra_relatives",
    each("P.{}(frac)", "square|ceil|erf|sign|round|reciprocal|numel|argmin|prod|isnan|log1p"),
    "v ** 2 ; ia ** 2 ; pos ** -0.5 ; ia ** 0.5 ; F.swish(v) ; P.triu(m, 1) ; P.prod(im, 0, True)",
    "P.argmin(ties, 1) ; P.logical_xor(bm, bv) ; P.add_n([v4, pos, v4]) ; P.sign(ia) ; C.shape(t)",
    each("{} {} {}", "ia", "&|^", "ib"),
    "ia | ib ; ~ia ; bm & bv ; bm | bv ; bm ^ bv ; ~bv ; P.increment(one * 1, 2.0)",
    "C.set_value(m, [1], [2], [1], [0], [0], [], [1], [9.0])",
    "C.set_value_with_tensor(m, v4, [1], [2], [1], [0], [0], [])",
    "P.tensor.array_read(array(v, v3), k1[None]) ; P.assign(v, -v) ; v.detach()",
    "C.batch_norm(m, v4 * 1, pos * 1, v4, pos, True, 0.9, 1e-5, 'NCHW', True, False)[0]",
    "C.add_(v * 2, v) ; C.scale_(v * 2, 3.0, 1.0, True) ; C.relu_(v * 2)",
    "C.reshape_(v * 2, [2,3])",
    "C.assign_value([2], f32, [1.0, 2.5], CPU)",
)
