//! Which name an address was found under.

use std::{
    collections::HashMap,
    fs,
    io::{self, Read, Write},
    net::{IpAddr, Ipv4Addr, TcpStream},
};

use parking_lot::Mutex;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE, rdata::RData};

pub(super) const PORT: u16 = 53;
const MAX_ADDRESSES: usize = 10_000;
const SECONDS_TO_LIVE: u32 = 30;

pub(super) struct Directory {
    /// The machine's own. Any other could call an address what it likes.
    resolvers: Vec<IpAddr>,
    /// The latest name last.
    names: Mutex<HashMap<IpAddr, Vec<String>>>,
}

impl Directory {
    pub(super) fn new() -> Self {
        let settings = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        let named = settings.lines().filter_map(|line| {
            line.strip_prefix("nameserver")?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        });
        Self {
            resolvers: named.chain([Ipv4Addr::LOCALHOST.into()]).collect(),
            names: Mutex::default(),
        }
    }

    pub(super) fn is_resolver(&self, address: IpAddr) -> bool {
        self.resolvers.contains(&address)
    }

    pub(super) fn names_of(&self, address: IpAddr) -> Vec<String> {
        self.names.lock().get(&address).cloned().unwrap_or_default()
    }

    pub(super) fn learn(&self, name: &str, addresses: &[IpAddr]) {
        let mut all = self.names.lock();
        if all.values().map(Vec::len).sum::<usize>() > MAX_ADDRESSES {
            all.clear();
        }
        for address in addresses {
            let names = all.entry(*address).or_default();
            names.retain(|own| own != name);
            names.push(name.to_owned());
        }
    }
}

/// The name that a response is about, and the addresses that it gives.
pub(super) fn read_response(message: &[u8]) -> Option<(String, Vec<IpAddr>)> {
    let packet = Packet::parse(message).ok()?;
    let address = |record: &ResourceRecord<'_>| match &record.rdata {
        RData::A(own) => Some(IpAddr::V4(own.address.into())),
        RData::AAAA(own) => Some(IpAddr::V6(own.address.into())),
        _ => None,
    };
    Some((
        packet
            .questions
            .first()?
            .qname
            .to_string()
            .to_ascii_lowercase(),
        packet.answers.iter().filter_map(address).collect(),
    ))
}

/// Answers a confined server's questions with what `look_up` gives, until it hangs up.
pub(super) fn serve(
    mut stream: TcpStream,
    look_up: impl Fn(&str) -> Vec<IpAddr>,
) -> io::Result<()> {
    loop {
        let mut length = [0; 2];
        stream.read_exact(&mut length)?;
        let mut message = vec![0; u16::from_be_bytes(length).into()];
        stream.read_exact(&mut message)?;
        let reply = reply_to(&message, &look_up)?;
        stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat())?;
    }
}

fn reply_to(message: &[u8], look_up: impl Fn(&str) -> Vec<IpAddr>) -> io::Result<Vec<u8>> {
    let query = Packet::parse(message).map_err(io::Error::other)?;
    let question = query
        .questions
        .first()
        .ok_or(io::ErrorKind::InvalidData)?
        .clone();
    let addresses = look_up(&question.qname.to_string().to_ascii_lowercase());
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    *reply.rcode_mut() = if addresses.is_empty() {
        RCODE::NameError
    } else {
        RCODE::NoError
    };
    for address in addresses {
        let data = match (address, question.qtype) {
            (IpAddr::V4(own), QTYPE::TYPE(TYPE::A)) => RData::A(own.into()),
            (IpAddr::V6(own), QTYPE::TYPE(TYPE::AAAA)) => RData::AAAA(own.into()),
            _ => continue,
        };
        let record = ResourceRecord::new(question.qname.clone(), CLASS::IN, SECONDS_TO_LIVE, data);
        reply.answers.push(record);
    }
    reply.questions.push(question);
    reply.build_bytes_vec_compressed().map_err(io::Error::other)
}
