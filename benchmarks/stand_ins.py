"""For --tiny: files in the shapes of the public sets, made from scikit-learn's digits or from nothing."""

from pathlib import Path

import numpy as np

SITES = ("cleveland", "hungarian", "switzerland", "va")
_TRAIN_ROWS, _PATIENTS = 1200, 100


def write_images(folder: Path) -> str:
    """For MNIST and Fashion-MNIST."""
    from sklearn.datasets import load_digits  # late, since a full run has no use for it

    digits, path = load_digits(), folder / "images.npz"
    x = np.pad((15 * digits.images).repeat(3, 1).repeat(3, 2), ((0, 0), (2, 2), (2, 2))).astype(np.uint8)
    (x_train, x_test), (y_train, y_test) = (np.split(each, [_TRAIN_ROWS]) for each in (x, digits.target))
    np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    return str(path)


def write_heart(folder: Path) -> Path:
    """For the folder of the heart-disease sites."""
    random = np.random.default_rng(0)
    for site in SITES:
        ill = random.integers(2, size=(_PATIENTS, 1))
        findings = random.integers(1, 4, size=(_PATIENTS, 13)) + ill
        np.savetxt(folder / f"processed.{site}.data", np.hstack([findings, ill]), "%d", ",")
    return folder
