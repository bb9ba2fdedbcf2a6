"""What must give the same bits on a card as on the CPU. Each case takes the device.

It needs no pytest, so that scripts/check-gpu runs on a bare host.
"""

import copy
import io
import math
from functools import partial

import torch
import torchvision
from torch import nn, optim
from torch.nn import functional as f
from torch.optim import swa_utils
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2

from samebits import SamebitsError, digest, exact
from samebits.pipeline.train import loop
from tests.mode import everyday
from tests.mode.table import TABLE, inputs, numbers
from tests.support.training import file_trainer, weight_bytes

SPECIAL = [math.nan, -math.nan, math.inf, -math.inf, 3e38, -3e9, 1e19, 300.5, -0.0, 1e-41]
BETWEEN_DEVICES = {}


def operation(name, dtype, device):
    arguments = [x.detach().to(device).requires_grad_() for x in inputs(name, dtype)]
    y = TABLE[name].function(*arguments)
    weights = numbers("weights", y.shape, dtype).to(device)
    return [y, *torch.autograd.grad(y, arguments, weights)]


def on_special_values(name, device):
    """Where the CPU rejects them, a card's assertion would end the process."""
    arguments = [x.detach() for x in inputs(name)]
    if arguments:
        values = arguments[0].view(-1)[:70:7]
        values.copy_(torch.tensor(SPECIAL[: len(values)]))
    try:
        TABLE[name].function(*(x.clone() for x in arguments))
    except (RuntimeError, ValueError, SamebitsError):
        return "rejected"
    return TABLE[name].function(*(x.to(device) for x in arguments))


def case(function):
    BETWEEN_DEVICES[function.__name__.replace("_", " ")] = function
    return function


@case
def integers(device):
    x = torch.randint(-99, 99, (9, 8), device=device)
    odd = x.flip(0) * 2 + 1
    products = [x @ x.T, torch.addmm(x[0, :1], x, x.T), x[0] @ x[1]]
    return [*products, f.max_pool2d(x[None], 2), x // odd, x % odd, x % -3, x.fmod(odd)]


@case
def casts(device):
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    whole = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
    given = [torch.tensor(SPECIAL, device=device).to(dtype) for dtype in floats]
    found = [x.to(dtype) for x in given for dtype in floats + whole]
    return found + [torch.zeros(10, dtype=dtype).copy_(x) for x in given for dtype in whole]


@case
def signs_of_nans(device):
    x = torch.tensor(SPECIAL, device=device)
    made = torch.cat([x - x, x * 0, -x, x.abs()])
    root = torch.complex(made.flip(0), made).sqrt()
    return [made.signbit(), made.sort()[1], made.argmax(), made.new_ones(40).copysign(made), root]


@case
def copies_that_do_not_wait(device):
    x, found = torch.randn(50, device=device), []
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.int32):
        found.append(x.to(dtype).to("cpu", non_blocking=True) * 1)
        found.append(x.to("cpu", dtype, non_blocking=True) * 1)
        target = torch.zeros(50, dtype=dtype, pin_memory=x.is_cuda)
        found.append(target.copy_(x, non_blocking=True) * 1)
    return found


@case
def generators_for_the_device(device):
    own = torch.Generator(device=device).manual_seed(3)
    first, state = torch.randn(5, generator=own, device=device), own.get_state()
    order = torch.randperm(9, generator=own, device=device)
    own.set_state(state)
    return [first, state, order, torch.empty(4, device=device).exponential_(generator=own)]


