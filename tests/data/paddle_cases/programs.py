"""Control flow as to_static converts it. A docstring becomes the label of the outputs."""

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle_corpus.generate import boolean, f32, i64, negative, normal, positive, registrar

CASES = {}
inference = registrar(CASES)


def trips(*shape, counts=(0, 1, 4)):
    return [(normal(*shape), n) for n in counts]


def signs(*shape):
    return [positive(*shape), negative(*shape)]


def signs_and_trips(*shape):
    return [(x, n) for x in signs(*shape) for n in (0, 1, 3)]


# ------------------------------------------------------------------ placeholders


@inference(x=f32(2, 3), n=i64(), runs=trips(2, 3))
def bound_in_body(x, n):
    """Float, integer and bool variables first bound in a loop body."""
    for i in range(n):
        square = x * x
        best = square.argmax(axis=1)
        large = square > 1
        x = paddle.where(large, x * 0.5, x + i) + best.astype("float32").unsqueeze(1)
    return x


@inference(x=f32(3), n=i64(), runs=trips(3, counts=(1, 2, 4)))
def bound_in_body_used_after(x, n):
    """A variable first bound in a loop body is read after the loop."""
    for i in range(n):
        last = paddle.stack([x, x * i])
    return last


@inference(x=f32(3), n=i64(), runs=signs_and_trips(3))
def bound_in_one_branch(x, n):
    """Variables are bound in only one branch of an if in a loop."""
    for _ in range(n):
        if x.sum() > 0:
            pair = paddle.stack([x, x * 2])
            x = pair.sum(axis=0) - 4
        else:
            best = x.argmax()
            x = x - x[best] + 1
    return x


# ------------------------------------------------------------------ early exits


@inference(x=f32(None), runs=[[], [5.0], [1.0], [1.0, 2.0, 7.0, 9.0], [1.0, -2.0, 0.5]])
def result_then_break(x):
    """A result is set, and the loop left, in a branch."""
    found, total = paddle.full([], -1.0), paddle.zeros([])
    for i in range(paddle.shape(x)[0]):
        if x[i] > 4:
            found = x[i]
            break
        total = total + x[i]
    return found, total


@inference(x=f32(2), n=i64(), runs=[([1, 2], n) for n in (0, 1, 2, 6)] + [([9, 9], 3)])
def saved_nested_breaks(x, n):
    """Both loops have a break, and the inner one a continue."""
    for i in range(n):
        for j in range(n):
            if j == i + 1:
                continue
            x = x * 1.5
            if x.sum() > 20:
                break
        if x.sum() > 25:
            break
        x = x - 1
    return x * 2


@inference(x=f32(2), n=i64(), runs=[([1, 2], n) for n in (0, 1, 2, 6)] + [([9, 9], 3)])
def return_in_called_function(x, n):
    """A loop calls a function that returns early."""

    def step(h):
        if h.sum() > 8:
            return h - 5
        return h * 2

    for _ in range(n):
        x = step(x)
    return x


@inference(x=f32(2), runs=[[0.5, 0.25], [1.5, 0.5], [40.0, -3.0]])
def while_true_break(x):
    """A loop that only a break can end."""
    going = paddle.full([], True, "bool")
    while going:
        if x.abs().max() < 1:
            break
        x = x / 2
    return x * 3


# ------------------------------------------------------------------ lists


@inference(x=f32(3), n=i64(), runs=trips(3, counts=(0, 1, 2, 5)))
def list_in_nested_if(x, n):
    """Two lists grow in the branches of an if in a loop."""
    even, odd = [x], [-x]
    for i in range(n):
        if i % 2 == 0:
            even.append(x * i + odd[-1])
        else:
            odd.append(even[-1] * 0.5)
    return paddle.stack(even, axis=1), paddle.concat(odd), even[0] * 2, odd[-1]


@inference(x=f32(2), n=i64(), runs=trips(2, counts=(0, 1, 3)))
def list_in_nested_loops(x, n):
    """A list grows in both of two nested loops, and its length is read."""
    items = [x]
    for i in range(n):
        for j in range(i + 1):
            x = items[-1] * j + x + 1
            items.append(x)
        items.append(-x)
    return paddle.stack(items), x, (n + len(items)).sum()


