"""Two gateways that share one real Redis server."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from processes import eventually, free_port, listens, running, wait_until_up
from sdks import Call, in_python

# Each scripted answer, of 11 tokens in and 7 out, costs 1.8 cents.
MODELS = {"scripted": {"price": {"input": 1000, "output": 1000}}}


class Redis:
    def __init__(self, stack, directory):
        self.stack, self.directory, self.port = stack, directory, free_port()
        self.url = f"redis://:redis-secret@127.0.0.1:{self.port}"
        self.start()

    def start(self):
        options = f"--bind 127.0.0.1 --port {self.port} --requirepass redis-secret --appendonly yes".split()
        self.process = self.stack.enter_context(running(["redis-server", *options], cwd=self.directory))
        wait_until_up(self.process, lambda: listens(self.port))

    def stop(self):
        self.process.terminate()
        self.process.wait()


@pytest.fixture
def redis(tmp_path):
    with ExitStack() as stack:
        yield Redis(stack, tmp_path)


@pytest.fixture
def start_replicas(redis, start_gateway):
    return lambda **settings: [start_gateway(store={"url": redis.url}, models=MODELS, **settings) for _ in range(2)]


def chat(replica, mode="whole", key=None, agent="default", **more):
    headers = {"X-Outrigger-Agent": agent} | ({"Idempotency-Key": key} if key else {})
    return in_python(Call(replica.url, "chat", mode, headers, **more))


def calls_in_ledger(replica):
    return sum(row["requests"] for row in replica.admin("usage?by=agent")["rows"])


@pytest.mark.parametrize("mode", ["whole", "stream"])
def test_one_key_makes_one_upstream_call_between_them(provider, start_replicas, mode):
    replicas = start_replicas()
    provider.play({"text": "once", "delay_ms": 1000}, {"text": "twice"})
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda replica: chat(replica, mode, "order-17"), replicas * 4))
    assert [outcome.text for outcome in outcomes] == ["once"] * 8
    assert [chat(replica, mode, "order-17", question="Another?").status for replica in replicas] == [422, 422]
    assert len(provider.seen()) == 1


def test_a_delivered_reply_outlives_its_replica(provider, start_replicas):
    first, second = start_replicas()
    provider.play({"text": "once"}, {"text": "twice"})
    assert chat(first, key="order-17").text == "once"
    first.process.kill()
    assert chat(second, key="order-17").text == "once"


def test_the_key_of_a_replica_that_died_mid_call_comes_free(provider, start_replicas):
    first, second = start_replicas()
    provider.play({"text": "lost", "delay_ms": 60_000}, {"text": "asked again"})
    with ThreadPoolExecutor(1) as pool:
        lost = pool.submit(chat, first, key="order-17")
        eventually(provider.seen)
        first.process.kill()
        assert chat(second, key="order-17").text == "asked again"
    assert lost.result().error


def test_they_share_one_rate_limit(provider, start_replicas):
    replicas = start_replicas(upstream={"rpm": 1, "burst": 4, "max_wait": "1s"})
    provider.play({"text": "admitted"})
    assert [chat(replica, retries=0).status for replica in replicas * 4] == [None] * 4 + [429] * 4


def test_they_share_one_ledger_and_one_budget(provider, start_replicas):
    replicas = start_replicas(agents={"thrifty": {"daily_budget_usd": 0.05}})
    provider.play({"text": "paid"})
    assert [chat(replica, agent="thrifty").status for replica in replicas * 3] == [None] * 3 + [402] * 3
    for replica in replicas:
        [row] = replica.admin("usage?by=agent")["rows"]
        assert (row["agent"], row["requests"], row["cost_usd"]) == ("thrifty", 3, 0.054)


def test_an_outage_refuses_only_keyed_calls_and_loses_no_usage(provider, redis, start_replicas):
    replicas = start_replicas()
    provider.play({"text": "served"})
    redis.stop()
    assert [chat(replica).text for replica in replicas] == ["served"] * 2
    refused = chat(replicas[0], key="order-17")
    assert refused.status == 503
    assert "Redis" in refused.error
    assert "redis-secret" not in refused.error
    redis.start()
    for replica in replicas:
        eventually(lambda replica=replica: chat(replica, key="order-17").text == "served")
    assert len(provider.seen()) == 3
    eventually(lambda: [calls_in_ledger(replica) for replica in replicas] == [3, 3])
