"""Every place where a library's Python asks for a device's type.

python -m tests.mode.device_branches [--conditions]    lists those that nobody has read yet
"""

import ast
import hashlib
import re
import sys
from importlib.util import find_spec
from pathlib import Path

REVIEWED = Path(__file__).with_suffix(".txt")
# The parts of each library that can compute within a block.
SCANNED = {
    "torch": (
        *("_tensor.py", "functional.py", "_lowrank.py", "_lobpcg.py", "_linalg_utils.py", "amp"),
        *("autograd", "distributions", "fft", "linalg", "masked", "nn", "optim", "signal"),
        *("sparse/__init__.py", "special", "utils/checkpoint.py", "utils/_foreach_utils.py"),
        *("utils/data", "ao/quantization/observer.py", "ao/quantization/fake_quantize.py"),
    ),
    "torchvision": ("_autograd_registrations.py", "models", "ops", "transforms", "tv_tensors"),
    "timm": ("data", "layers", "loss", "models", "optim", "utils"),
    "transformers": (
        *("trainer.py", "trainer_pt_utils.py", "training_args.py", "optimization.py", "loss"),
        *("activations.py", "masking_utils.py", "modeling_utils.py", "pytorch_utils.py"),
        *("integrations/sdpa_attention.py", "generation", "models/gpt2", "models/bert"),
    ),
    "peft": ("peft_model.py", "tuners/lora/layer.py", "tuners/lora/dora.py", "utils/other.py"),
    "accelerate": ("accelerator.py", "optimizer.py", "utils/operations.py"),
    "lightning": (
        "pytorch/core",
        "pytorch/loops",
        "pytorch/plugins/precision",
        "pytorch/callbacks",
    ),
}
ASKS = re.compile(
    r"\bis_(cuda|cpu)\b|device\w*(\.type\b|_type\b)|['\"](cuda|cpu)['\"]|cuda\.is_"
    r"|foreach_support|supported_devices|_default_to_fused_or_foreach"
)


def questions(node, owner=""):
    """Each function's name, with a question that it asks about a device."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        owner = f"{owner}.{node.name}".lstrip(".")
    if isinstance(node, ast.Compare) or (
        isinstance(node, ast.Attribute) and node.attr in ("is_cuda", "is_cpu")
    ):
        asked = node
    elif isinstance(node, ast.Call) and re.search(r"support|foreach|\.is_", ast.unparse(node.func)):
        asked = node.func
    else:
        asked = None
    if asked and ASKS.search(text := ast.unparse(asked)):
        yield owner, text
    elif not isinstance(node, ast.Assert | ast.Raise):  # a failure is not silent
        for child in ast.iter_child_nodes(node):
            yield from questions(child, owner)


def branches(library):
    """By `file::function`, the questions. Empty if the library is not installed."""
    found = {}
    root = (spec := find_spec(library)) and Path(spec.origin).parent
    for part in SCANNED[library] if root else ():
        for file in sorted((root / part).rglob("*.py")) if "." not in part else [root / part]:
            if file.exists() and ASKS.search(text := file.read_text()):
                for owner, question in questions(ast.parse(text)):
                    name = f"{file.relative_to(root.parent)}::{owner}"
                    found.setdefault(name, []).append(question)
    return found


def fingerprint(asked):
    return hashlib.sha256("\n".join(asked).encode()).hexdigest()[:6]


def unread(library):
    reviewed = {tuple(line.split()) for line in REVIEWED.read_text().splitlines()}
    return {k: x for k, x in branches(library).items() if (k, fingerprint(x)) not in reviewed}


if __name__ == "__main__":
    for library in SCANNED:
        for name, asked in unread(library).items():
            print(name, fingerprint(asked), *(dict.fromkeys(asked) if sys.argv[1:] else ()))
