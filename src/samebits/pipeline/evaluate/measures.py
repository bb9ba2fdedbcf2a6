"""The scores that metrics.json may hold."""

from typing import NamedTuple


class Measure(NamedTuple):
    title: str
    sign: int  # 1 if more is better, and -1 if less is


MEASURES = {
    "accuracy": Measure("accuracy", 1),
    "balanced_accuracy": Measure("balanced accuracy", 1),
    "macro_f1": Measure("macro F1", 1),
    "roc_auc": Measure("ROC-AUC", 1),
    "average_precision": Measure("average precision", 1),
    "loss": Measure("loss", -1),
    "rmse": Measure("RMSE", -1),
    "mae": Measure("MAE", -1),
    "r2": Measure("R²", 1),
    "mig": Measure("mutual information gap", 1),
    "sap": Measure("SAP", 1),
    "dci": Measure("DCI disentanglement", 1),
    "dci_completeness": Measure("DCI completeness", 1),
    "dci_informativeness": Measure("DCI informativeness", 1),
}
IMBALANCED_SHARE = 0.85  # if one class has more of the training rows, accuracy says little


def choose_main_score(scores: dict[str, float]) -> str:
    return "accuracy" if "accuracy" in scores else "rmse"