@inference(x=f32(2), n=i64(), runs=trips(2, counts=(1, 2, 4)))
def list_starts_empty(x, n):
    """An empty list is filled in a loop."""
    items = []
    for _ in range(n):
        x = paddle.tanh(x) + 1
        items.append(x)
    return paddle.stack(items, axis=1), paddle.concat(items), items[0]


@inference(x=f32(2), n=i64(), runs=signs_and_trips(2))
def list_loop_in_if(x, n):
    """A list grows in a loop in one branch, and once in the other."""
    items = [x]
    if x.sum() > 0:
        for i in range(n):
            items.append(x * i)
    else:
        items.append(-x)
    return paddle.stack(items), items[-1]


@inference(x=f32(2), n=i64(), runs=trips(2))
def list_length_ends_loop(x, n):
    """The length of a list is the loop condition, and an item is replaced."""
    items = [x, x * 2]
    while len(items) < n + 2:
        items.append(items[-1] + items[-2])
        items[0] = items[0] * 0.5
    return paddle.stack(items)


@inference(x=f32(3), n=i64(), runs=trips(3, counts=(0, 1, 3)))
def saved_list_of_mutated(x, n):
    """A tensor is changed in place after it went into a list without a copy."""
    h = x * 2
    items = [h]
    for i in range(n):
        h[i] = 7.0
        items.append(h)
    return paddle.stack(items), h


@inference(x=f32(3), n=i64(), runs=trips(3))
def list_of_mutated(x, n):
    """Copies of a tensor that is changed in place go into a list."""
    h = x * 2
    items = [x]
    for i in range(n):
        h[0] = h[0] + i + 1
        items.append(h.clone())
    return paddle.stack(items), h


@inference(x=f32(2), n=i64(), runs=trips(2))
def extra_list_pop(x, n):
    """A list is used as a stack."""
    items = [x]
    for i in range(n):
        items.append(x * i)
        items.append(x + 1)
        x = items.pop() * 0.5
    return paddle.stack(items), x


# ------------------------------------------------------------------ in-place ops


@inference(x=f32(3, 3), n=i64(), runs=trips(3, 3, counts=(0, 1, 3)))
def setitem_nested(x, n):
    """An outer tensor is written two blocks down, and read before, between and after."""
    h = x * 2
    before = h.clone()
    seen = paddle.zeros([])
    for i in range(n):
        for j in range(i + 1):
            if i == j:
                h[i, j] = 1.0
            else:
                h[i, j] = h[j, i] + h[i - 1, j]
        seen = seen + h.sum()
    return before, h, seen


@inference(x=f32(4), n=i64(), runs=trips(4))
def setitem_fresh_constant(x, n):
    """A constant made in the body is written to, so each trip needs a new one."""
    total = x * 2
    for i in range(n):
        row = paddle.zeros([4])
        row[i] = x[i]
        table = paddle.to_tensor([1.0, 2.0, 3.0, 4.0])
        table[i] = 0.0
        total = total + row * 2 + table
    return total


@inference(x=f32(3), n=i64(), runs=signs_and_trips(3))
def setitem_on_input(x, n):
    """An input is written in a branch and in a loop."""
    before = x * 2
    if x.sum() > 0:
        x[0] = -1.0
    for i in range(n):
        x[i] += 10
    return before, x * 3


@inference(x=f32(3), runs=signs(3))
def setitem_second_name(x):
    """A tensor has two names, and is written through one of them in a branch."""
    h = x * 2
    same = h
    if x.sum() > 0:
        h[1] = 7.0
    return h * 2, same * 3


@inference(x=f32(3), runs=signs(3))
def saved_write_after_if(x):
    """A tensor that a branch passed on unchanged, and the result, are both written later."""
    h = x * 2
    chosen = h if x.sum() > 0 else x * 3
    chosen[0] = 7.0
    h[1] = 9.0
    return h * 2, chosen * 3


