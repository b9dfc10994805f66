"""What `import tidlcheck` offers."""

import ast
import inspect
import pkgutil
import re
import subprocess
import sys
import typing
from importlib.metadata import packages_distributions
from pathlib import Path

import rtoml

import tidlcheck
from support.linting import single

PACKAGE = Path(tidlcheck.__file__).parent
PUBLIC = {name: getattr(tidlcheck, name) for name in tidlcheck.__all__}
# Optional packages that may be absent here, so that the installation cannot say what provides them.
OPTIONAL = {"ai_edge_litert": "ai-edge-litert", "tvm": "apache-tvm"}


def test_dir_shows_the_public_names_and_no_others():
    assert [name for name in dir(tidlcheck) if not name.startswith("__")] == tidlcheck.__all__


def test_type_checkers_see_the_names_that_exist_at_run_time():
    tree = ast.parse((PACKAGE / "__init__.py").read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module != "typing"]
    static = {(node.module, alias.asname) for node in imports for alias in node.names}
    assert static == {(module, name) for module, names in tidlcheck._EXPORTS.items() for name in names}


def test_no_module_has_the_name_of_a_public_function():
    """Importing it would bind that name on the package, and hide the function."""
    assert not {module.name for module in pkgutil.iter_modules([str(PACKAGE)])} & set(PUBLIC)


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, tidlcheck; dir(tidlcheck); sys.exit(bool({'numpy', 'onnx', 'msgspec'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def classes_in(hint):
    if inspect.isclass(hint) and hint.__module__.startswith("tidlcheck"):
        yield hint
    for argument in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from classes_in(argument)


def hints_shown_by(public):
    """What a function returns or hands to `progress`; a class's public fields and properties."""
    if not inspect.isclass(public):
        hints = typing.get_type_hints(public, localns=PUBLIC)
        return [hints["return"], hints.get("progress")]
    hints = typing.get_type_hints(public)
    for name, member in inspect.getmembers(public, lambda member: isinstance(member, property)):
        if "no part of the public interface" not in (member.__doc__ or ""):
            hints[name] = typing.get_type_hints(member.fget)["return"]
    return [hint for name, hint in hints.items() if not name.startswith("_")]


def test_every_returned_class_is_exported_with_the_classes_of_its_fields():
    shown = {kind for public in PUBLIC.values() for hint in hints_shown_by(public) for kind in classes_in(hint)}
    assert tidlcheck.Finding in shown
    assert sorted(f"{kind.__module__}.{kind.__name__}" for kind in shown - set(PUBLIC.values())) == []


def test_the_attributes_of_a_fix_are_of_exported_classes():
    """FixResult sets them in its constructor, where no annotation shows them."""
    result = tidlcheck.fix(single("Softplus", (1, 4)).model(), config=False)
    values = [value for name, value in vars(result).items() if not name.startswith("_")]
    items = [item for value in values for item in (value if isinstance(value, tuple) else [value])]
    shown = {kind for item in items for kind in classes_in(type(item))}
    assert tidlcheck.Change in shown
    assert shown <= set(PUBLIC.values())


def imported_packages():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def normalized(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def test_every_import_is_a_declared_dependency():
    project = rtoml.load(Path(__file__).parents[2] / "pyproject.toml")["project"]
    extras = [
        names for extra, names in project["optional-dependencies"].items() if extra not in ("test", "dev", "browser")
    ]
    declared = {normalized(name) for names in (project["dependencies"], *extras) for name in names}
    providers = packages_distributions()
    undeclared = [
        package
        for package in sorted(set(imported_packages()) - sys.stdlib_module_names - {"tidlcheck"})
        if not declared & set(map(normalized, [OPTIONAL.get(package, package), *providers.get(package, ())]))
    ]
    assert undeclared == []
