"""The table of operation cases. Every module here has a list `CASES` of `case(...)` rows."""

import pkgutil
from importlib import import_module


def all_cases():
    modules = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "table"]
    return [row for name in modules for row in import_module(f"{__name__}.{name}").CASES]
