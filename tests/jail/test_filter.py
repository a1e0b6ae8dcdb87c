"""The seccomp filter for both architectures, checked without running on them."""

import errno
import os
import struct
import subprocess

import pytest

from legionpy_sandbox.jail.syscalls import ALLOWED, ARCHITECTURES, WITH_FILES, WITH_WRITING
from support.processes import linux_only, need

pytestmark = [linux_only, pytest.mark.parametrize("machine", ARCHITECTURES)]

PID = 4242
ALLOW, KILL, ASK = 0x7FFF0000, 0x80000000, 0x7FC00000


def fails(code):
    return 0x50000 | code


def verdict(machine, number, *arguments, architecture=None, access="nothing"):
    """Evaluates the filter as the kernel would."""
    from legionpy_sandbox.jail.seccomp import program

    if isinstance(number, str):
        number = getattr(WITH_WRITING[number], machine)
    padded = [*arguments, *[0] * (6 - len(arguments))]
    data = struct.pack("<IIQ6Q", number, architecture or ARCHITECTURES[machine], 0, *padded)
    code = list(struct.iter_unpack("<HBBI", program(machine, PID, access)))
    at = value = 0
    while True:
        operation, if_true, if_false, operand = code[at]
        at += 1
        if operation == 0x06:
            return operand
        if operation == 0x20:
            (value,) = struct.unpack_from("<I", data, operand)
        elif operation == 0x54:
            value &= operand
        else:
            at += (
                if_true if {0x15: value == operand, 0x35: value >= operand}[operation] else if_false
            )


def from_headers(machine, *expressions):
    """The values of C expressions under that architecture's kernel headers; None if undefined."""
    folders = [f"/usr/{machine}-linux-gnu/include", f"/usr/include/{machine}-linux-gnu"]
    found = [folder for folder in folders if os.path.exists(f"{folder}/asm/unistd.h")]
    if machine == "x86_64" and not found:
        pytest.skip("needs x86-64's kernel headers")
    need(found, f"{machine}'s kernel headers (linux-libc-dev-arm64-cross)")
    headers = "asm/unistd asm/fcntl asm/ioctls linux/mman linux/audit linux/sched linux/fcntl"
    source = "".join(f"#include <{name}.h>\n" for name in headers.split())
    source += "".join(f"@ {expression}\n" for expression in expressions)
    command = ["cpp", "-P", "-undef", "-nostdinc", "-D__LP64__", f"-I{found[0]}", "-I/usr/include"]
    output = subprocess.check_output(command, input=source, text=True)
    values = []
    for line in output.split("@")[1:]:
        shell = subprocess.check_output(["sh", "-c", f"echo $(({line.strip()}))"], text=True)
        values.append(None if "__NR_" in line else int(shell))
    return values


@pytest.mark.slow
def test_the_numbers_are_those_of_the_kernel_headers(machine):
    expected = from_headers(machine, *(f"__NR_{name}" for name in WITH_WRITING))
    ours = {name: getattr(syscall, machine) for name, syscall in WITH_WRITING.items()}
    assert ours == dict(zip(WITH_WRITING, expected, strict=True))
    assert from_headers(machine, "__NR_pidfd_send_signal", "__NR_pidfd_open") == [424, 434]
    landlock = (f"__NR_landlock_{name}" for name in ("create_ruleset", "add_rule", "restrict_self"))
    tag = f"AUDIT_ARCH_{machine.upper()}"
    assert from_headers(machine, *landlock, tag) == [444, 445, 446, ARCHITECTURES[machine]]


def test_every_call_off_the_list_is_refused(machine):
    listed = {getattr(syscall, machine) for syscall in ALLOWED.values()}
    for number in set(range(600)) - listed:
        assert verdict(machine, number) == fails(errno.EPERM if number < 424 else errno.ENOSYS)
    for syscall in ALLOWED.values():
        if syscall.only is None and (number := getattr(syscall, machine)) is not None:
            assert verdict(machine, number) == ALLOW


