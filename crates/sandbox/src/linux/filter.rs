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

/// Ends the filter with `action` if an argument passes a BPF comparison with `value`.
struct ArgumentTest {
    argument: u32,
    comparison: u32,
    value: u32,
    action: u32,
}

impl ArgumentTest {
    fn has_any_bit(argument: u32, bits: u32, action: u32) -> Self {
        Self {
            argument,
            comparison: BPF_JSET,
            value: bits,
            action,
        }
    }

    fn equals(argument: u32, value: u32, action: u32) -> Self {
        Self {
            argument,
            comparison: BPF_JEQ,
            value,
            action,
        }
    }
}

pub(super) fn program(confines: bool) -> Vec<sock_filter> {
    let mut program = vec![load(4), jump(BPF_JEQ, ARCHITECTURE, 1, 0), end(ABSENT)];
    program.extend([load(0), jump(BPF_JGE, FIRST_FOREIGN, 0, 1), end(ABSENT)]);
    for (number, call) in calls::all() {
        program.extend(rule_for_call(number, call, confines));
    }
    if confines {
        // These type into the terminal that stderr may be.
        let types = [libc::TIOCSTI, libc::TIOCLINUX]
            .map(|request| ArgumentTest::equals(1, request as u32, DENIED));
        program.extend(rule(libc::SYS_ioctl, &types, SECCOMP_RET_ALLOW));
        // A limit on the proxy's files would stop its log.
        let names_process = ArgumentTest::has_any_bit(0, u32::MAX, DENIED);
        program.extend(rule(
            libc::SYS_prlimit64,
            &[names_process],
            SECCOMP_RET_ALLOW,
        ));
    }
    program.push(end(SECCOMP_RET_ALLOW));
    program
}

/// Empty for a call that goes on unseen.
fn rule_for_call(number: libc::c_long, call: Call, confines: bool) -> Vec<sock_filter> {
    let has_address = ArgumentTest::has_any_bit(5, u32::MAX, SECCOMP_RET_USER_NOTIF);
    // TCP Fast Open connects without `connect`.
    let connects =
        |flags: usize| ArgumentTest::has_any_bit(flags as u32, libc::MSG_FASTOPEN as u32, DENIED);
    match (call, confines) {
        (Call::Absent, _) => rule(number, &[], ABSENT),
        (Call::SendTo, true) => rule(number, &[connects(3)], SECCOMP_RET_ALLOW),
        (Call::SendMessage(flags), true) => rule(number, &[connects(flags)], SECCOMP_RET_ALLOW),
        (Call::SendTo | Call::ReceiveFrom, false) => {
            rule(number, &[has_address], SECCOMP_RET_ALLOW)
        }
        (Call::RelabelOpen, true) => rule(number, &[], DENIED),
        (Call::ReceiveFrom, true) | (Call::ChmodOpen | Call::RelabelOpen, false) => Vec::new(),
        _ => rule(number, &[], SECCOMP_RET_USER_NOTIF),
    }
}

/// For the system call `number`: the action of the first test that passes, or else `otherwise`.
fn rule(number: libc::c_long, tests: &[ArgumentTest], otherwise: u32) -> Vec<sock_filter> {
    let mut rule = vec![jump(BPF_JEQ, number as u32, 0, tests.len() as u8 * 3 + 1)];
    for test in tests {
        // The low half of the argument.
        rule.extend([
            load(16 + 8 * test.argument),
            jump(test.comparison, test.value, 0, 1),
            end(test.action),
        ]);
    }
    rule.push(end(otherwise));
    rule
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
