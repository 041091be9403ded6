"""What each store of keys does when it is full, away or out of bounds."""

import asyncio
import os
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from redis import Redis as Client

from sidecar.config import IdempotencySettings
from sidecar.core import Receipt
from sidecar.errors import Cause, ConfigError, Refused
from sidecar.state.key_filter import KeyFilter, hashes_of
from sidecar.state.keys import Change
from tests.services.redis import Redis
from tests.state.keyed import ScriptedBroker, post


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


async def fill(pipeline):
    """Gives the keys that were taken, and the refusal."""
    keys = []
    with pytest.raises(Refused) as refusal:
        for n in range(5000):
            assert (await post(pipeline, f"key-{n}", "x")).status == 200
            keys.append(f"key-{n}")
            if n % 50 == 0:
                await pipeline.state.local_keys.tidy()
    assert refusal.value.cause is Cause.BUSY
    return keys, refusal.value.message


async def test_a_full_store_refuses_new_keys_and_forgets_none(start, tmp_path, monkeypatch):
    limits = IdempotencySettings(max_bytes=30_000, max_disk_bytes=160_000)
    pipeline = start(broker := ScriptedBroker(), state=str(tmp_path), idempotency=limits)
    keys, why = await fill(pipeline)
    assert "idempotency.max_disk_bytes" in why
    assert {(await post(pipeline, key, "x")).status for key in [*keys, None]} == {200}
    assert len(broker.given) == len(keys) + 1 > 100
    monkeypatch.setattr(pipeline.state.local_keys, "_oldest_live", lambda: 2**62)
    await pipeline.state.local_keys.tidy()
    assert (await post(pipeline, "new", "x")).status == 200


