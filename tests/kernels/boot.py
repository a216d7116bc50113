"""Boots a real Debian kernel in QEMU, and runs the containment tests in it as an ordinary user.

python -m tests.kernels.boot [KERNEL.deb]

By default it downloads the kernel of this Debian release. The guest is emulated, since KVM is often
missing or broken in a virtual machine, and it has no network. Its root is this machine's,
read-only.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
MODULES = ("virtio*", "9p*", "netfs", "fscache")
TESTS = "tests/sandbox/test_containment.py tests/kernels/test_a_class.py"
INIT = """#!/bin/busybox sh
/bin/busybox --install /bin
depmod
for module in virtio_pci 9pnet_virtio 9p; do modprobe $module; done
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs dev /host/dev
mkdir /host/dev/shm
mount -t tmpfs shm /host/dev/shm
{opening}
ip link set lo up
# Before Debian 11, this is off by default.
echo 1 > /host/proc/sys/kernel/unprivileged_userns_clone
exec switch_root /host /bin/sh -c {script}
"""


def call(*line, **options):
    return subprocess.run(line, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def download(folder):
    name = re.search(
        r"Depends: (linux-image-\S+)", call("apt-cache", "depends", "linux-image-amd64")
    )
    call("apt-get", "download", name[1], cwd=folder)
    return next(folder.glob("*.deb"))


def opening():
    """Commands that give the guest a /tmp, and let its user reach folders such as root's Python."""
    needed = {CHECKOUT, Path(sys.base_prefix).resolve()}
    needed = [path for path in needed if path.parts[1:2] not in ((), ("usr",))]
    kept = {f"/kept{n}": shlex.quote(f"/host{path}") for n, path in enumerate(needed)}
    lines = [f"mkdir {own}; mount --bind {path} {own}" for own, path in kept.items()]
    lines += [f"mount -t tmpfs top /host/{top}" for top in {"tmp", *(p.parts[1] for p in needed)}]
    lines += [f"mkdir -p {path}; mount --move {own} {path}" for own, path in kept.items()]
    return "\n".join(lines)


def write_initramfs(folder, kernel, protection):
    root = folder / "initramfs"
    shutil.rmtree(root, ignore_errors=True)
    (modules,) = kernel.glob("**/lib/modules/*")
    for name in ("bin", "host", f"lib/modules/{modules.name}"):
        (root / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    for module in (path for name in MODULES for path in modules.rglob(f"{name}.ko*")):
        shutil.copy(module, root / "lib/modules" / modules.name)
    user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "HOME=/tmp"]
    pytest = [sys.executable, "-m", "pytest", "-qrP", "-p", "no:cacheprovider", *TESTS.split()]
    line = [*user, f"EXPECTED_PROTECTION={protection}", *pytest, "-k", "this-host or test_a_class"]
    script = (
        f"export PATH=/usr/bin:/bin; cd {shlex.quote(str(CHECKOUT))}; uname -r; "
        f'{shlex.join(line)}; echo "status $?"; sleep 2; '
        "echo o > /proc/sysrq-trigger; while :; do :; done"
    )
    (root / "init").write_text(INIT.format(script=shlex.quote(script), opening=opening()))
    (root / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(root)) for path in root.rglob("*"))
    with (folder / "initrd").open("wb") as file:
        archive = ["busybox", "cpio", "-o", "-H", "newc"]
        subprocess.run(archive, input=names.encode(), cwd=root, stdout=file, check=True)


def passes(folder, kernel, options):
    share = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"
    line = [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-smp", "2"),
        *("-m", "4096", "-nographic", "-no-reboot", "-nic", "none", "-virtfs", share),
        *("-kernel", next(kernel.glob("boot/vmlinuz-*")), "-initrd", folder / "initrd"),
        *("-append", f"console=ttyS0 quiet panic=-1 {options}"),
    ]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    printed = []
    with subprocess.Popen(
        ["timeout", "3600", *line], text=True, errors="replace", **pipes
    ) as guest:
        for text in guest.stdout:
            printed.append(re.sub(r"\x1bc|\x1b\[[\d;?]*[A-Za-z]", "", text).rstrip())
            print(printed[-1], flush=True)
    return "status 0" in printed


def main():
    if missing := [name for name in ("qemu-system-x86_64", "busybox") if not shutil.which(name)]:
        sys.exit(f"{missing[0]} is missing: apt-get install qemu-system-x86 busybox-static")
    with tempfile.TemporaryDirectory() as temporary:
        folder, kernel = Path(temporary), Path(temporary, "kernel")
        call("dpkg-deb", "--extract", sys.argv[1] if sys.argv[1:] else download(folder), kernel)
        boots = {"lsm=lockdown,capability,yama,apparmor": "own-root, seccomp, namespaces"}
        if "CONFIG_SECURITY_LANDLOCK=y" in next(kernel.glob("boot/config-*")).read_text():
            boots = {"": "landlock", **boots}
        failed = []
        for options, protection in boots.items():
            write_initramfs(folder, kernel, protection)
            if not passes(folder, kernel, options):
                failed.append(protection)
    sys.exit(f"Failed with: {'; '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
