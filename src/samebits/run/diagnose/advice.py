"""The known fixes for a line whose value differs."""

import re

_FIXES = {
    r"urandom|SystemRandom|secrets\.": "draw it from `random` or numpy, which are seeded",
    r"PCA|SVD|\bsvds?\(|pinv": "use torch.linalg.svd, on the centred data for a PCA",
    r"multivariate_normal": "draw from torch.distributions.MultivariateNormal",
    r"\beig(h|sh|valsh)?\(": "use torch.linalg.eigh",
    r"linalg\.|polyfit|LinearRegression|Ridge": "use its namesake in torch.linalg, or its lstsq",
    r"\bcv2?\.": "use torchvision.transforms.v2 on a tensor",
    r"librosa|fft|spectrogram": "use torch.stft or torch.fft",
    r"\bset\(": "sort the set",
    r"\.(fit\w*|transform|predict\w*)\(": "",
    r" @|\b(v?dot|matmul|tensordot|inner|cov|corrcoef|convolve)\(": "take the product in torch",
    r"\*\*|\b(exp|log|(arc|a)?(sin|cos|tan)|pow|cbrt|geom)\w*\(": "compute it on a torch tensor",
}
_OTHERWISE = "compute it in torch, or save it once and share that file as an input"


def suggest_fix(expression: str, line: str, source: str) -> str:
    """Return the fix. The object whose method is called counts too, as in `pca.fit(x)`."""
    owner = re.match(r"(\w+)\.", expression)
    made = re.findall(rf"^\s*{owner[1]} = (.*)", source, re.MULTILINE) if owner else []
    for text in (" ".join([expression, *made]), line):
        for pattern, fix in _FIXES.items():
            if re.search(pattern, text):
                return fix or _OTHERWISE
    return _OTHERWISE
