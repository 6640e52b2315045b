"""Fast, distributed batch clustering of arrays stored in Zarr. `__init__.pyi` lists the public names."""

from functools import partial

from dclust.lazy_names import load, public_names

__version__ = "0.2.0"
__all__ = list(public_names(__name__))
__getattr__ = partial(load, __name__)
__dir__ = __all__.copy
