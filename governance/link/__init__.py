"""The server's end of the link to joined nodes: invitations, the routes and the TLS port."""
