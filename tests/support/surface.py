"""Prints what programs can rely on, a line each, for whichever builder is first on the path."""

import dataclasses
import enum
import inspect

import click

import builder
from builder.cli import cli


def flags(command, context):
    yield context.command_path
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            takes = "switch" if parameter.is_flag or parameter.count else "value"
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"{context.command_path} {flag} ({takes})"
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        below = command.get_command(context, name)
        yield from flags(below, click.Context(below, context, name))


def public_names():
    for name in builder.__all__:
        value = getattr(builder, name)
        yield name
        if inspect.isfunction(value):
            for place, each in enumerate(inspect.signature(value).parameters.values()):
                yield f"{name}({each.name}) {'named' if each.kind is each.KEYWORD_ONLY else place}"
        elif isinstance(value, enum.EnumType):
            yield from (f"{name}.{each.name} = {each.value}" for each in value)
        elif inspect.isclass(value):
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            members = {*dir(value), *(field.name for field in fields)}
            yield from (f"{name}.{member}" for member in members if not member.startswith("_"))


if __name__ == "__main__":
    print(*flags(cli, click.Context(cli, info_name="builder")), *public_names(), sep="\n")