@case
def operands_on_the_host(device):
    x, number = torch.rand(4, 5, device=device), torch.tensor(0.3)
    rows, mask = torch.tensor([2, 0, 2]), torch.rand(4, 5) < 0.5
    written = x.clone().index_put_([rows], x[:3]), x.clone().index_put_([rows], x[:3], True)
    chosen = x.requires_grad_()[rows].sum() + x[mask].square().sum()
    gradient, x = torch.autograd.grad(chosen, x), x.detach()
    return [
        *(written, gradient, x.clone().bernoulli_(torch.rand(4, 5)), x.clone().bernoulli_(number)),
        *(x / number, number / x, x**number, number**x, x % number, x // number, x.atan2(number)),
        *(x.add(number, alpha=0.7), x.lerp(x.flip(0), number), x.maximum(number), x.hypot(number)),
        *(x.copysign(number), x.xlogy(number), x.where(x > 0.5, number), x.clone().fill_(number)),
        *(x.masked_fill(x > 0.5, number), x.addcmul(x, number), x.clone().div_(number)),
        *(torch._foreach_mul([x], number), torch.normal(x, number), x.half() * number),
        *(torch._foreach_maximum([x], 0.4), torch._foreach_minimum([x], [0.4])),
    ]


def small_model(device):
    layers = nn.Linear(6, 40), nn.BatchNorm1d(40), nn.Dropout(0.2), nn.Tanh(), nn.Linear(40, 2)
    return nn.Sequential(*layers).to(device)


def take_steps(model, optimizer, device):
    for _ in range(3):
        optimizer.zero_grad()
        x = torch.randn(8, 6, device=device)
        checkpoint(model, x, use_reentrant=False).square().sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        nn.utils.clip_grad_value_(model.parameters(), 0.1)
        optimizer.step()


def resumed(kind, options, device):
    model = small_model(device)
    take_steps(model, first := kind(model.parameters(), lr=0.01, **options), device)
    torch.save(first.state_dict(), stored := io.BytesIO())
    second = kind(model.parameters(), lr=0.01, **options)
    second.load_state_dict(torch.load(io.BytesIO(stored.getvalue())))
    take_steps(model, second, device)
    return model.state_dict()


for _name in "SGD AdamW RMSprop Adadelta Adagrad Adamax NAdam RAdam ASGD Rprop Adafactor".split():  # noqa: SIM905
    BETWEEN_DEVICES[_name] = partial(resumed, getattr(optim, _name), {})
for _option in ("fused", "capturable", "amsgrad"):
    BETWEEN_DEVICES[f"Adam, {_option}"] = partial(resumed, optim.Adam, {_option: True})


@case
def averaged_models(device):
    model = small_model(device)
    exponential = swa_utils.get_ema_multi_avg_fn(0.9)
    means = [
        swa_utils.AveragedModel(model),
        swa_utils.AveragedModel(model, use_buffers=True),
        swa_utils.AveragedModel(model, multi_avg_fn=exponential),
    ]
    for _ in range(4):
        take_steps(model, optim.SGD(model.parameters(), 0.5), device)
        for mean in means:
            mean.update_parameters(model)
    return [mean.state_dict() for mean in means]


@case
def recurrent_layers_that_are_moved(device):
    model = copy.deepcopy(nn.LSTM(5, 7, 2, dropout=0.3).to(device))
    model(torch.randn(4, 3, 5, device=device))[0].sum().backward()
    return [x.grad for x in model.parameters()]


@case
def pinned_batches(device):
    rows = TensorDataset(torch.randn(10, 3))
    loader = DataLoader(rows, 4, shuffle=True, pin_memory=device != "cpu")
    return [x.to(device, non_blocking=True).exp() for (x,) in loader]


@case
def image_transforms(device):
    image = torch.randint(256, (3, 20, 24), dtype=torch.uint8, device=device)
    shifts, unit = torch.randn(1, 20, 24, 2) / 9, image / 255
    return [
        *(v2.resize(image, [9, 31], kind) for kind in (0, 2, 3)),
        *(v1.equalize(image), v2.equalize(image), v2.rotate(image, 17, 2)),
        *(v2.elastic(unit.to(dtype), shifts) for dtype in (torch.float16, torch.float32)),
        *(v2.gaussian_blur(image, [3, 3]), v2.adjust_hue(image, 0.2), v2.adjust_gamma(unit, 0.7)),
    ]


@case
def when_asked_to_be_deterministic(device):
    x = torch.randn(2, 3, 9, 11, device=device, requires_grad=True)
    boxes = torch.tensor([[1, 0.5, 1.2, 7.7, 6.1]], device=device)
    torch.use_deterministic_algorithms(True)
    try:
        results = [
            f.interpolate(x, (5, 14), mode="bilinear"),
            f.pad(x, [2] * 4, "replicate"),
            f.max_pool3d(x, 2, 1, return_indices=True)[0],
            torchvision.ops.roi_align(x, boxes, 3),
        ]
        return [(y, *torch.autograd.grad(y, x, y)) for y in results]
    finally:
        torch.use_deterministic_algorithms(False)


def with_default_device(function, device):
    with torch.device(device):
        return function()


def within_block(function, device):
    with exact():
        return digest({"": function(device)})


def training(name, device):
    trainer = file_trainer(name, device)
    return loop.train(trainer), weight_bytes(trainer)


def _within_blocks(cases):
    return {name: partial(within_block, function) for name, function in cases.items()}


GROUPS = {
    "between devices": _within_blocks(BETWEEN_DEVICES),
    **{
        f"operations in {str(dtype).removeprefix('torch.')}": _within_blocks(
            {name: partial(operation, name, dtype) for name in TABLE}
        )
        for dtype in (torch.float32, torch.float64)
    },
    "NaNs and infinities": _within_blocks({x: partial(on_special_values, x) for x in TABLE}),
    "sparse tensors and detection": _within_blocks(
        {
            name: partial(with_default_device, partial(everyday.results, name))
            for name in everyday.CASES
            if name not in everyday.FOR_THE_CPU
        }
    ),
    "model files": {name: partial(training, name) for name in ("cnn", "transformer", "resmlp")},
}
