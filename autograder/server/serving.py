"""Starting and stopping the server."""

import ipaddress
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import uvicorn
from filelock import FileLock, Timeout

from autograder.errors import InputError, Say
from autograder.server.apart import RunnersApart
from autograder.server.connections import ImpatientProtocol, make_room
from autograder.server.grader import Grader
from autograder.server.links import Links
from autograder.server.offers import Offers
from autograder.server.office import Office
from autograder.server.site import Site
from autograder.server.uploads import Uploads
from autograder.server.web import application
from autograder.tasks.catalog import Catalog
from autograder.workflows.orders import Order


@dataclass(frozen=True)
class Listening:
    host: str = "127.0.0.1"
    port: int = 8000
    certificate: Path | None = None
    key: Path | None = None


@contextmanager
def open_site(order: Order, say: Say) -> Iterator[Site]:
    """Its grader has not been started."""
    # Reading nbgrader's configuration changes the working folder for a moment.
    order = replace(order, course=order.course.resolve(), solutions=order.solutions.resolve())
    if not order.course.is_dir():
        raise InputError(f"{order.course} does not exist. `autograder bundle --course` creates it.")
    office = Office(order.course, Catalog.read(order.solutions).task_ids(), say)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(office.layout.bookkeeping / "server").acquire(timeout=0))
        except Timeout:
            raise InputError(f"Another server is running for {order.course}.") from None
        office.incoming.sweep()
        workspace = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="autograder-")))
        offers = Offers(office, order.solutions)
        offers.refresh(patience=60)
        grader = Grader(order, office, offers, partial(RunnersApart, order, workspace, say))
        stack.callback(grader.stop)
        yield Site(
            Links(order.course), office, offers, grader, Uploads(office, offers, grader.queue)
        )


def web_server(site: Site, listening: Listening) -> uvicorn.Server:
    if bool(listening.certificate) != bool(listening.key):
        raise InputError("HTTPS needs both --https-cert and --https-key.")
    config = uvicorn.Config(
        application(site),
        http=ImpatientProtocol,
        backlog=min(2048, make_room() // 8),  # So many are accepted before any can be dropped.
        access_log=False,  # The address of an older link holds its secret.
        log_level="error",  # Below that, anybody could fill the log with malformed requests.
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=5,
        ssl_certfile=listening.certificate,
        ssl_keyfile=listening.key,
    )
    try:
        config.load()
    except OSError as error:
        raise InputError(f"The HTTPS certificate or its key can't be used: {error}.") from None
    return uvicorn.Server(config)


def serve(order: Order, listening: Listening, say: Say, ready: Callable[[str], None]) -> None:
    """Until Ctrl-C or SIGTERM. `ready` gets the address."""
    if sys.platform != "linux":
        raise InputError("The server needs Linux, because it grades.")
    host, port = listening.host, listening.port
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"Can't listen on {host}, port {port}: {error.strerror}.") from None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), listener, open_site(order, say) as site:
        server, (bound, port, *_) = web_server(site, listening), listener.getsockname()
        site.grader.prove_runners()
        if not (listening.key or ipaddress.ip_address(bound).is_loopback):
            say("Warning: without HTTPS, others on the network can read links. See --https-cert.")
        say(f"Open for students: {', '.join(site.offers.visible()) or 'nothing yet'}.")
        site.grader.start()
        scheme = "https" if listening.key else "http"
        ready(f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}")
        server.run([listener])
    say("Stopped. Every upload is kept, and the next start grades the rest.")
