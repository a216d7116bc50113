"""A link signs in, its secret stays out of addresses, and nobody acts as somebody else."""

import csv
import http.client
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import nbformat
import pytest
import requests
from bs4 import BeautifulSoup

from autograder.student.link import PersonalLink
from tests.server.hosting import JSON

PREFIX = "/services/for/grader"


@contextmanager
def proxy(server, strips):
    """Serves the server under PREFIX, and a neighbour's blank page elsewhere. Yields its log."""
    log = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            log.append(f"{self.requestline} {self.headers['Referer']}")
            status, headers, content = 200, [("Content-Type", "text/html")], b"<p>Next door"
            if self.path.startswith(PREFIX):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                path = self.path.removeprefix(PREFIX if strips else "")
                onward = http.client.HTTPConnection("127.0.0.1", server.port)
                onward.request(self.command, path, body, dict(self.headers))
                reply = onward.getresponse()
                status, headers, content = reply.status, reply.getheaders(), reply.read()
                log.append(str(headers))
                onward.close()
            else:
                log.append(f"The neighbour got the cookie {self.headers['Cookie']}")
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as front:
        threading.Thread(target=front.serve_forever, args=(0.02,), daemon=True).start()
        direct, server.url = server.url, f"http://127.0.0.1:{front.server_port}{PREFIX}"
        try:
            yield log
        finally:
            server.url = direct
            front.shutdown()


def signed_in(link, browser=None):
    browser = browser or requests.Session()
    return browser, browser.post(link.partition("#")[0] + "sign-in", {"link": f" <{link}>\n"})


def older(link):
    return link.replace("#", "") + "/"


def test_no_log_of_a_proxy_holds_the_secret_whether_it_strips_its_prefix_or_not(server):
    for strips, who in [(True, "ann"), (False, "bob")]:
        with proxy(server, strips) as log:
            _, home = signed_in(server.link(who))
            assert home.url == server.pages(who) and "week-1" in home.text
            cookie = home.history[-1].headers["Set-Cookie"]
            assert "HttpOnly" in cookie and "SameSite" in cookie
            own = server.submit(server.term.notebook(), "--to", server.link(who), "--json").own
            assert (own["student"], own["score"]) == (who, 10)
            assert server.links[who][-32:] not in " ".join(log)
            assert requests.get(home.url).status_code == 401

            for address, page in {
                older(server.link(who)): "",
                older(server.link(who)).rstrip("/"): "",
                server.link(who).replace("#", "%23"): "",
                older(server.link(who))
                + "assignment?assignment=week-1": "assignment?assignment=week-1",
            }.items():
                log.clear()
                reply = requests.get(address)
                assert reply.ok and reply.url == server.pages(who) + page
                assert server.links[who][-32:] not in " ".join(log[1:])
                assert requests.get(reply.history[-1].url).status_code == 401


def test_a_link_with_its_secret_in_the_path_still_hands_in(server):
    link, files = older(server.link("ann")), {"file": nbformat.writes(server.term.notebook(1, 2))}
    receipt = requests.post(link + "submit", files=files, headers=JSON).json()
    server.result(receipt)
    assert requests.get(link + receipt["status"]).json()["done"]
    assert requests.get(link + receipt["result"]).json()["submissions"][0]["score"] == 3
    assert server.submit(server.term.notebook(), "--to", link, "--json").own["score"] == 10


def test_a_pages_address_hands_in_only_its_assignment_and_only_as_its_owner(server):
    term, page = server.term, "assignment?assignment=week-1"
    term.run("bundle", "--assignment", "week-2")
    anns = server.pages("ann") + page
    assert "personal link" in server.submit(term.notebook(), "--to", anns, status=2).stderr
    server.submit(term.notebook(), "--to", server.link("bob"))
    assert "personal link" in server.submit(term.notebook(), "--to", anns, status=2).stderr
    server.submit(term.notebook(1), "--to", server.link("ann"))
    for address in (f" <{anns}> ", older(server.link("ann")) + page):
        refusal = server.submit(term.notebook(week=2), "--to", address, status=2)
        assert "not of week-1" in refusal.stderr
        assert server.submit(term.notebook(), "--to", address, "--json").own["student"] == "ann"
    assert server.submit(term.notebook(week=2), "--json").own["assignment"] == "week-2"