@inference(x=f32(3), n=i64(), runs=trips(3, counts=(0, 1, 3)))
def saved_second_name_loop(x, n):
    """A tensor has two names, and is written through one of them in a loop."""
    h = x * 2
    same = h
    for i in range(n):
        h[i] = same.sum()
    return h * 2, same * 3


@inference(x=f32(2, 3), n=i64(), runs=signs_and_trips(2, 3))
def setitem_on_view(x, n):
    """A reshaped tensor and a row are written; their bases are not read again."""
    flat = (x * 2).reshape([6])
    row = (x * 3)[1]
    for i in range(n):
        flat[i * 2 : i * 2 + 2] = row[i]
        if x.sum() > 0:
            row[i] = 0.5
    return flat, row


@inference(x=f32(2, 3), runs=signs(2, 3))
def saved_through_view(x):
    """A reshaped tensor is written in a branch, and its base is read."""
    h = x * 2
    flat = h.reshape([6])
    if x.sum() > 0:
        flat[1] = 7.0
    return h * 2, flat * 3


@inference(x=f32(2, 3), n=i64(), runs=trips(2, 3, counts=(0, 1, 2)))
def saved_through_row(x, n):
    """A row is written in a loop, and its base is read."""
    h = x * 2
    for i in range(n):
        row = h[i]
        row[0] = 7.0
        x = x + row
    return h * 2, x


@inference(x=f32(3), n=i64(), runs=signs_and_trips(3))
def add_in_place(x, n):
    """add_, scale_ and += in the branches of an if in a loop."""
    h, g = x * 2, x * 3
    for _ in range(n):
        h = h * 0.5
        if x.sum() > 0:
            h = h.add_(x)
        else:
            h = h.scale_(0.5, 1.0)
        g += h
    return h, g


# ------------------------------------------------------------------ changing types and shapes


@inference(x=f32(3), n=i64(), runs=trips(3))
def loop_changes_rank(x, n):
    """A 0-d loop value becomes a vector."""
    total = paddle.zeros([])
    for _ in range(n):
        total = total * 0.5 + x
    return total, paddle.shape(total)


@inference(x=f32(2), n=i64(), runs=trips(2, counts=(0, 1, 3)))
def loop_gains_axes(x, n):
    """A loop value gains an axis on every trip."""
    for _ in range(n):
        x = paddle.stack([x, x * 2])
    return x


@inference(x=f32(3), n=i64(), runs=trips(3))
def loop_changes_dtype(x, n):
    """A float32 loop value becomes float64."""
    h = x * 2
    for _ in range(n):
        h = h.astype("float64") / 3
    return h


@inference(x=f32(3), n=i64(), runs=trips(3))
def loop_python_numbers(x, n):
    """Python numbers and a Python bool become loop values."""
    count, weight, flip = 0, 1.0, False
    while count < n:
        if flip:
            x = -x
        x = x + weight
        count, weight, flip = count + 1, weight * 0.5, not flip
    return x * weight + count


@inference(x=f32(3), n=i64(), runs=trips(3, counts=(0, 1, 3)))
def rank_differs_in_branch(x, n):
    """A value whose rank a loop has changed goes through an if."""
    h = x * 2
    for _ in range(n):
        h = h.sum() + 1
    return h * 2 if n > 1 else h - 1


@inference(x=f32(None, 2), runs=[normal(n, 2) for n in (0, 1, 2, 7)])
def slices_from_shape(x):
    """A tensor is folded in half until one row is left."""
    edge = x[paddle.shape(x)[0] - 1 :].sum()
    while paddle.shape(x)[0] > 1:
        half = paddle.shape(x)[0] // paddle.full([], 2, "int64")
        x = paddle.concat([x[:half] + x[-half:], x[half:-half]])
    return x, edge


@inference(x=f32(None, 2), k=i64(), runs=[(normal(n, 2), k) for n, k in [(0, 2), (1, 3), (7, 3)]])
def sliding_windows(x, k):
    """Windows of a run-time size, the last one short, are reversed into a growing tensor."""
    out = paddle.zeros([0, 2])
    for start in range(0, paddle.shape(x)[0], k):
        out = paddle.concat([out, x[start : start + k][::-1]])
    return out


