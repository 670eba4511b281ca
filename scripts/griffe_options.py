"""Shows mkdocstrings the keywords that `train`, `predict` and the like get as they are imported."""

import inspect

import griffe


class Options(griffe.Extension):
    def on_function_instance(self, *, func, **_):
        if all(each.callable_path != "pointcarlo.options.keywords" for each in func.decorators):
            return
        imported = griffe.dynamic_import(func.path)
        func.docstring.value = inspect.getdoc(imported)
        written, keyword = func.parameters, griffe.ParameterKind.keyword_only
        func.parameters = griffe.Parameters()
        for name, each in inspect.signature(imported).parameters.items():
            added = griffe.Parameter(name, kind=keyword, default=repr(each.default))
            func.parameters.add(written[name] if name in written else added)  # noqa: SIM401
