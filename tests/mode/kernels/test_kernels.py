"""Each kernel gives its definition's bits, on any shape, layout, value and number of threads."""

import math
from contextlib import contextmanager
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as f
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from samebits import exact
from samebits.mode import definition, kernels
from samebits.mode.calls import pairwise
from samebits.mode.definition import Axis, Contraction
from samebits.mode.kernels import contractions
from samebits.mode.kernels.cpu import runtime, tiling
from samebits.mode.kernels.interface import ProductRequest
from samebits.mode.numerics.products import product
from samebits.mode.rules import pairwise as pairwise_rules
from samebits.mode.rules.registry import RULES
from tests.mode.table import TABLE, inputs, values_and_gradients

SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-45, -1e-39, 3e38]
SIZES = st.sampled_from([1, 2, 3, 7, 8, 9, 16, 17, 33, 65])
LONG = st.sampled_from([1, 5, 16, 31, 255, 256, 257, 530, 1100])
THREADS = st.sampled_from([1, 2, 3, 5])
DTYPES = st.sampled_from([torch.float32, torch.float64])


@st.composite
def tensors(draw, *shape, dtype=torch.float32, is_finite=False):
    """With axes in any order, and gaps or repeats in memory."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 999)))
    order, step = draw(st.permutations(range(len(shape)))), draw(st.sampled_from([1, 1, 2]))
    x = torch.randn([shape[axis] for axis in order] + [step], generator=generator, dtype=dtype)
    x *= draw(
        st.sampled_from([1, 1, 1, 1e-20, 30] if is_finite else [1, 1, 1e-20, 1e-39, 30, 1e19])
    )
    for value in [] if is_finite else draw(st.lists(st.sampled_from(SPECIAL), max_size=3)):
        x.view(-1)[torch.randint(x.numel(), (), generator=generator)] = value
    x = x[..., -1].permute([order.index(axis) for axis in range(len(shape))])
    return x[:1].expand(shape) if shape and draw(st.integers(0, 7)) == 7 else x


def assert_same_bits(found, expected):
    for ours, best in zip(
        *([x] if torch.is_tensor(x) else x for x in (found, expected)), strict=True
    ):
        assert (ours.shape, ours.dtype) == (best.shape, best.dtype)
        is_same = (ours == best) & (ours.signbit() == best.signbit())
        assert (is_same | (ours.isnan() & best.isnan())).all()


@contextmanager
def on_threads(count):
    """However little work there is."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(runtime, "thread_count", lambda cycles: count)
            yield
    finally:
        torch.set_num_threads(before)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def check(request):
    """Calls a rule as the dispatcher does, with kernels and without."""

    def as_it_lies(x):
        memory = x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0)
        return memory.cuda().as_strided(x.shape, x.stride(), x.storage_offset())

    def compare(threads, rule, *args):
        with exact(), torch._C.DisableTorchFunction(), _disable_current_modes():
            with kernels.by_definition():
                expected = rule(*args)
            torch.manual_seed(0)
            if request.param == "cuda":
                found = rule(*tree_map_only(torch.Tensor, as_it_lies, args))
                found = tree_map_only(torch.Tensor, torch.Tensor.cpu, found)
            else:
                with on_threads(threads):
                    found = rule(*args)
        assert_same_bits(found, expected)

    return compare


@settings(max_examples=40)
@given(st.data(), st.integers(1, 3), SIZES, LONG, SIZES, THREADS)
def test_products(check, data, count, height, terms, width, threads):
    a, b = data.draw(tensors(count, height, terms)), data.draw(tensors(count, terms, width))
    check(threads, RULES["bmm"], a, b)


@settings(max_examples=8)
@given(st.data(), st.integers(1, 9), st.sampled_from([1, 9, 260]), st.integers(1, 9), THREADS)
def test_products_in_float64(check, data, height, terms, width, threads):
    a, b = (data.draw(tensors(*s, dtype=torch.float64)) for s in ((height, terms), (terms, width)))
    check(threads, RULES["mm"], a, b)


@pytest.mark.parametrize(("height", "terms", "width"), [(401, 19, 300), (2100, 3, 2100)])
@settings(max_examples=2)
@given(st.data(), THREADS)
def test_products_of_many_tasks(check, height, terms, width, data, threads):
    check(threads, RULES["mm"], data.draw(tensors(height, terms)), data.draw(tensors(terms, width)))


