"""The command line: thin commands over the Python API. Each imports what it needs when it runs."""

import gc
import signal
import sys

import typer

from orchestrator.cli import cluster_commands, inspect_commands, model_commands, result_commands, sweep_commands
from orchestrator.cli.help_format import Command
from orchestrator.cluster.jobs import JobAddressError, JobError
from orchestrator.errors import InputError, RunError

app = typer.Typer(
    help="Sweeps and architecture search for infrared small target detection.\n\n"
    "Start with `orchestrator sweep erf_schedule`, which runs on built-in synthetic frames. A sweep searches for the "
    "best config, and then confirms it: it retrains the best candidates and the default config on new seeds. The "
    "verdict says whether the best one is better on the test split.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("sweep", cls=Command)(sweep_commands.run_sweep)
app.command("status", cls=Command)(sweep_commands.show_status)
app.command("confirm", cls=Command)(sweep_commands.confirm_sweep)
app.command("report", cls=Command)(result_commands.write_report)
app.command("ui", cls=Command)(sweep_commands.serve_mlflow_ui)
app.command("export", cls=Command)(result_commands.export_model)
app.command("predict", cls=Command)(result_commands.predict_masks)
app.command("submit", cls=Command)(cluster_commands.submit_job)
app.command("train", cls=Command)(model_commands.train_model)
app.command("evaluate", cls=Command)(model_commands.evaluate_model)
app.command("score", cls=Command)(model_commands.score_masks)
app.command("describe", cls=Command)(inspect_commands.describe_model)
app.command("spaces", cls=Command)(inspect_commands.show_spaces)
app.command("run-job", cls=Command, hidden=True)(cluster_commands.run_job)

data_app = typer.Typer(help="Inspect datasets.", no_args_is_help=True, rich_markup_mode=None)
data_app.command("check", cls=Command)(inspect_commands.check_dataset)
app.add_typer(data_app, name="data")

jobs_app = typer.Typer(help="List, follow and stop submitted sweeps.", no_args_is_help=True, rich_markup_mode=None)
jobs_app.command("list", cls=Command)(cluster_commands.list_jobs)
jobs_app.command("logs", cls=Command)(cluster_commands.print_job_log)
jobs_app.command("stop", cls=Command)(cluster_commands.stop_job)
app.add_typer(jobs_app, name="jobs")


def main() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    gc.set_threshold(*gc.get_threshold()[:2], 1000)  # full collections would take a fifth of the imports' time
    try:
        app(prog_name="orchestrator")
    except (InputError, JobError, RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError | JobAddressError) else 1)
    finally:
        # This saves the exit most of a second of collecting PyTorch. Triton would report its frozen objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()
