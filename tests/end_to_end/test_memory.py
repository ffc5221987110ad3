from tests.installation import eventually


def test_a_kill_while_indexing_loses_nothing_and_keeps_the_vectors(installation, embedder):
    del installation.environment["AILAB_EMBEDDER"]
    installation.start()
    agent, monitor = installation.client(installation.printed("Token")), installation.member("m", "reporter")
    items = [
        {"key": str(n), "text": f"Sensor S{n} of the rack stopped reporting its temperature"}
        for n in range(900)
    ]
    monitor.post("/api/memory/items", json={"collection": "incidents", "items": items}).raise_for_status()
    eventually(lambda: agent.get("/api/memory/status").json()["pending"] < 900, 120)
    installation.kill()
    stored = dict(installation.sql("SELECT id, embedded FROM memory_gist WHERE embedded <> ''"))
    assert 0 < len(stored) < 910
    installation.start()
    eventually(
        lambda: (status := agent.get("/api/memory/status").json())["ready"] and not status["pending"], 120
    )
    assert stored.items() <= dict(installation.sql("SELECT id, embedded FROM memory_gist")).items()
    assert installation.ailab("memory", "reindex").stdout == "Indexed 910 memories and runbooks.\n"
    for key in map(str, range(0, 900, 89)):
        found = agent.get(f"/api/memory/search?collection=incidents&q=S{key}").json()
        assert (found["results"][0]["key"], found["limited"]) == (key, "")