@settings(max_examples=40)
@given(st.data(), LONG, st.sampled_from([8, 9, 16, 23, 70, 2100]), st.booleans(), THREADS)
def test_products_of_one_row(data, terms, width, is_transposed, threads):
    a, b = data.draw(tensors(1, terms)).contiguous(), data.draw(tensors(terms, width))
    b = b.T.contiguous().T if is_transposed else b.contiguous()
    expected = definition.product(a, b)
    with on_threads(threads):
        assert_same_bits((product(a, b), product(b.T, a.T).T), (expected, expected))


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
@settings(max_examples=12)
@given(
    st.sampled_from([1, 7, 130, 390]),
    st.sampled_from([1, 63, 64, 65, 256, 530]),
    st.sampled_from([1, 64, 77, 270]),
    st.sampled_from([0.0, 0.1, 0.44, 0.6]),
    st.sampled_from([1.0, torch.inf, torch.nan]),
    THREADS,
)
def test_skipping_zeros_changes_no_bit(vector_bytes, height, terms, width, share, wild, threads):
    torch.manual_seed(height + terms)
    a = torch.randn(height, terms) * (torch.rand(height, terms) < share)  # with zeros of both signs
    b, out = torch.randn(terms, width), torch.empty(height, width)
    a[0] *= 1e-44  # whose chains round to zeros of both signs
    b[terms // 2, -1] *= wild
    how = Contraction(
        (), (Axis(height, terms, 0, width),), (Axis(width, 0, 1, 1),), (Axis(terms, 1, width),)
    )
    with pytest.MonkeyPatch.context() as patch, on_threads(threads):
        patch.setattr(runtime, "VECTOR_BYTES", vector_bytes)
        dense, *_, wide = tiling.tiles.__wrapped__(torch.float32)
        tile = dense._replace(sparse_columns=wide.columns)
        asked = ProductRequest(
            how, a.dtype, a.device, may_split=False, has_slack=False, kernel=tile
        )
        plan = tiling.product(asked)
        plan.launch(a.data_ptr(), b.data_ptr(), out.data_ptr())
    assert_same_bits(out, product(a, b))


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_every_processors_tiles(vector_bytes, monkeypatch):
    """LLVM splits or joins the vectors, so any machine can run them."""
    monkeypatch.setattr(runtime, "VECTOR_BYTES", vector_bytes)
    torch.manual_seed(0)
    a, b, x, w = (
        torch.randn(21, 270),
        torch.randn(270, 77),
        torch.randn(2, 70, 5, 5),
        torch.randn(70, 1, 3, 3),
    )
    with exact():
        with kernels.by_definition():
            expected = a @ b, f.conv2d(x, w, groups=70)
        for tile in tiling.tiles.__wrapped__(torch.float32):
            with monkeypatch.context() as patch:
                patch.setattr(tiling, "tiles", lambda dtype, tile=tile: [tile])
                patch.setattr(contractions, "_plan", contractions._plan.__wrapped__)
                assert_same_bits((a @ b, f.conv2d(x, w, groups=70)), expected)


@st.composite
def convolutions(draw):
    rank, groups = draw(st.integers(1, 3)), draw(st.sampled_from([1, 1, 2, 9, 19]))
    depth, outputs = (draw(st.sampled_from([1, 1, 2, 3] + [17] * (groups < 3))) for _ in range(2))
    each = partial(st.lists, min_size=rank, max_size=rank)
    kernel, stride, dilation = (draw(each(st.integers(1, top))) for top in (5 - rank, 3, 2))
    padding, more = draw(each(st.integers(0, 3))), draw(each(st.integers(0, 27 // rank**2)))
    space = [
        max(1, d * (k - 1) + 1 - 2 * p) + n
        for k, d, p, n in zip(kernel, dilation, padding, more, strict=True)
    ]
    shapes = (draw(st.integers(1, 3)), groups * depth, *space), (groups * outputs, depth, *kernel)
    return shapes, (stride, padding, dilation, False, [0] * rank, groups)


def convolved(grad, x, w, *options):
    y = RULES["convolution"](x, w, None, *options)
    return y, *RULES["convolution_backward"](grad, x, w, [len(w)], *options, [True] * 3)


@settings(max_examples=40)
@given(st.data(), convolutions(), THREADS)
def test_convolutions(check, data, convolution, threads):
    (x, w), options = (data.draw(tensors(*shape)) for shape in convolution[0]), convolution[1]
    grad = data.draw(tensors(*torch.convolution(x, w, None, *options).shape))
    check(threads, convolved, grad, x, w, *options)


@given(convolutions())
def test_convolutions_read_the_windows_that_torch_does(convolution):
    """On small whole numbers, no order of adding rounds."""
    shapes, options = convolution
    x, w = (torch.randint(-9, 9, shape).float().requires_grad_() for shape in shapes)
    y = torch.convolution(x.double(), w.double(), None, *options)
    grad = torch.randint_like(y, -9, 9).float()
    with exact():
        ours = torch.convolution(x, w, None, *options)
        found = ours, *torch.autograd.grad(ours, (x, w), grad)
    assert all(map(torch.equal, found, (y.float(), *torch.autograd.grad(y, (x, w), grad.double()))))


@given(st.data(), st.lists(st.integers(1, 4), max_size=2), LONG, SIZES, DTYPES, THREADS)
def test_sums(check, data, shape, long, other, dtype, threads):
    shape = data.draw(st.permutations([*shape, long, other]))
    dims = data.draw(st.lists(st.integers(0, len(shape) - 1), unique=True))
    check(threads, RULES["sum"], data.draw(tensors(*shape, dtype=dtype)), dims)


@settings(max_examples=20)
@given(st.data(), st.integers(1, 300), SIZES | LONG, st.integers(1, 9), DTYPES, THREADS)
def test_scattered_sums(check, data, count, width, size, dtype, threads):
    index, values = torch.arange(count) ** 2 % size, data.draw(tensors(count, width, dtype=dtype))
    check(threads, RULES["index_add"], values.new_zeros(size, width), 0, index, values)


UNARY = "exp expm1 log log1p log10 sqrt rsqrt sin cos tanh sigmoid erf erfinv gelu hardswish atan"
BINARY = "pow atan2 hypot logaddexp xlogy copysign gelu_backward silu_backward clamp_min"


@pytest.mark.parametrize("name", UNARY.split() + BINARY.split())
@settings(max_examples=6)
@given(st.data(), SIZES, SIZES | LONG, THREADS)
def test_elementwise_functions(check, name, data, height, width, threads):
    args = [data.draw(tensors(height, width))]
    if name in BINARY.split():
        args.append(data.draw(tensors(*data.draw(st.sampled_from([(height, 1), (width,), ()])))))
    check(threads, RULES[name], *args)


@settings(max_examples=20)
@given(st.data(), SIZES, LONG, st.integers(0, 1), THREADS)
def test_softmax_and_norms(check, data, height, width, dim, threads):
    def all_of(x, grad, weight):
        y, centre, scale = RULES["native_layer_norm"](x, [width], weight, weight, 1e-5)
        backward = RULES["native_layer_norm_backward"]
        slopes = backward(grad, x, [width], centre, scale, weight, weight, [True] * 3)
        by_batch = RULES["native_batch_norm"](x, weight, None, None, None, True, 0.1, 1e-5)
        return y, *slopes, *by_batch, RULES["_softmax"](x, dim), RULES["_log_softmax"](x, dim)

    shapes = (height, width), (height, width), (width,)
    check(threads, all_of, *(data.draw(tensors(*shape)) for shape in shapes))


@settings(max_examples=15)
@given(st.data(), SIZES, LONG, st.sampled_from(["randn_like", "rand_like", "bernoulli"]), THREADS)
def test_draws(check, data, height, width, name, threads):
    check(threads, RULES[name], data.draw(tensors(height, width, is_finite=True)).sigmoid())


@settings(max_examples=30)
@given(
    *(st.data(), st.sampled_from([1, 7, 256, 300, 530]), st.sampled_from([1, 9, 257, 300])),
    *(st.booleans(), st.sampled_from([None, bool, float]), st.sampled_from([0, 0.3])),
    st.sampled_from([1, 1 << 17, 1 << 30]),
)
def test_attention_in_parts_has_the_bits_of_the_whole(
    monkeypatch, data, queries, keys, causal, mask, p, scores_at_once
):
    monkeypatch.setitem(pairwise_rules._SCORES_AT_ONCE, "cpu", scores_at_once)
    shapes = [(2, 3, length, 5) for length in (queries, keys, keys, queries)]
    *given, grad = (data.draw(tensors(*shape, is_finite=True)).detach() for shape in shapes)
    bias = data.draw(tensors(2, 1, queries, keys, is_finite=True))
    mask = {None: None, bool: bias > 0, float: bias}[mask]

    def attended():
        with exact():
            y = f.scaled_dot_product_attention(
                *(x.requires_grad_() for x in given), mask, p, causal
            )
            return y, *torch.autograd.grad(y, given, grad)

    found = attended()
    with monkeypatch.context() as patch:
        patch.setattr(pairwise, "_broadcast_stacks", lambda *tensors: None)
        assert all(map(torch.equal, found, attended()))


@pytest.mark.extended
def test_the_whole_table():
    for name in TABLE:
        with exact():
            found = values_and_gradients(name, inputs(name))
            with kernels.by_definition():
                assert_same_bits(found, values_and_gradients(name, inputs(name)))
