"""The lock under which aliases move, when its holder is killed or is slow."""

import itertools
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from pickrank.registry import tracking
from pickrank.registry.aliases import Aliases
from servers import eventually

pytestmark = pytest.mark.slow

LOCK = "shop (pickrank is moving an alias)"
MOVE_AND_HANG = """
import time
from pickrank.registry import tracking
from pickrank.registry.aliases import Aliases

def hang(*_):
    print("moving", flush=True)
    time.sleep(300)

client = tracking.connect()
client.set_registered_model_alias = hang
Aliases(client, "shop").move("champion", "1", {})
"""


@pytest.fixture
def client(mlflow_client):
    mlflow_client.create_registered_model("shop")
    for _ in range(2):
        mlflow_client.create_model_version("shop", "nowhere")
    return mlflow_client


@pytest.fixture
def shared(client, monkeypatch):
    """With MLFLOW_TRACKING_URI, the lock is in the registry, as on a server."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking.tracking_uri())
    return client


def age_locks(home, seconds):
    with closing(sqlite3.connect(home / "mlflow.db", timeout=20)) as connection, connection:
        update = "UPDATE registered_models SET creation_time = creation_time - ? WHERE name = ?"
        connection.execute(update, (seconds * 1000, LOCK))


def preceded_by(step, method):
    def call(*args):
        step()
        return method(*args)

    return call


def client_that_first(**steps):
    """A real client that takes a step of the test's before each call of the named methods."""
    client = tracking.connect()
    for name, step in steps.items():
        method = getattr(client, name)
        setattr(client, name, preceded_by(step, method))
    return client


def model_names(client):
    return [model.name for model in client.search_registered_models()]


def test_a_killed_holder_frees_the_embedded_stores_lock_at_once(client, caplog):
    command = [sys.executable, "-c", MOVE_AND_HANG]
    with ThreadPoolExecutor() as pool, subprocess.Popen(command, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline() == b"moving\n"
            moved = pool.submit(Aliases(client, "shop").move, "champion", "2", {})
            eventually(lambda: "Waiting for another command" in caplog.text)
            assert not moved.done()
        finally:
            holder.kill()
        assert moved.result(timeout=20)


def test_a_waiter_says_how_long_a_servers_lock_has_left(shared, home, caplog):
    shared.create_registered_model(LOCK, description="process 7 on laptop")
    age_locks(home, 50)
    with ThreadPoolExecutor() as pool:
        moved = pool.submit(Aliases(shared, "shop").move, "champion", "2", {})
        eventually(lambda: "Waiting for process 7 on laptop" in caplog.text)
        assert not moved.done()
        shared.delete_registered_model(LOCK)
        assert moved.result(timeout=20)
    seconds_left = int(caplog.text.partition("its lock ends in ")[2].split()[0])
    assert seconds_left < 60 - 50


def test_of_two_waiters_only_one_breaks_a_stale_lock(shared, home):
    """Given the chance, both decide to break it, and the second does once the first holds it."""
    shared.create_registered_model(LOCK)
    age_locks(home, 61)
    removals = itertools.count(1)
    both_inside = threading.Barrier(2)
    second_has_decided = threading.Event()
    first_is_inside = threading.Event()

    def before_removing():
        removal = next(removals)
        if removal == 1:
            second_has_decided.wait(1)
        elif removal == 2:
            second_has_decided.set()
            first_is_inside.wait(1)

    def before_moving():
        first_is_inside.set()
        with suppress(threading.BrokenBarrierError):
            both_inside.wait(1)

    waiter = client_that_first(
        delete_registered_model=before_removing, set_registered_model_alias=before_moving
    )
    with ThreadPoolExecutor() as pool:
        move = Aliases(waiter, "shop").move
        moved = pool.map(lambda version: move("champion", version, {"champion": None}), "12")
    assert sorted(moved) == [False, True]
    assert model_names(shared) == ["shop"]


def test_a_holder_whose_lock_was_broken_leaves_the_next_ones_alone(shared):
    def break_and_take():
        shared.delete_registered_model(LOCK)
        shared.create_registered_model(LOCK)

    overtaken = client_that_first(set_registered_model_alias=break_and_take)
    Aliases(overtaken, "shop").move("champion", "1", {})
    assert LOCK in model_names(shared)