async def test_keys_are_kept_in_memory_until_the_folder_can_be_written(start, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    pipeline = start(broker := ScriptedBroker(), idempotency=IdempotencySettings(max_bytes=10_000))
    keys, why = await fill(pipeline)
    assert "cannot be written" in why
    assert (await post(pipeline, keys[0], "x")).status == 200
    (tmp_path / "missing").mkdir()
    await pipeline.state.local_keys.tidy()
    assert (await post(pipeline, "new", "x")).status == 200
    await pipeline.stop()
    pipeline = start(broker)
    assert {(await post(pipeline, key, "x")).status for key in keys} == {200}
    assert len(broker.given) == len(keys) + 1


async def test_the_default_folder_is_lazy_private_and_tied_to_the_address(start, temporary):
    pipeline = start(broker := ScriptedBroker(), port=1)
    await post(pipeline, None, "x")
    assert not list(temporary.iterdir())
    await post(pipeline, "k", "x")
    [folder] = temporary.iterdir()
    assert not any(each.stat().st_mode & 0o077 for each in (folder, *folder.iterdir()))
    assert (await post(start(broker, port=1), "k", "x")).status == 503  # it cannot know, while we have them
    await pipeline.stop()
    await post(start(broker, port=1), "k", "x")
    assert len(broker.given) == 2
    await post(start(broker, port=2), "k", "x")
    assert len(broker.given) == 3


async def test_a_default_folder_of_another_user_is_not_used(start, temporary, monkeypatch, caplog):
    await post(pipeline := start(), "k", "theirs")
    await pipeline.stop()
    [folder] = temporary.iterdir()
    before, lstat = (folder / "state.sqlite").read_bytes(), type(folder).lstat

    def as_anothers(path):
        found = list(lstat(path))
        found[4] += 1
        return os.stat_result(found)

    monkeypatch.setattr(type(folder), "lstat", as_anothers)
    pipeline = start()
    assert (await post(pipeline, "k", "ours")).status == 200
    await pipeline.stop()
    assert "belongs to another user" in caplog.text
    assert (folder / "state.sqlite").read_bytes() == before


async def test_default_folders_that_hold_no_live_key_are_removed(start, temporary):
    for port in 1, 2:
        await post(pipeline := start(port=port), "k", "x")
        await pipeline.stop()
    old, recent = temporary.iterdir()
    for file in old.iterdir():
        os.utime(file, (0, 0))
    await post(start(port=3), "k", "x")
    assert (old.exists(), recent.exists()) == (False, True)


async def test_a_state_folder_takes_one_process_and_no_newer_format(start, tmp_path):
    await (first := start(state=str(tmp_path))).state.open()
    with pytest.raises(ConfigError, match="another sidecar is using"):
        await start(state=str(tmp_path)).state.open()
    await first.stop()
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(ConfigError, match=r"state\.sqlite has format version 2"):
        await start(state=str(tmp_path)).state.open()


async def test_replicas_that_race_send_once(start, redis):
    broker, shared = ScriptedBroker(), IdempotencySettings(redis_url=redis.url)
    replicas = [start(broker, idempotency=shared) for _ in range(3)]
    for key in map(str, range(10)):
        first, *others = await asyncio.gather(*(post(replica, key, key) for replica in replicas))
        assert first.status == 200 and others == [first] * 2
    assert len(broker.given) == 10


async def test_a_redis_password_follows_its_file(start, tmp_path):
    file = tmp_path / "password"
    with Redis() as redis, Client.from_url(redis.url) as admin:
        admin.ping()  # a connection that is open stays signed in
        settings = IdempotencySettings(redis_url=redis.url, redis_password_file=str(file))
        file.write_text("first\n")
        pipeline = start(ScriptedBroker(), idempotency=settings)
        for password in ("first", "second"):
            file.write_text(password)
            admin.config_set("requirepass", password)
            admin.client_kill_filter(_type="normal")
            assert (await post(pipeline, password, "x")).status == 200
        admin.config_set("requirepass", "third")
        admin.client_kill_filter(_type="normal")
        refusal = await post(pipeline, "third", "x")
        assert refusal.status == 503 and b"second" not in refusal.body


async def test_while_redis_is_away_only_keyed_requests_fail(start, redis):
    broker, shared = ScriptedBroker(answer := asyncio.Future()), IdempotencySettings(redis_url=redis.url)
    one, other = (start(broker, idempotency=shared) for _ in range(2))
    sending = asyncio.create_task(post(one, "k", "x"))
    await broker.is_given(1)
    redis.kill()
    answer.set_result(Receipt([0], [5], {}))
    assert (await sending).status == 200
    refusal = await post(other, "k", "x")
    assert refusal.status == 503 and b"idempotency.redis_url" in refusal.body
    assert (await post(other, None, "x")).status == 200
    redis.restart()
    while (reply := await post(other, "k", "x")).status == 503:  # it is loading its file
        await asyncio.sleep(0.05)
    assert reply == await sending
    assert len(broker.given) == 2


async def test_a_claim_that_redis_did_not_confirm_is_taken_back(start, redis, monkeypatch):
    monkeypatch.setattr("sidecar.state.redis_keys._TIMEOUT", 0.3)
    pipeline = start(broker := ScriptedBroker(), idempotency=IdempotencySettings(redis_url=redis.url))

    async def freeze(name):
        redis.freeze()

    broker.require_topic = freeze
    assert (await post(pipeline, "k", "x")).status == 503
    del broker.require_topic
    redis.thaw()
    monkeypatch.undo()
    assert (await post(pipeline, "k", "x")).status == 200
    assert len(broker.given) == 1


@given(st.lists(st.binary(min_size=16, max_size=16)), st.integers(0, 1000))
def test_the_filter_never_lacks_a_key_that_it_was_given(keys, size):
    known = KeyFilter(size)
    assert all(map(known.lacks, keys))
    known.add(hashes_of(keys))
    assert not any(map(known.lacks, keys))


async def test_a_key_is_known_at_each_step_into_the_index_even_if_it_shares_a_hash(start, tmp_path):
    settings = {"state": str(tmp_path), "idempotency": IdempotencySettings(max_bytes=1000)}
    store, keys = (pipeline := start(**settings)).state.local_keys, [bytes(15) + bytes([n]) for n in range(3)]
    await store.tidy()
    assert store.surely_lacks(keys[0])
    for key in keys:
        await store.claim([Change(key, key, ())])
    for _ in range(2):
        assert not any(map(store.surely_lacks, keys))
        await store.tidy()
    await pipeline.stop()
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM key_index").fetchone() == (3,)
    store = start(**settings).state.local_keys
    assert [await store.find(key) for key in keys] == keys
