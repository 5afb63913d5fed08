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
    path::PathBuf,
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
    rights::{LIST, READ, RUN, WRITE},
};

const ARGUMENT: &str = "--sandbox-at";
const CANNOT_START: i32 = 126;

/// Each path with its rights; none if the server is only observed.
type Rules = Option<Vec<(OsString, u8)>>;

pub(super) struct Door(UnixListener, String);

impl Door {
    pub(super) fn open() -> io::Result<Self> {
        let name = format!(
            "mcp-receipt-{:x}",
            getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?
        );
        Ok(Self(
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?,
            name,
        ))
    }

    pub(super) fn command(&self, server: &Command) -> io::Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        command
            .args([ARGUMENT, &self.1])
            .arg(server.get_program())
            .args(server.get_args());
        server
            .get_current_dir()
            .map(|folder| command.current_dir(folder));
        Ok(command)
    }

    pub(super) fn admit(self, rules: Rules) -> io::Result<Listener> {
        let (mut stream, peer) = loop {
            let (stream, _) = self.0.accept()?;
            let peer = socket_peercred(&stream)?;
            if peer.uid == rustix::process::geteuid() {
                break (stream, peer.pid);
            }
        };
        // Unable to read its memory, we would see nothing. It then gets no rules, and gives up.
        File::open(format!("/proc/{}/mem", peer.as_raw_nonzero()))?;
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
            .map(Listener::new)
            .ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

pub(crate) fn init() {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    if let [flag, door, program, rest @ ..] = arguments.as_slice()
        && flag == ARGUMENT
    {
        let Err(error) = enter(door, Command::new(program).args(rest));
        eprintln!(
            "mcp-receipt: can't start {} in the sandbox: {error}",
            program.display()
        );
        process::exit(CANNOT_START);
    }
}

fn enter(door: &OsString, server: &mut Command) -> Result<Infallible, Box<dyn Error>> {
    let stream =
        UnixStream::connect_addr(&SocketAddr::from_abstract_name(door.as_encoded_bytes())?)?;
    let rules: Rules = serde_json::from_reader(io::BufReader::new(&stream))
        .map_err(|_| "the proxy may not read its memory; see kernel.yama.ptrace_scope")?;
    // Begun before the filter, which would make it wait for the very listener that it sends.
    let (sender, listeners) = mpsc::channel::<OwnedFd>();
    let courier = thread::Builder::new().spawn(move || {
        let listener = listeners.recv().map_err(io::Error::other)?;
        let (mut space, sent) = (
            [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
            [listener.as_fd()],
        );
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&sent));
        Ok::<_, io::Error>(sendmsg(
            &stream,
            &[IoSlice::new(&[0])],
            &mut control,
            SendFlags::empty(),
        )?)
    })?;
    rules.as_deref().map(confine).transpose()?;
    sender.send(kernel::install(&filter::program(rules.is_some()))?)?;
    courier.join().map_err(|_| "its listener was not sent")??;
    Err(server.exec().into())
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
    let changes = AccessFs::from_write(ABI::V3) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let meanings = [
        (LIST, AccessFs::ReadDir.into()),
        (READ, AccessFs::ReadFile.into()),
        (RUN, AccessFs::Execute.into()),
        (WRITE, changes),
    ];
    for (path, rights) in rules
        .iter()
        .map(|(path, rights)| (PathBuf::from(path), rights))
    {
        let held = meanings.iter().filter(|(right, _)| rights & right != 0);
        let mut access = held.fold(BitFlags::empty(), |all, (_, access)| all | *access);
        if !path.is_dir() {
            access &= AccessFs::from_file(ABI::V3);
        }
        // What is not there needs no rule.
        if let Some(place) = PathFd::new(&path).ok().filter(|_| !access.is_empty()) {
            ruleset = ruleset.add_rule(PathBeneath::new(place, access))?;
        }
    }
    ruleset.restrict_self()?;
    // Root keeps only what lets it use the granted folders, whoever owns them.
    let mut powers = capabilities(None)?;
    powers.permitted &= CapabilitySet::DAC_OVERRIDE;
    (powers.effective, powers.inheritable) = (powers.permitted, CapabilitySet::empty());
    Ok(set_capabilities(None, powers)?)
}
