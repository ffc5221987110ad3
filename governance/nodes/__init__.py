"""The machines that run commands. A worker shares the server's database, and a joined node has only the link.

| Module | Holds |
|---|---|
| `this_node`, `_runner` | What every node does on its own machine. They never load Django |
| `presence`, `planning` | A worker's heartbeat, and getting a plan from any node |
| `_messages`, `_code` | What the two ends of the link say, and the join code |
| `server`, `joined` | The link's two ends |
"""