@pytest.mark.parametrize(("access", "table"), [("reading", WITH_FILES), ("writing", WITH_WRITING)])
def test_with_a_folder_too_every_call_off_the_list_is_refused(machine, access, table):
    for number in set(range(600)) - {getattr(syscall, machine) for syscall in table.values()}:
        error = errno.EPERM if number < 424 else errno.ENOSYS
        assert verdict(machine, number, access=access) == fails(error)


def test_each_call_that_can_take_space_waits_for_the_warden(machine):
    for expected, *call in [
        (ASK, "write", 127),
        (ASK, "write", 3 | 128 << 32),
        (ALLOW, "write", 129),
        (ASK, "openat", 0, 0, os.O_CREAT),
        (ALLOW, "openat", 0, 0, os.O_RDWR),
        (fails(errno.EACCES), "openat", 0, 0, os.O_CREAT | os.O_TRUNC),
        (ASK, "mmap", 0, 0, 1, 0x01),
        (ASK, "mmap", 0, 0, 5, 0x02),
        (ALLOW, "mmap", 0, 0, 3, 0x22),
        (fails(errno.EPERM), "mmap", 0, 0, 3, 0x21),
        (fails(errno.EPERM), "sendmsg", 129),
        *((ASK, name) for name in ("pwrite64", "ftruncate", "mkdirat", "renameat2", "mremap")),
    ]:
        assert verdict(machine, *call, access="writing") == expected, call


def test_other_architectures_and_x32_are_fatal(machine):
    for i386_or_arm in (0x40000003, 0x40000028):
        assert verdict(machine, "read", architecture=i386_or_arm) == KILL
    assert verdict(machine, 0x40000000) == KILL


def test_files_open_only_for_reading(machine):
    harmless = "O_RDONLY | O_CLOEXEC | O_DIRECTORY | O_NONBLOCK | O_LARGEFILE | O_NOFOLLOW"
    harmful = ["O_WRONLY", "O_RDWR", "O_CREAT", "O_TRUNC", "O_APPEND", "O_PATH", "O_TMPFILE"]
    reading, *others = from_headers(machine, harmless, *harmful)
    assert verdict(machine, "openat", 0, 0, reading) == ALLOW
    for flag in others:
        assert verdict(machine, "openat", 0, 0, reading | flag) == fails(errno.EACCES)


def test_clone_makes_only_threads(machine):
    flags = "VM FS FILES SIGHAND THREAD SYSVSEM SETTLS PARENT_SETTID CHILD_CLEARTID"
    glibc = " | ".join(f"CLONE_{flag}" for flag in flags.split())
    thread, bit, users = from_headers(machine, glibc, "CLONE_THREAD", "CLONE_NEWUSER")
    assert verdict(machine, "clone", thread) == ALLOW
    for other in (17, thread & ~bit, thread | users):
        assert verdict(machine, "clone", other) == fails(errno.EPERM)


def test_arguments_that_could_reach_other_processes_are_refused(machine):
    names = ["FIOCLEX", "TIOCSTI", "F_DUPFD_CLOEXEC", "F_SETOWN", "MAP_ANONYMOUS", "MAP_SHARED"]
    close_on_exec, type_in, duplicate, set_owner, anonymous, shared = from_headers(machine, *names)
    for name, allowed, refused in [
        ("tgkill", [PID], [PID + 1]),
        ("prlimit64", [0], [PID + 1]),
        ("ioctl", [3, close_on_exec], [3, type_in]),
        ("ioctl", [3, close_on_exec], [3, type_in | close_on_exec << 32]),
        ("fcntl", [3, duplicate], [3, set_owner]),
        ("mmap", [0, 0, 0, anonymous | 2], [0, 0, 0, anonymous | shared]),
    ]:
        assert verdict(machine, name, *allowed) == ALLOW
        assert verdict(machine, name, *refused) >> 16 == fails(0) >> 16
