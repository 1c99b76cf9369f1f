"""SciPy reads this when it is first imported, which may be by any test module."""

import os

os.environ["SCIPY_ARRAY_API"] = "1"
