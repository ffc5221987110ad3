"""The command that tests a service's configuration, by the service's usual name."""

VALIDATORS = {
    "nginx": "nginx -t",
    "apache2": "apache2ctl configtest",
    "httpd": "apachectl configtest",
    "haproxy": "haproxy -c -f /etc/haproxy/haproxy.cfg",
    "unbound": "unbound-checkconf",
    "named": "named-checkconf",
    "ssh": "sshd -t",
    "sshd": "sshd -t",
}
