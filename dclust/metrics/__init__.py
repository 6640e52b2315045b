"""Scores of a clustering, under scikit-learn's names. Rows labelled -2 are left out."""

from functools import partial

from dclust.lazy_names import load, public_names

__all__ = list(public_names(__name__))
__getattr__ = partial(load, __name__)
__dir__ = __all__.copy
