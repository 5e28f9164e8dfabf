"""Counts through redis-py's cluster client until standard input closes, then checks every count."""

import select
import sys
import time
from collections import Counter

import redis

client = redis.RedisCluster("127.0.0.1", int(sys.argv[1]))
acknowledged = Counter()
while not select.select([sys.stdin], [], [], 0.001)[0] or not acknowledged:
    key = f"key{acknowledged.total() % 500}"
    try:
        count = client.incr(key)
    except redis.exceptions.ClusterDownError:
        time.sleep(0.1)
        continue
    acknowledged[key] += 1
    assert count == acknowledged[key], f"{key} is {count}, not {acknowledged[key]}"
    if acknowledged.total() == 500:
        print("filled", flush=True)
values = client.mget_nonatomic(list(acknowledged))
assert [int(value) for value in values] == list(acknowledged.values())
