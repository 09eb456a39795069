"""Sources of losses. Each is a pure function of its seed, the round and the edge."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
