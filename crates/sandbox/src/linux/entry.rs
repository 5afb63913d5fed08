//! The way in: a copy of this program restricts itself, hands us its listener, and becomes the server.

use std::{
    convert::Infallible,
    env,
    error::Error,
    ffi::OsString,
    fs::File,
    io::{self, IoSlice, IoSliceMut, Write},
    mem::MaybeUninit,
    net::Shutdown,
    os::{
        fd::{AsFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::{
            net::{SocketAddr, UnixListener, UnixStream},
            process::CommandExt,
        },
    },
    path::Path,
    process::{self, Command},
    sync::mpsc,
    thread,
};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd,
    Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
};
use rustix::{
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg, sockopt::socket_peercred,
    },
    thread::{CapabilitySet, capabilities, set_capabilities},
};

use super::{
    filter,
    kernel::{self, Listener},
    procfs,
    rights::{LIST, READ, RUN, WRITE},
};

const ARGUMENT: &str = "--sandbox-at";
const CANNOT_START: i32 = 126;

/// Each path with its rights; none if the server is only observed.
type Rules = Option<Vec<(OsString, u8)>>;

/// Where the copy gets its rules from us, and hands us its seccomp listener.
pub(super) struct HandoverSocket {
    socket: UnixListener,
    name: String,
}

impl HandoverSocket {
    pub(super) fn bind() -> io::Result<Self> {
        let name = format!(
            "mcp-receipt-{:x}",
            getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?
        );
        let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        Ok(Self { socket, name })
    }

    pub(super) fn command(&self, server: &Command) -> io::Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        command
            .args([ARGUMENT, &self.name])
            .arg(server.get_program())
            .args(server.get_args());
        if let Some(folder) = server.get_current_dir() {
            command.current_dir(folder);
        }
        Ok(command)
    }

    /// Also returns what must stay open for the rules to hold.
    pub(super) fn admit(self, rules: Rules) -> io::Result<(Listener, Vec<OwnedFd>)> {
        let (mut stream, peer) = loop {
            let (stream, _) = self.socket.accept()?;
            let peer = socket_peercred(&stream)?;
            if peer.uid == rustix::process::geteuid() {
                break (stream, peer.pid);
            }
        };
        // Unable to read its memory, we would see nothing. It then gets no rules, and gives up.
        File::open(format!("/proc/{}/mem", peer.as_raw_nonzero()))?;
        let pinned = procfs::pin(rules.as_deref().unwrap_or_default(), peer);
        stream.write_all(&serde_json::to_vec(&rules)?)?;
        stream.shutdown(Shutdown::Write)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(
            &stream,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        let received = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        received
            .map(|listener| (Listener::new(listener), pinned))
            .ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

pub(crate) fn init() {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    if let [flag, socket_name, program, rest @ ..] = arguments.as_slice()
        && flag == ARGUMENT
    {
        let Err(error) = enter(socket_name, Command::new(program).args(rest));
        eprintln!(
            "mcp-receipt: can't start {} in the sandbox: {error}",
            program.display()
        );
        process::exit(CANNOT_START);
    }
}

fn enter(socket_name: &OsString, server: &mut Command) -> Result<Infallible, Box<dyn Error>> {
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(
        socket_name.as_encoded_bytes(),
    )?)?;
    let rules: Rules = serde_json::from_reader(io::BufReader::new(&stream))
        .map_err(|_| "the proxy may not read its memory; see kernel.yama.ptrace_scope")?;
    // Begun before the filter, which would make it wait for the very listener that it sends.
    let (sender, listeners) = mpsc::channel::<OwnedFd>();
    let courier = thread::Builder::new().spawn(move || {
        let listener = listeners.recv().map_err(io::Error::other)?;
        send_descriptor(&stream, &listener)
    })?;
    if let Some(rules) = &rules {
        confine(rules)?;
    }
    sender.send(kernel::install(&filter::program(rules.is_some()))?)?;
    courier.join().map_err(|_| "its listener was not sent")??;
    Err(server.exec().into())
}

fn send_descriptor(stream: &UnixStream, descriptor: &OwnedFd) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let sent = [descriptor.as_fd()];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&sent));
    sendmsg(
        stream,
        &[IoSlice::new(&[0])],
        &mut control,
        SendFlags::empty(),
    )?;
    Ok(())
}

fn confine(rules: &[(OsString, u8)]) -> Result<(), Box<dyn Error>> {
    // Files must be confined. The rest is a second wall, or is recorded only where the kernel has it.
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V3))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessNet::ConnectTcp)?
        .scope(Scope::from_all(ABI::V6))?
        .create()?;
    for (path, rights) in rules {
        let path = Path::new(path);
        let access = landlock_access(path, *rights);
        // What is not there needs no rule.
        if let Ok(place) = PathFd::new(path)
            && !access.is_empty()
        {
            ruleset = ruleset.add_rule(PathBeneath::new(place, access))?;
        }
    }
    ruleset.restrict_self()?;
    Ok(drop_capabilities()?)
}

fn landlock_access(path: &Path, rights: u8) -> BitFlags<AccessFs> {
    let changes = AccessFs::from_write(ABI::V3) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let meanings = [
        (LIST, AccessFs::ReadDir.into()),
        (READ, AccessFs::ReadFile.into()),
        (RUN, AccessFs::Execute.into()),
        (WRITE, changes),
    ];
    let mut access = BitFlags::empty();
    for (right, meaning) in meanings {
        if rights & right != 0 {
            access |= meaning;
        }
    }
    if !path.is_dir() {
        access &= AccessFs::from_file(ABI::V3);
    }
    access
}

/// Root keeps only what lets it use the granted folders, whoever owns them.
fn drop_capabilities() -> rustix::io::Result<()> {
    let mut powers = capabilities(None)?;
    powers.permitted &= CapabilitySet::DAC_OVERRIDE;
    powers.effective = powers.permitted;
    powers.inheritable = CapabilitySet::empty();
    set_capabilities(None, powers)
}
