"""HTML for the report and for notebooks. Every value is escaped."""

import jinja2


def fill(template: str, **values: object) -> str:
    """Return a template of this folder with its values."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)