@inference(x=f32(None, 2), runs=[normal(n, 2) for n in (0, 1, 4)])
def for_over_tensor(x):
    """Loops over the rows of a tensor, and over a falling range."""
    total = paddle.zeros([2])
    for k, row in enumerate(x):
        total = total * 0.5 + row * k
    for i in range(paddle.shape(x)[0] - 1, -1, -1):
        total = total * 0.5 - x[i]
    return total


@inference(
    x=f32(None), flag=boolean(), runs=[([2], True), ([1], True), ([1], False), ([0, 1], True)]
)
def saved_condition_forms(x, flag):
    """Conditions that are floats or integers, and the operators and, or and not."""
    size = paddle.shape(x)[0]
    y = x * 2
    if size * 2 - 2:
        y = y + 1
    if x.sum() - 2:
        y = y * 3
    if size > 1 or (flag and not x.sum() > 1):
        y = -y
    return y


# ------------------------------------------------------------------ layers


@inference(x=f32(None, 2, 4, 4), n=i64(), runs=signs_and_trips(1, 2, 4, 4))
class LayersInBlocks(nn.Layer):
    """Convolution, norms and an embedding, up to three blocks deep."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2D(2, 2, 3, padding="SAME")
        self.batch = nn.BatchNorm2D(2)
        self.norm = nn.LayerNorm(4)
        self.step = nn.Embedding(3, 4)
        self.unused = nn.Linear(2, 2)

    def forward(self, x, n):
        h = x * 0.5
        for i in range(n):
            if x.mean() > 0:
                for _ in range(i + 1):
                    h = paddle.tanh(self.batch(self.conv(h)))
            else:
                h = self.norm(h + self.step(n * 0 + i))
        return F.avg_pool2d(h, 2)


@inference(first=i64(1), n=i64(), runs=[([1], 0), ([2], 1), ([3], 6), ([0], 3), ([4], 6)])
class GreedyDecoder(nn.Layer):
    """A GRU cell picks tokens until it picks 0."""

    def __init__(self):
        super().__init__()
        self.word = nn.Embedding(5, 4)
        self.cell = nn.GRUCell(4, 4)
        self.head = nn.Linear(4, 5)

    def forward(self, first, n):
        token, h, tokens = first, paddle.zeros([1, 4]), [first]
        while len(tokens) <= n and token != 0:
            h, _ = self.cell(self.word(token), h)
            token = self.head(h).argmax(axis=-1)
            tokens.append(token)
        return paddle.concat(tokens), h


@inference(x=f32(None, 3, 2), runs=signs(4, 3, 2))
class BatchNormModes(nn.Layer):
    """Layers in eval mode with each value of use_global_stats."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.BatchNorm1D(3, use_global_stats=True)
        self.live = nn.BatchNorm1D(3, use_global_stats=False)
        self.plain = nn.BatchNorm1D(2, data_format="NLC")

    def forward(self, x):
        h = self.live(x) if x.mean() > 0 else self.frozen(x)
        return h, self.plain(x)


@inference(x=f32(None, 3), n=i64(), runs=trips(4, 3))
class BatchNormTraining(nn.Layer):
    """Training mode in a loop updates the running statistics, which eval mode then reads."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1D(3)

    def forward(self, x, n):
        state = self.norm._mean, self.norm._variance, self.norm.weight, self.norm.bias
        h = x * 2
        for _ in range(n):
            h = F.batch_norm(h, *state, training=True, momentum=0.7) + x
        return h, F.batch_norm(x, *state)


@inference(x=f32(2, 3), runs=signs(2, 3))
def dropout_training(x):
    """Training mode survives saving in a branch. Rates of 0 and 1 leave nothing to chance."""
    if x.sum() > 0:
        y = paddle._C_ops.dropout(x, None, 1.0, False, "upscale_in_train", 7, True)
    else:
        y = paddle._C_ops.dropout(x, None, 0.0, False, "downgrade_in_infer", 0, False)
    return y * 2
