//! System calls on sockets. A confined server has only TCP, and we make each connection for it,
//! to the address that we checked.

use std::{
    ffi::OsStr,
    io,
    mem::offset_of,
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use libc::{
    AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, SOCK_DGRAM, SOCK_SEQPACKET, SOCK_STREAM, mmsghdr,
    msghdr,
};
use mcp_receipt_core::body::{Act, Observation};
use rustix::{
    io::Errno,
    net::{self, RecvFlags},
};

use super::{
    dns,
    kernel::Answer,
    process::{Caller, LastLink},
    supervisor::{REFUSED, Supervisor},
};

/// The C library tries these for names and users, and does without.
const NAME_SERVICES: [&str; 5] = [
    "/run/nscd",
    "/var/run/nscd",
    "/run/systemd/resolve",
    "/run/systemd/userdb",
    "/var/lib/sss",
];
const MAX_ADDRESS_BYTES: i32 = 128;
/// As the kernel has it.
const MAX_MESSAGES: i32 = 1024;

enum Address {
    Internet(SocketAddr),
    Local(PathBuf),
    Other,
}

impl Supervisor {
    pub(super) fn socket(&self, caller: &Caller) -> Answer {
        let family = caller.number(0);
        let kind = caller.number(1) & 0xf;
        let unusual = match (family, kind, caller.number(2), &self.reach) {
            (AF_INET | AF_INET6, SOCK_STREAM, 0 | libc::IPPROTO_TCP, _)
            | (AF_UNIX, SOCK_STREAM | SOCK_SEQPACKET, ..) => return Answer::Proceed,
            (AF_INET | AF_INET6, SOCK_DGRAM, _, None) | (AF_UNIX | AF_NETLINK, .., None) => {
                return Answer::Proceed;
            }
            (AF_INET | AF_INET6, SOCK_DGRAM, _, Some(reach)) if reach.hosts.is_empty() => {
                "UDP socket"
            }
            // The C library opens these to sort addresses, and does without.
            (AF_INET | AF_INET6, SOCK_DGRAM, ..) | (AF_UNIX | AF_NETLINK, ..) => return REFUSED,
            _ => "unusual socket",
        };
        self.judge(Observation::of(Act::System, unusual), false)
    }

    pub(super) fn connect(self: &Arc<Self>, caller: &Caller) -> io::Result<Answer> {
        let address = Address::read(caller, caller.arguments[1], caller.number(2))?;
        let (Some(_), Address::Internet(peer)) = (&self.reach, &address) else {
            return Ok(self.contact(caller, &address));
        };
        if peer.port() == dns::PORT {
            return self.become_resolver(&caller.descriptor(0)?, peer.is_ipv6());
        }
        Ok(match self.contact(caller, &address) {
            Answer::Proceed => Answer::Done(net::connect(caller.descriptor(0)?, peer)),
            refused => refused,
        })
    }

    pub(super) fn listen(&self, caller: &Caller) -> io::Result<Answer> {
        let own = SocketAddr::try_from(net::getsockname(caller.descriptor(0)?)?);
        if self.reach.is_none()
            && let Ok(own) = &own
        {
            self.ports.lock().insert(own.port());
        }
        let target = match own {
            Ok(own) if own.ip().is_loopback() => "loopback",
            Ok(_) => "the network",
            Err(_) => "a local socket",
        };
        Ok(self.judge(Observation::of(Act::Listen, target), false))
    }

    pub(super) fn send(&self, caller: &Caller, address: u64, length: i32) -> io::Result<Answer> {
        Ok(if address == 0 || length == 0 {
            Answer::Proceed
        } else {
            self.contact(caller, &Address::read(caller, address, length)?)
        })
    }

    pub(super) fn send_messages(&self, caller: &Caller, count: i32) -> io::Result<Answer> {
        let headers = caller.read(
            caller.arguments[1],
            size_of::<mmsghdr>() * count.clamp(1, MAX_MESSAGES) as usize,
        )?;
        for header in headers.chunks(size_of::<mmsghdr>()) {
            let length = header
                .get(offset_of!(msghdr, msg_namelen)..)
                .and_then(<[u8]>::first_chunk);
            let Some((address, length)) = header.first_chunk().zip(length) else {
                break;
            };
            let answer = self.send(
                caller,
                u64::from_ne_bytes(*address),
                i32::from_ne_bytes(*length),
            )?;
            if !answer.proceeds() {
                return Ok(answer);
            }
        }
        Ok(Answer::Proceed)
    }

    /// Looks at the datagram that the caller is about to take, if a resolver sent it.
    pub(super) fn overhear(&self, caller: &Caller) -> io::Result<Answer> {
        let socket = caller.descriptor(0)?;
        let mut message = [0; 4096];
        // Even a look takes away a pending error, which the caller must then get.
        let (length, _, sender) = match net::recvfrom(
            socket,
            &mut message[..],
            RecvFlags::PEEK | RecvFlags::DONTWAIT,
        ) {
            Err(Errno::AGAIN) => return Ok(Answer::Proceed),
            other => other?,
        };
        let sender = sender.and_then(|sender| SocketAddr::try_from(sender).ok());
        if !sender.is_some_and(|sender| self.is_resolver(&sender)) {
            return Ok(Answer::Proceed);
        }
        let Some((name, addresses)) = dns::read_response(&message[..length]) else {
            return Ok(Answer::Proceed);
        };
        self.directory.learn(&name, &addresses);
        Ok(self.judge(Observation::of(Act::Lookup, name), true))
    }

    fn is_resolver(&self, peer: &SocketAddr) -> bool {
        peer.port() == dns::PORT && self.directory.is_resolver(peer.ip().to_canonical())
    }

    fn contact(&self, caller: &Caller, address: &Address) -> Answer {
        let unspoken = if self.reach.is_some() {
            REFUSED
        } else {
            Answer::Proceed
        };
        match address {
            Address::Local(path) if is_name_service(path) => unspoken,
            Address::Local(path) => self.contact_local(caller, path),
            Address::Internet(peer) if self.is_own_listener(peer) => unspoken,
            Address::Internet(peer) if peer.port() != 0 && !self.is_resolver(peer) => {
                self.contact_host(peer)
            }
            // Port 0 is how the C library asks for a route.
            _ => unspoken,
        }
    }

    fn is_own_listener(&self, peer: &SocketAddr) -> bool {
        peer.ip().is_loopback() && self.ports.lock().contains(&peer.port())
    }

    fn contact_local(&self, caller: &Caller, path: &Path) -> Answer {
        let place = if path.as_os_str().is_empty() {
            String::new()
        } else {
            let (socket, _) = caller.resolve(&caller.own("cwd").join(path), LastLink::Follow);
            self.names.folder(&socket, true)
        };
        let seen = Observation::of(Act::Contact, format!("unix:{place}"));
        self.judge(seen, false)
    }

    fn contact_host(&self, peer: &SocketAddr) -> Answer {
        let ip = peer.ip().to_canonical();
        let port = peer.port();
        let literal = if ip.is_ipv6() {
            format!("[{ip}]")
        } else {
            ip.to_string()
        };
        let mut names = self.directory.names_of(ip);
        let granted = self.granted_name(ip, port, &names, &literal);
        let host = granted.clone().or(names.pop()).unwrap_or(literal.clone());
        let seen = Observation {
            address: (literal != host).then_some(literal),
            ..Observation::of(Act::Contact, format!("{host}:{port}"))
        };
        self.judge(seen, granted.is_some())
    }

    /// The name under which the grant allows `ip`: one of the `names` that it was found under, the
    /// `literal` address, or a host that the grant spells out.
    fn granted_name(
        &self,
        ip: IpAddr,
        port: u16,
        names: &[String],
        literal: &str,
    ) -> Option<String> {
        let reach = self.reach.as_ref()?;
        let is_granted = |name: &str| reach.has_address(name, SocketAddr::new(ip, port));
        let mut known = names.iter().rev().map(String::as_str).chain([literal]);
        if let Some(name) = known.find(|name| is_granted(name)) {
            return Some(name.to_owned());
        }
        // As for a name in /etc/hosts, which the server doesn't ask us about.
        reach
            .named_hosts()
            .find(|name| is_granted(name) && addresses_of(name).contains(&ip))
            .map(str::to_owned)
    }

    /// Connects `socket` to a resolver of ours, which knows only the granted names.
    fn become_resolver(self: &Arc<Self>, socket: &OwnedFd, is_ipv6: bool) -> io::Result<Answer> {
        let resolver = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let ip: IpAddr = if is_ipv6 {
            Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()
        } else {
            Ipv4Addr::LOCALHOST.into()
        };
        let outcome = net::connect(socket, &SocketAddr::new(ip, resolver.local_addr()?.port()));
        if let Ok(()) | Err(Errno::INPROGRESS) = outcome {
            let own = SocketAddr::try_from(net::getsockname(socket)?)?;
            let supervisor = Arc::clone(self);
            thread::Builder::new().spawn(move || {
                let (stream, _) = resolver
                    .accept()
                    .ok()
                    .filter(|(_, peer)| peer.port() == own.port())?;
                dns::serve(stream, |name| supervisor.look_up(name)).ok()
            })?;
        }
        Ok(Answer::Done(outcome))
    }

    fn look_up(&self, name: &str) -> Vec<IpAddr> {
        let is_granted = self
            .reach
            .as_ref()
            .is_some_and(|reach| reach.has_host(name, None));
        let is_allowed = self
            .judge(Observation::of(Act::Lookup, name), is_granted)
            .proceeds();
        let addresses = if is_allowed {
            addresses_of(name)
        } else {
            Vec::new()
        };
        self.directory.learn(name, &addresses);
        addresses
    }
}

fn is_name_service(socket: &Path) -> bool {
    NAME_SERVICES
        .iter()
        .any(|service| socket.starts_with(service))
}

fn addresses_of(name: &str) -> Vec<IpAddr> {
    (name, 0)
        .to_socket_addrs()
        .into_iter()
        .flatten()
        .map(|address| address.ip())
        .collect()
}

impl Address {
    fn read(caller: &Caller, address: u64, length: i32) -> io::Result<Self> {
        let bytes = caller.read(address, length.clamp(0, MAX_ADDRESS_BYTES) as usize)?;
        let Some((family, rest)) = bytes.split_first_chunk() else {
            return Ok(Self::Other);
        };
        let port = rest
            .first_chunk()
            .map_or(0, |port| u16::from_be_bytes(*port));
        let ip: Option<IpAddr> = match i32::from(u16::from_ne_bytes(*family)) {
            // A datagram to no family goes to that IPv4 address.
            AF_INET | libc::AF_UNSPEC => rest
                .get(2..)
                .and_then(<[u8]>::first_chunk::<4>)
                .map(|ip| (*ip).into()),
            AF_INET6 => rest
                .get(6..)
                .and_then(<[u8]>::first_chunk::<16>)
                .map(|ip| (*ip).into()),
            AF_UNIX => {
                let path = rest.split(|byte| *byte == 0).next().unwrap_or_default();
                return Ok(Self::Local(Path::new(OsStr::from_bytes(path)).to_owned()));
            }
            _ => None,
        };
        Ok(ip.map_or(Self::Other, |ip| Self::Internet(SocketAddr::new(ip, port))))
    }
}
