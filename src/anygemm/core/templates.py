"""Kernels are Jinja templates, in the folder `kernels` of their back end."""

from functools import cache

import jinja2


def environment(backend: str) -> jinja2.Environment:
    """`backend` may name several, with spaces between, whose folders are searched in turn."""
    folders = [jinja2.PackageLoader(f"anygemm.backends.{it}", "kernels") for it in backend.split()]
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(folders),
        undefined=jinja2.StrictUndefined,
        extensions=["jinja2.ext.do"],
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


_shared = cache(environment)


def render(backend: str, name: str, /, **variables: object) -> str:
    return _shared(backend).get_template(name).render(variables)
