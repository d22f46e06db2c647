"""`exitgate audit ui`: the page, live, with the requests that wait for an answer."""

from contextlib import closing
from pathlib import Path
from typing import Any

import click

from exitgate.cli import options
from exitgate.cli.audit import shared, signals
from exitgate.cli.audit.shared import LogSelection, reader_of, reading, say
from exitgate.policy.loader import load_policy
from exitgate.review.query.database import LogDatabase
from exitgate.review.query.filters import RequestFilter
from exitgate.review.web.integrity import IntegrityMonitor


@click.command()
@options.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="PORT",
    help="The port on 127.0.0.1.  [default: any]",
)
@shared.filters
@shared.policy
@shared.keys
@shared.retired
@options.store
@shared.source
def ui(
    source: LogSelection,
    wanted: RequestFilter,
    port: int,
    policy_file: Path | None,
    key_files: tuple[Path, ...],
    retired: str | None,
    **store: Any,
) -> None:
    """Serve a live review page on loopback.

    Whoever has the printed address can read the log, approve requests and revoke jobs.

    With --store, the held requests and the jobs are those of all replicas.
    """
    from exitgate.job_api import Jobs
    from exitgate.review.web.controls import Controls
    from exitgate.review.web.live import LivePage
    from exitgate.review.web.server import PageServer
    from exitgate.server.options import store_address

    address = store_address(store["store"], store["store_password_file"], store["store_ca"])
    controls = Controls(source.state, address, Jobs(state=source.state, **store))
    policy = load_policy(policy_file) if policy_file else None
    reader = reader_of(source.logs(live=True), wanted)
    verifier = shared.verifier(source, key_files, retired)
    with (
        signals.stop_on_signal(verifier.close),
        closing(reader.logs),
        closing(LogDatabase(reader)) as database,
    ):
        page = LivePage(database, wanted, policy, IntegrityMonitor(verifier), source.state)
        server = PageServer(page, controls, port)
        with reading(reader):
            page.load(say)
        click.echo(server.url)
        say("Open that address in a browser. Ctrl-C stops.")
        server.serve()
