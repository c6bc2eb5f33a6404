"""The command line: thin calls into the API."""

import click


@click.command()
@click.argument("command")
@click.argument("inputs", nargs=-1)
@click.option("-o", "output")
@click.option("--to", default="parquet")
@click.option("--from", "form", default="auto")
def main(command: str, inputs: tuple[str, ...], output: str, to: str, form: str) -> None:
    from profetl.discover import Source
    from profetl.pipeline.convert import convert
    from profetl.pipeline.job import Job
    from profetl.storage.location import Location

    store = convert(Job(tuple(Source(Location.of(i)) for i in inputs), Location.of(output), tuple(to.split(",")), form))
    click.echo({table: rows for table in store.manifest.tables if (rows := store.rows(table))})
