//! The system calls that matter, and where their arguments are.

use libc::*;
use mcp_receipt_core::body::Act;

/// The argument that holds a path, and the one with the folder that it starts from.
#[derive(Clone, Copy)]
pub(super) struct Named {
    pub(super) folder: Option<usize>,
    pub(super) path: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Call {
    /// Its flags follow the path.
    Open(Named),
    Write(Named),
    Make(Named, Made),
    Remove(Named),
    /// With the argument that holds its flags, if it has any.
    Rename(Named, Named, Option<usize>),
    /// It counts as a rename, since it changes who can reach a file.
    Link(Named, Named),
    /// Its mode follows the path.
    Chmod(Named),
    /// Landlock doesn't cover these, so a confined server has none.
    Relabel(Named),
    /// The last two again, for the descriptor in the first argument.
    ChmodOpen,
    RelabelOpen,
    Start(Named),
    Socket,
    Connect,
    Listen,
    SendTo,
    /// With the argument that holds its flags.
    SendMessage(usize),
    ReceiveFrom,
    /// It could hide the rest or reach past it, so it is reported by name.
    Special(&'static str),
    /// As if the kernel lacked it: programs then take a way that we can see.
    Absent,
}

/// What a call creates. Links and devices count as files.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Made {
    Folder,
    File,
}

const fn plain(path: usize) -> Named {
    Named { folder: None, path }
}

const fn at(folder: usize) -> Named {
    Named {
        folder: Some(folder),
        path: folder + 1,
    }
}

/// The same on every architecture, and newer than `libc`.
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_OPEN_TREE_ATTR: c_long = 467;
const SYS_FILE_SETATTR: c_long = 469;

const EVERYWHERE: &[(c_long, Call)] = &[
    (SYS_openat, Call::Open(at(0))),
    (SYS_truncate, Call::Write(plain(0))),
    (SYS_mkdirat, Call::Make(at(0), Made::Folder)),
    (SYS_mknodat, Call::Make(at(0), Made::File)),
    (SYS_symlinkat, Call::Make(at(1), Made::File)),
    (SYS_unlinkat, Call::Remove(at(0))),
    (SYS_renameat, Call::Rename(at(0), at(2), None)),
    (SYS_renameat2, Call::Rename(at(0), at(2), Some(4))),
    (SYS_linkat, Call::Link(at(0), at(2))),
    (SYS_fchmodat, Call::Chmod(at(0))),
    (SYS_fchownat, Call::Relabel(at(0))),
    (SYS_setxattr, Call::Relabel(plain(0))),
    (SYS_lsetxattr, Call::Relabel(plain(0))),
    (SYS_removexattr, Call::Relabel(plain(0))),
    (SYS_lremovexattr, Call::Relabel(plain(0))),
    (SYS_fchmod, Call::ChmodOpen),
    (SYS_fchown, Call::RelabelOpen),
    (SYS_fsetxattr, Call::RelabelOpen),
    (SYS_fremovexattr, Call::RelabelOpen),
    (SYS_execve, Call::Start(plain(0))),
    (SYS_execveat, Call::Start(at(0))),
    (SYS_socket, Call::Socket),
    (SYS_socketpair, Call::Socket),
    (SYS_connect, Call::Connect),
    (SYS_listen, Call::Listen),
    (SYS_sendto, Call::SendTo),
    (SYS_sendmsg, Call::SendMessage(2)),
    (SYS_sendmmsg, Call::SendMessage(3)),
    (SYS_recvfrom, Call::ReceiveFrom),
    (SYS_ptrace, Call::Special("ptrace")),
    (SYS_process_vm_readv, Call::Special("process_vm_readv")),
    (SYS_process_vm_writev, Call::Special("process_vm_writev")),
    (SYS_pidfd_getfd, Call::Special("pidfd_getfd")),
    (SYS_open_by_handle_at, Call::Special("open_by_handle_at")),
    (SYS_mount, Call::Special("mount")),
    (SYS_open_tree, Call::Special("mount")),
    (SYS_OPEN_TREE_ATTR, Call::Special("mount")),
    (SYS_move_mount, Call::Special("mount")),
    (SYS_fsopen, Call::Special("mount")),
    (SYS_chroot, Call::Special("chroot")),
    (SYS_pivot_root, Call::Special("chroot")),
    (SYS_setns, Call::Special("setns")),
    (SYS_bpf, Call::Special("bpf")),
    (SYS_init_module, Call::Special("module")),
    (SYS_finit_module, Call::Special("module")),
    (SYS_keyctl, Call::Special("keyring")),
    (SYS_add_key, Call::Special("keyring")),
    (SYS_request_key, Call::Special("keyring")),
    (SYS_shmat, Call::Special("ipc")),
    (SYS_msgsnd, Call::Special("ipc")),
    (SYS_msgrcv, Call::Special("ipc")),
    (SYS_io_uring_setup, Call::Absent),
    (SYS_io_uring_enter, Call::Absent),
    (SYS_io_uring_register, Call::Absent),
    (SYS_openat2, Call::Absent),
    (SYS_fchmodat2, Call::Absent),
    (SYS_SETXATTRAT, Call::Absent),
    (SYS_REMOVEXATTRAT, Call::Absent),
    (SYS_FILE_SETATTR, Call::Absent),
];

#[cfg(target_arch = "x86_64")]
const OLDER: &[(c_long, Call)] = &[
    (SYS_open, Call::Open(plain(0))),
    (SYS_creat, Call::Write(plain(0))),
    (SYS_mkdir, Call::Make(plain(0), Made::Folder)),
    (SYS_mknod, Call::Make(plain(0), Made::File)),
    (SYS_symlink, Call::Make(plain(1), Made::File)),
    (SYS_unlink, Call::Remove(plain(0))),
    (SYS_rmdir, Call::Remove(plain(0))),
    (SYS_rename, Call::Rename(plain(0), plain(1), None)),
    (SYS_link, Call::Link(plain(0), plain(1))),
    (SYS_chmod, Call::Chmod(plain(0))),
    (SYS_chown, Call::Relabel(plain(0))),
    (SYS_lchown, Call::Relabel(plain(0))),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[(c_long, Call)] = &[];

pub(super) fn all() -> impl Iterator<Item = (c_long, Call)> {
    EVERYWHERE.iter().chain(OLDER).copied()
}

/// What an `open` with these flags does; nothing if it gives no access.
pub(super) fn act_of_open(flags: i32) -> Option<Act> {
    let changes = flags & (O_ACCMODE | O_CREAT | O_TRUNC) != O_RDONLY;
    (flags & O_PATH == 0).then_some(if changes { Act::Write } else { Act::Read })
}
