"""What no policy file can allow."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from ailab.core.text.phrases import Phrase
from machine.policy.verdict import BY_HAND, Refusal

PROGRAMS = {
    Phrase("controls containers or virtual machines"): (
        "docker* containerd* podman* nerdctl ctr crictl runc lxc lxc-* incus virsh virt-* qm pct "
        "pwsh* powershell* hvc hvc.exe *-vm *-vm[a-z]* *hyperv* *hyper-v*"
    ),
    Phrase("gains privileges"): "sudo* su doas pkexec run0 runuser setpriv",
    Phrase("changes permissions"): "chmod chown chgrp chattr setfacl setcap",
    Phrase("changes disks or mounts"): "mount mount.* umount fusermount* dd mkfs* fdisk parted wipefs",
    Phrase("changes the firewall"): "iptables* ip6tables* xtables-* nft ufw firewall-cmd",
    Phrase("reaches other machines"): "ssh ssh-* sshpass scp sftp rsync",
    Phrase("controls services or processes"): (
        "kill killall* pkill skill service systemd-run reboot shutdown poweroff halt"
    ),
    Phrase("installs software"): "apt apt-* aptitude dnf yum pacman apk snap npx pipx uvx",
    Phrase("controls the network"): "unifi* ubnt* cloudflare* wrangler flarectl warp-cli",
    Phrase("runs other programs"): (
        "sh bash dash zsh ksh fish busybox xargs nohup nice ionice timeout time watch setsid stdbuf "
        "chroot unshare nsenter strace eval exec source command python python[0-9].* ld.so ld-*"
    ),
}
VERBS = {
    "git": "push commit",
    "pip*": "install",
    "uv": "install add sync",
    "npm": "install i in ins inst insta instal isnt isnta isntal isntall add ci it install-test exec x",
}
# What the shipped policy files say of a refused option. They are listed so that gettext finds them.
_OF_OPTIONS = (
    Phrase("changes the file"),
    Phrase("closes sockets"),
    Phrase("deletes files"),
    Phrase("follows redirects to other addresses"),
    Phrase("is not a GET"),
    Phrase("needs root, to see other users' processes"),
    Phrase("reaches another machine"),
    Phrase("reads a file that the plan does not show"),
    Phrase("reads files that the plan does not show"),
    Phrase("reads folders that the plan does not show"),
    Phrase("runs a module that the plan does not show"),
    Phrase("runs a program that the plan does not show"),
    Phrase("runs a script that the plan does not show"),
    Phrase("runs another program"),
    Phrase("sets the clock"),
    Phrase("writes a file, which only a redirect may do"),
)


def why_forbidden(name: str) -> str | None:
    for cause, patterns in PROGRAMS.items():
        if any(fnmatchcase(name.lower(), pattern) for pattern in patterns.split()):
            return cause
    return None


def refuse_forbidden(name: str, arguments: Sequence[str]) -> None:
    if cause := why_forbidden(name):
        raise Refusal(name, Phrase("is forbidden, because it {}", cause), BY_HAND)
    for program, verbs in VERBS.items():
        if fnmatchcase(name, program) and (used := set(verbs.split()).intersection(arguments)):
            raise Refusal(f"{name} {min(used)}", "is forbidden", BY_HAND)
