"""`profetl schema`."""

import click

from profetl.cli.terminal import print_table


@click.command()
@click.argument("name", metavar="[TABLE]", required=False)
def schema(name: str | None) -> None:
    """Print the tables and views, or one table's columns."""
    from profetl import schema as tables
    from profetl.dataset import views

    if name in views.VIEWS:
        click.echo(views.view(name).sql)
    elif name:
        table = tables.table(name)
        click.echo(f"{name}: {table.row}\n")
        print_table(("column", "type", "unit", "meaning"), [(c.name, c.type, c.unit, c.meaning) for c in table.columns])
    else:
        click.echo(f"Schema version {tables.VERSION}. `profetl schema NAME` shows a table's columns or a view's SQL.\n")
        print_table(("table", "a row is"), [(table, tables.table(table).row) for table in tables.TABLES])
        click.echo()
        print_table(("view", "a row is"), [(view, views.view(view).row) for view in views.VIEWS])
