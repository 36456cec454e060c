"""Fits one classifier on one fold of one of scikit-learn's bundled data sets."""

from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

FOLDS = 3


def train(
    *,
    dataset: str,
    method: str,
    fold: int,
    seed: int,
    cost: float = 1,
    kernel: str = "rbf",
    gamma: float = 0.1,
    depth: int = 8,
    features: float = 0.3,
    neighbors: int = 5,
) -> dict[str, float]:
    """Return the accuracy on the fold, and on a part of the training data that is held out to tune by."""
    inputs, labels = getattr(datasets, f"load_{dataset}")(return_X_y=True)
    rest, test = list(StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(inputs, labels))[fold]
    fit, validation = train_test_split(rest, test_size=0.3, stratify=labels[rest], random_state=seed)
    classifier = {
        "svm": SVC(C=cost, kernel=kernel, gamma=gamma),
        "forest": RandomForestClassifier(30, max_depth=depth, max_features=features, random_state=seed),
        "neighbors": KNeighborsClassifier(neighbors),
    }[method]
    model = make_pipeline(StandardScaler(), classifier).fit(inputs[fit], labels[fit])
    parts = {"validation_accuracy": validation, "test_accuracy": test}
    return {name: model.score(inputs[rows], labels[rows]) for name, rows in parts.items()}
