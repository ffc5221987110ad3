import threading

from testbed.installation import eventually


def sensors_sent_to(server):
    return [
        text for request in server.requests for text in request.json["input"] if text.startswith("Sensor")
    ]


def test_a_kill_while_indexing_loses_nothing_and_keeps_the_vectors(installation, embeddings_server):
    respond, held = embeddings_server.respond, threading.Event()

    def hold_halfway(request):
        if len(sensors_sent_to(embeddings_server)) > 200:
            held.set()
            return request.connection.recv(1)
        return respond(request)

    embeddings_server.respond = hold_halfway
    installation.start(command="web")
    agent, monitor = (
        installation.client(installation.printed("Token")),
        installation.member("monitor", "reporter"),
    )
    items = [
        {"key": str(n), "text": f"Sensor S{n} of the rack stopped reporting its temperature"}
        for n in range(300)
    ]
    monitor.post("/api/memory/items", json={"collection": "incidents", "items": items}).raise_for_status()
    assert held.wait(120)
    installation.kill()
    embeddings_server.respond = respond
    embeddings_server.requests.clear()
    waiting = "SELECT text FROM memory_memory JOIN memory_gist g ON g.id = gist_id WHERE embedded = ''"
    unembedded = {text for (text,) in installation.sql(waiting) if text.startswith("Sensor")}
    assert 0 < len(unembedded) < 300
    installation.start(command="web")
    eventually(
        lambda: (status := agent.get("/api/memory/status").json())["ready"] and not status["pending"], 120
    )
    assert installation.ailab("memory", "reindex").stdout == "Indexed 310 memories and runbooks.\n"
    assert sorted(sensors_sent_to(embeddings_server)) == sorted(unembedded)
    for key in map(str, range(0, 300, 29)):
        found = agent.get(f"/api/memory/search?collection=incidents&q=S{key}").json()
        assert (found["results"][0]["key"], found["limited"]) == (key, "")
