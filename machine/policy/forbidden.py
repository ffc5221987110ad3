"""What no policy file can allow."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from machine.policy.verdict import Refusal

PROGRAMS = {
    "controls containers or virtual machines": (
        "docker* containerd* podman* nerdctl ctr crictl runc lxc lxc-* incus virsh virt-* qm pct "
        "pwsh* powershell* hvc hvc.exe *-vm *-vm[a-z]* *hyperv* *hyper-v*"
    ),
    "gains privileges": "sudo* su doas pkexec run0 runuser setpriv",
    "changes permissions": "chmod chown chgrp chattr setfacl setcap",
    "changes disks or mounts": "mount mount.* umount fusermount* dd mkfs* fdisk parted wipefs",
    "changes the firewall": "iptables* ip6tables* xtables-* nft ufw firewall-cmd",
    "reaches other machines": "ssh ssh-* sshpass scp sftp rsync",
    "controls services or processes": (
        "kill killall* pkill skill service systemd-run reboot shutdown poweroff halt"
    ),
    "installs software": "apt apt-* aptitude dnf yum pacman apk snap npx pipx uvx",
    "controls the network": "unifi* ubnt* cloudflare* wrangler flarectl warp-cli",
    "runs other programs": (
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


def why_forbidden(name: str) -> str | None:
    for cause, patterns in PROGRAMS.items():
        if any(fnmatchcase(name.lower(), pattern) for pattern in patterns.split()):
            return cause
    return None


def refuse_forbidden(name: str, arguments: Sequence[str]) -> None:
    fix = "No policy can allow it: ask a person to run it by hand."
    if cause := why_forbidden(name):
        raise Refusal(name, f"is forbidden, because it {cause}", fix)
    for program, verbs in VERBS.items():
        if fnmatchcase(name, program) and (used := set(verbs.split()).intersection(arguments)):
            raise Refusal(f"{name} {min(used)}", "is forbidden", fix)
