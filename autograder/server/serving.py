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

from autograder.errors import InputError, Say
from autograder.server.apart import RunnersApart
from autograder.server.connections import ImpatientProtocol, make_room
from autograder.server.grading import GradingLoop
from autograder.server.releases import Releases
from autograder.server.site import Site
from autograder.server.upkeep import Upkeep
from autograder.server.uploads import Uploads
from autograder.server.web import application
from autograder.workflows.orders import Order
from autograder.workflows.session import alone, open_course


@dataclass(frozen=True)
class ListenOptions:
    host: str = "127.0.0.1"
    port: int = 8000
    certificate: Path | None = None
    key: Path | None = None


@contextmanager
def open_site(order: Order, say: Say) -> Iterator[Site]:
    """Opens the course, and starts the runners' process. No thread runs yet."""
    # Reading nbgrader's configuration changes the working folder for a moment.
    order = replace(order, course=order.course.resolve(), solutions=order.solutions.resolve())
    with ExitStack() as stack:
        workspace = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="autograder-")))
        session = stack.enter_context(open_course(order.course, order.solutions, say))
        course = session.course
        stack.enter_context(
            alone(course.path, "server", f"Another server is running for {course.path}.")
        )
        releases = Releases(session, order)
        grading = GradingLoop(course, releases, partial(RunnersApart, order, workspace, course.say))
        upkeep = Upkeep(session, grading.queue)
        for part in (releases, upkeep, grading):
            stack.callback(part.stop)
        grading.live_runners()  # That process imports its modules meanwhile.
        releases.read_assignments({})
        uploads = Uploads(course, releases, grading.queue, upkeep)
        yield Site(course, releases, grading, uploads, upkeep)


def web_server(site: Site, listening: ListenOptions) -> uvicorn.Server:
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


def serve(order: Order, listening: ListenOptions, say: Say, ready: Callable[[str], None]) -> None:
    """Serves until Ctrl-C or SIGTERM. `ready` gets the address."""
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
        site.grading.live_runners().prove()
        if not (listening.key or ipaddress.ip_address(bound).is_loopback):
            say("Warning: without HTTPS, others on the network can read links. See --https-cert.")
        say(f"Open for students: {', '.join(site.releases.visible()) or 'nothing yet'}.")
        # A page gives way to other threads at each query, and would wait 5 ms to go on.
        sys.setswitchinterval(0.0005)
        for part in (site.releases, site.grading, site.upkeep):
            part.start()
        scheme = "https" if listening.key else "http"
        ready(f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}")
        server.run([listener])
    say("Stopped. Every upload is kept, and the next start grades the rest.")
