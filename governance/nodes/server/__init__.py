"""The server's end of the link: invitations, the routes, the TLS port, and questions to joined nodes."""
