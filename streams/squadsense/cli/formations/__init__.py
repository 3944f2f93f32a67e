"""`squadsense formations ...`: make a formations model, and measure one."""

import typer

from squadsense.cli.formations import measuring, teaching

app = typer.Typer(help="Train, adapt and evaluate the formations model.", no_args_is_help=True)
app.command()(teaching.train)
app.command()(teaching.add_shape)
app.command()(teaching.adapt)
app.command()(teaching.distil)
app.command()(measuring.evaluate)
app.command()(measuring.ablate)
