"""The layout of the help pages."""

from typing import Any

from typer.core import TyperArgument, TyperCommand


class Command(TyperCommand):
    """Shows each argument as its `metavar` alone. Typer would add braces and the argument's Python type."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(name for name, _ in self._list_arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        if arguments := self._list_arguments():
            with formatter.section("Arguments"):
                formatter.write_dl(arguments)
        options = [param for param in self.get_params(ctx) if not isinstance(param, TyperArgument)]
        with formatter.section("Options"):
            formatter.write_dl([row for option in options if (row := option.get_help_record(ctx))])

    def _list_arguments(self) -> list[tuple[str, str]]:
        """Return the name and help text of each argument."""
        arguments = [param for param in self.params if isinstance(param, TyperArgument)]
        return [(argument.metavar or str(argument.name).upper(), argument.help or "") for argument in arguments]
