import warnings

warnings.warn("Use another.", DeprecationWarning, stacklevel=2)
