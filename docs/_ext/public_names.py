"""The directive `public-names`, which documents a module's `__all__`, and a check that none lacks.

The public modules are `public_package` and the modules in its `__all__`.
"""

import inspect
from importlib import import_module
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

logger = logging.getLogger(__name__)


def public_names(module: str) -> dict[str, Any]:
    """What a module and its public modules export, by full name. Its own names come first."""
    home = import_module(module)
    names = {f"{module}.{name}": getattr(home, name) for name in home.__all__}
    for name in [name for name, value in names.items() if inspect.ismodule(value)]:
        del names[name]
        names |= public_names(name)
    return names


def _short(name: str) -> str:
    return name.rpartition(".")[2]


def _kind(value: Any) -> str:
    if inspect.isclass(value):
        return "exception" if issubclass(value, BaseException) else "class"
    return "function" if callable(value) else "data"


TITLES = {"function": "Functions", "class": "Classes", "exception": "Errors", "data": "Constants"}


class PublicNames(SphinxDirective):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        (module,) = self.arguments
        public = public_names(self.config.public_package)
        own = {name: value for name, value in public.items() if name.rpartition(".")[0] == module}
        lines = [f".. py:module:: {module}", ""]
        for kind, title in TITLES.items():
            names = [name for name, value in own.items() if _kind(value) == kind]
            if not names:
                continue
            lines += [title, "-" * len(title), ""]
            if kind != "data":
                lines += [".. autosummary::", "   :nosignatures:", ""]
                lines += [*(f"   {_short(name)}" for name in names), ""]
            for name in names:
                lines += [*self._entry(name, public), ""]
        return self.parse_text_to_nodes("\n".join(lines), allow_section_headings=True)

    def _entry(self, name: str, public: dict[str, Any]) -> list[str]:
        value, short = public[name], _short(name)
        kind = _kind(value)
        if kind == "data":
            return [f".. autodata:: {short}"]
        first = next(other for other in public if public[other] is value)
        if first != name:
            return [f".. py:data:: {short}", "", f"   The same as :py:obj:`{first}`."]
        if kind != "class":
            return [f".. auto{kind}:: {short}"]
        # Members are shown under the nearest public class, even if a private base defines them.
        bases = value.__mro__[1:]
        shown = [base for base in bases if any(base is other for other in public.values())]
        package = self.config.public_package
        foreign = [base for base in bases if base.__module__.partition(".")[0] != package]
        skipped = {ancestor.__name__ for base in shown + foreign for ancestor in base.__mro__}
        return [
            f".. autoclass:: {short}",
            "   :members:",
            "   :undoc-members:",
            f"   :inherited-members: {', '.join(sorted(skipped))}",
            *(["   :show-inheritance:"] if shown else []),
        ]


def _hide_private_constructor(
    app: Sphinx, what: str, name: str, value: Any, options: Any, signature: str | None, _: Any
) -> tuple[str, None] | None:
    """Users do not construct a result that has private fields."""
    if what == "class" and signature and ("(_" in signature or ", _" in signature):
        return "", None
    return None


def _skip_internal(app: Sphinx, what: str, name: str, member: Any, *_: Any) -> bool | None:
    """Leaves out a method or property whose docstring calls it the engine's own."""
    return True if what == "class" and "engine's own" in str(member.__doc__) else None


def _check_entries(app: Sphinx, env: BuildEnvironment) -> None:
    for name, value in public_names(app.config.public_package).items():
        if name not in env.domains.python_domain.objects:
            logger.warning("The public name %s has no entry in the API reference.", name)
        elif callable(value) and not value.__doc__:
            logger.warning("The public name %s has no docstring.", name)


def setup(app: Sphinx) -> None:
    app.setup_extension("sphinx.ext.autosummary")
    app.add_config_value("public_package", "", "env")
    app.add_directive("public-names", PublicNames)
    app.connect("autodoc-process-signature", _hide_private_constructor)
    app.connect("autodoc-skip-member", _skip_internal)
    app.connect("env-check-consistency", _check_entries)