def test_two_links_in_one_browser_stay_apart_and_a_form_needs_its_own_key(server):
    browser, keys = requests.Session(), {}
    for who in ("ann", "bob"):
        home = BeautifulSoup(signed_in(server.link(who), browser)[1].text, "html.parser")
        keys[who] = home.find("input", {"name": "form_key"})["value"]

    def post(who, key, **headers):
        files = {"file": nbformat.writes(server.term.notebook())}
        address, form = server.pages(who) + "submit", {"form_key": key}
        return browser.post(address, form, files=files, headers=JSON | headers)

    assert [post(who, key).json()["student"] for who, key in keys.items()] == ["ann", "bob"]
    assert {post("ann", key).status_code for key in ("", "é", keys["bob"])} == {403}
    assert post("ann", keys["ann"], Origin="http://127.0.0.1:1").status_code == 403
    anns = {cookie.name: cookie.value for cookie in signed_in(server.link("ann"))[0].cookies}
    assert requests.get(server.pages("ann"), cookies=anns).ok
    assert requests.get(server.pages("bob"), cookies=anns).status_code == 401
    assert requests.get(server.pages("bob"), headers=server.bearer("ann")).status_code == 401
    assert (
        browser.post(server.pages("ann") + "sign-out", {"form_key": keys["ann"]}).status_code == 401
    )
    assert browser.get(server.pages("bob")).ok


def test_links_and_sessions_last_until_they_are_revoked(server):
    term, first = server.term, server.link("ann")
    assert (term.root / "links.csv").stat().st_mode & 0o077 == 0
    assert term.run("invite", "roster.csv", "--url", f" {server.url}/").stdout == ""
    with open(term.root / "links.csv") as file:
        second = next(csv.DictReader(file))["link"]
    browsers = {PersonalLink.read(link).pages: signed_in(link)[0] for link in (first, second)}
    server.stop()
    server.start()
    assert [browser.get(pages).status_code for pages, browser in browsers.items()] == [200, 200]
    assert "no longer work: 2" in term.run("revoke", "ANN").stdout
    assert [browser.get(pages).status_code for pages, browser in browsers.items()] == [401, 401]
    assert signed_in(first)[1].status_code == requests.get(older(first)).status_code == 401
    assert server.get("bob").ok
    assert "No student" in term.run("revoke", "instructor", status=2).stderr
    term.run("revoke", "instructor", "--instructor")
    assert server.get("instructor").status_code == 401


def test_signing_in_leads_back_to_the_page_and_never_to_another_site(server):
    address, form = server.pages("bob") + "sign-in", {"link": server.link("ann")}
    asked = server.pages("bob") + "assignment?assignment=week-1"
    action = BeautifulSoup(requests.get(asked).text, "html.parser").form["action"]
    reply = requests.post(server.pages("bob") + action, form)
    assert reply.url == server.pages("ann") + "assignment?assignment=week-1"
    for elsewhere in ("//127.0.0.1:1/", "../../x", "http://127.0.0.1:1/"):
        assert requests.post(address, form, params={"next": elsewhere}).url == server.pages("ann")


@pytest.mark.site
def test_a_neighbour_on_the_same_origin_gets_no_cookie_and_reads_no_page(server, browser):
    with proxy(server, strips=False) as log, browser.new_context() as context:
        tab = context.new_page()
        tab.goto(server.link("ann"))
        tab.wait_for_url(server.pages("ann"))
        assert server.links["ann"][-32:] not in " ".join(log)
        tab.goto(server.url.removesuffix(PREFIX) + "/user/eve/")
        assert "The neighbour got the cookie None" in log
        assert tab.evaluate("async a => (await fetch(a)).status", server.pages("ann")) == 403
        with context.expect_page() as opened:
            tab.evaluate("a => { window.other = open(a) }", server.pages("ann"))
        opened.value.get_by_text("Ann Lee").wait_for()
        assert tab.evaluate("window.other.closed")
        opened.value.get_by_role("button", name="Sign out").click()
        opened.value.get_by_label("Your personal link").wait_for()
