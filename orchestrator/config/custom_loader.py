"""Importing a custom model's function from a directory, isolated from other modules of the same names."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from orchestrator.models.custom.config import CustomModelConfig, build_config_class


class CustomModelLoader:
    """Runs the code under `root`. With `change_directory`, that code's relative paths start at `root`."""

    def __init__(self, root: Path, change_directory: bool) -> None:
        self.root = root
        self.change_directory = change_directory
        self.imported_files: set[Path] = set()
        self._modules: dict[str, ModuleType] = {}

    def load_config_class(self, name: str, file: str, function_name: str) -> type[CustomModelConfig]:
        """Import `function_name` from `file`, which is relative to `root`, and return its config class."""
        with self._enter_root():
            module = importlib.import_module(file.removesuffix(".py").replace("/", "."))
            if not self._is_under_root(module):
                raise ValueError(f"the module name {module.__name__} is already in use in Python; rename the file")
            function: Callable[..., nn.Module] = getattr(module, function_name)

        def build_network(**arguments: Any) -> nn.Module:
            with self._enter_root():  # it may import more modules and read files as it runs
                return function(**arguments)

        return build_config_class(name, build_network, inspect.signature(function))

    def _is_under_root(self, module: ModuleType) -> bool:
        return Path(vars(module).get("__file__") or "/").is_relative_to(self.root)

    @contextmanager
    def _enter_root(self) -> Iterator[None]:
        """Put the modules under `root` in `sys.modules` for the duration of the context only."""
        top_level_names = {path.name.removesuffix(".py") for path in self.root.iterdir()}
        top_level_names -= {"orchestrator", *sys.stdlib_module_names}
        hidden_modules = _pop_local_modules(top_level_names)
        sys.modules.update(self._modules)
        search_path = sys.path.copy()
        sys.path[:] = [str(self.root), *filter(_is_library_directory, search_path)]
        importlib.invalidate_caches()
        try:
            with ExitStack() as stack:
                if self.change_directory:
                    stack.enter_context(chdir(self.root))
                yield
        finally:
            self._modules = _pop_local_modules(top_level_names)
            sys.path[:] = search_path
            sys.modules.update(hidden_modules)
            local_modules = filter(self._is_under_root, self._modules.values())
            self.imported_files.update(Path(str(module.__file__)) for module in local_modules)


def _is_library_directory(entry: str) -> bool:
    """Return False if the `sys.path` entry is the working directory or a checkout of this project.

    A module that is imported from either would be missing from the copy of the model's code.
    """
    if "-packages" in entry:
        return True
    if Path(entry).resolve() == Path.cwd():
        return False
    is_checkout = Path(entry, "orchestrator", "config", "custom_loader.py").is_file()
    return not is_checkout


def _pop_local_modules(top_level_names: set[str]) -> dict[str, ModuleType]:
    """Remove and return the modules in `top_level_names` and their submodules, except installed packages."""
    modules = {name: module for name, module in sys.modules.copy().items() if name.partition(".")[0] in top_level_names}
    installed_names = {name.partition(".")[0] for name, module in modules.items() if "-packages" in repr(module)}
    return {name: sys.modules.pop(name) for name in modules if name.partition(".")[0] not in installed_names}
