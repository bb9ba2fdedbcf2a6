import pytest

from samebits import SamebitsError

LINEAR = "def build(inputs, outputs, width=3):\n    return nn.Linear(inputs[0], outputs)\n"


def forward(*lines, init="pass"):
    body = "".join(f"        {line}\n" for line in lines)
    return (
        "class Net(nn.Linear):\n    def __init__(self, *sizes):\n"
        f"        super().__init__(*sizes)\n        {init}\n"
        f"    def forward(self, x):\n        y = super().forward(x)\n{body}"
        "def build(inputs, outputs):\n    return Net(inputs[0], outputs)\n"
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def build(:\n", r"SyntaxError.*\n  line 4: def build\(:"),
        ("import no_such_package\n", "ModuleNotFoundError.*no_such_package"),
        ("from .. import cnn\n", "line 4, imports another file"),
        ("import sibling\n", "line 4, imports another file"),
        ("for name in {'a', 'b'}: pass\n", "line 4, goes through a set"),
        ("a = set('xy')\nb = 'x' in a, sorted(a)\nc = list(a - {'x'})\n", "line 6, goes through"),
        ("model = 1\n", "no function `build`"),
        ("def build(inputs, outputs): pass\n", "returned NoneType"),
        ("def build(inputs, outputs): return nn.ReLU()\n", "no parameters"),
        (LINEAR.replace("inputs[0]", "5"), "own.py failed with RuntimeError"),
        (LINEAR.replace("outputs)\n", "outputs).double()\n"), "Use float32"),
        (forward("return y.T"), r"returned shape \(2, 8\) for 8 rows"),
        (forward("return y.argmax(1)"), "returned torch.int64"),
        (forward("return y + 1 / 0"), r"ZeroDivisionError.*\n  line 10: return y \+ 1 / 0"),
        (forward("return torch.special.airy_ai(y) + y"), r"refuses .*\n.*own.py:10"),
        (forward("return y * np.random.default_rng().random()"), "gave different weights"),
        (
            forward("self.n += self.training", "return y * self.n", init="self.n = 1"),
            "not in its state_dict",
        ),
        (
            forward("self.late = nn.Parameter(torch.ones(()))", "return y * self.late"),
            "adds, replaces or freezes parameters",
        ),
        (LINEAR + "def loss(y, t): return y.sum().item()\n", "no gradient"),
        (LINEAR + "loss = nn.Bilinear(2, 2, 1)\n", "has parameters"),
    ],
)
def test_a_fault_in_the_file_is_named_and_nothing_is_saved(shop, source, message):
    shop.write(source)
    shop.write("", "sibling")
    with pytest.raises(SamebitsError, match=message):
        shop.train()
    assert not shop.model.exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "onw"}, "no src/models/onw.py.*own"),
        ({"model": "../samebits/nn/losses"}, "there is no"),
        ({"options": {"widht": 2}}, "takes no such option.*width"),
        ({"options": 3}, "train.options"),
        ({"model": "mlp", "options": {"width": 2}}, "takes no such option"),
        ({"hidden": [4]}, "train.hidden is for the MLP"),
        ({"dropout": 0.5}, "train.dropout is for the MLP"),
        ({"label_smoothing": 0.1}, "has its own loss"),
        ({"model": "cnn"}, "cnn needs images"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(shop, settings, message):
    shop.write(LINEAR + "loss = nn.CrossEntropyLoss()\n")
    with pytest.raises(SamebitsError, match=message):
        shop.train(**settings)


def test_the_mlps_file_must_take_its_settings(shop):
    shop.write(LINEAR, "mlp")
    with pytest.raises(SamebitsError, match="must take `hidden` and `dropout`"):
        shop.train(model="mlp")


@pytest.mark.parametrize(
    ("source", "warning"),
    [
        (forward("return y", init="self.spare = nn.Linear(1, 1)"), "no gradient reached spare."),
        (forward("return y - y.mean(0)"), "depends on the other rows"),
        (forward("return y"), None),
    ],
)
def test_what_may_be_meant_gets_a_warning(shop, caplog, source, warning):
    shop.write(source)
    shop.train()
    ours = [r.message for r in caplog.records if r.name.startswith("samebits.pipeline.train")]
    assert [warning in message for message in ours] == [True] * bool(warning)
