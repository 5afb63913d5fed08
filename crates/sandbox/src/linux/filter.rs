//! The seccomp program. It is written out, since `seccompiler` has no action that notifies.

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF, sock_filter,
};

use super::calls::{self, Call};

const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") {
    0xC000_003E
} else {
    0xC000_00B7
};
/// From here on, numbers belong to x32, whose calls the table doesn't know.
const FIRST_FOREIGN: u32 = 0x4000_0000;
const ABSENT: u32 = SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
const DENIED: u32 = SECCOMP_RET_ERRNO | libc::EPERM as u32;

pub(super) fn allowing_all() -> [sock_filter; 1] {
    [end(SECCOMP_RET_ALLOW)]
}

pub(super) fn program(confines: bool) -> Vec<sock_filter> {
    let mut program = vec![load(4), jump(BPF_JEQ, ARCHITECTURE, 1, 0), end(ABSENT)];
    program.extend([load(0), jump(BPF_JGE, FIRST_FOREIGN, 0, 1), end(ABSENT)]);
    let mut add = |number: libc::c_long, tests: &[(u32, u32, u32, u32)], otherwise: u32| {
        program.push(jump(BPF_JEQ, number as u32, 0, tests.len() as u8 * 3 + 1));
        for &(argument, test, value, action) in tests {
            // The low half of the argument.
            program.extend([
                load(16 + 8 * argument),
                jump(test, value, 0, 1),
                end(action),
            ]);
        }
        program.push(end(otherwise));
    };
    for (number, call) in calls::all() {
        let has_address = (5, BPF_JSET, u32::MAX, SECCOMP_RET_USER_NOTIF);
        // TCP Fast Open connects without `connect`.
        let connects = |flags: usize| (flags as u32, BPF_JSET, libc::MSG_FASTOPEN as u32, DENIED);
        match (call, confines) {
            (Call::Absent, _) => add(number, &[], ABSENT),
            (Call::SendTo, true) => add(number, &[connects(3)], SECCOMP_RET_ALLOW),
            (Call::SendMessage(flags), true) => add(number, &[connects(flags)], SECCOMP_RET_ALLOW),
            (Call::SendTo | Call::ReceiveFrom, false) => {
                add(number, &[has_address], SECCOMP_RET_ALLOW)
            }
            (Call::RelabelOpen, true) => add(number, &[], DENIED),
            (Call::ReceiveFrom, true) | (Call::ChmodOpen | Call::RelabelOpen, false) => {}
            _ => add(number, &[], SECCOMP_RET_USER_NOTIF),
        }
    }
    if confines {
        // These type into the terminal that stderr may be.
        let types =
            [libc::TIOCSTI, libc::TIOCLINUX].map(|request| (1, BPF_JEQ, request as u32, DENIED));
        add(libc::SYS_ioctl, &types, SECCOMP_RET_ALLOW);
        // A limit on the proxy's files would stop its log.
        add(
            libc::SYS_prlimit64,
            &[(0, BPF_JSET, u32::MAX, DENIED)],
            SECCOMP_RET_ALLOW,
        );
    }
    program.push(end(SECCOMP_RET_ALLOW));
    program
}

fn load(offset: u32) -> sock_filter {
    sock_filter {
        code: (BPF_LD | BPF_W | BPF_ABS) as u16,
        jt: 0,
        jf: 0,
        k: offset,
    }
}

fn jump(test: u32, value: u32, if_so: u8, if_not: u8) -> sock_filter {
    sock_filter {
        code: (BPF_JMP | test) as u16,
        jt: if_so,
        jf: if_not,
        k: value,
    }
}

fn end(action: u32) -> sock_filter {
    sock_filter {
        code: BPF_RET as u16,
        jt: 0,
        jf: 0,
        k: action,
    }
}
