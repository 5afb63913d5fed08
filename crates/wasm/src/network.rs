//! A component's way to the granted hosts, by TCP.

use std::{
    collections::HashSet,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    sync::Arc,
};

use mcp_receipt_grant::Reach;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use wasmtime::{
    Result, StoreContextMut,
    component::{Linker, Resource},
};
use wasmtime_wasi::{
    WasiCtxBuilder, WasiView,
    p2::bindings::sockets::{ip_name_lookup::Host, network},
    sockets::{SocketAddrUse, WasiSocketsView},
};

const LOOKUPS: &str = "wasi:sockets/ip-name-lookup@0.2.12";
const MAX_NAMES: usize = 256;

pub(crate) struct Network {
    reach: Reach,
    /// The granted names that the guest has looked up.
    looked_up: Mutex<HashSet<String>>,
}

impl Network {
    pub(crate) fn allow(reach: &Reach, wasi: &mut WasiCtxBuilder) -> Arc<Self> {
        let network = Arc::new(Self {
            reach: reach.clone(),
            looked_up: Mutex::default(),
        });
        let has_hosts = !reach.hosts.is_empty();
        let checker = Arc::clone(&network);
        wasi.allow_tcp(has_hosts)
            .allow_ip_name_lookup(has_hosts)
            .socket_addr_check(move |address, purpose| {
                Box::pin(Arc::clone(&checker).permits(address, purpose))
            });
        network
    }

    /// The name itself could carry a secret out, so only granted ones are looked up.
    pub(crate) fn guard_lookups<T: WasiView + 'static>(
        linker: &mut Linker<T>,
        network_of: fn(&T) -> &Self,
    ) -> Result<()> {
        let resolve =
            move |mut store: StoreContextMut<'_, T>,
                  (handle, name): (Resource<network::Network>, String)| {
                let state = store.data_mut();
                if name.parse::<IpAddr>().is_err() && !network_of(state).admits(&name) {
                    return Ok((Err(network::ErrorCode::AccessDenied),));
                }
                match state.sockets().resolve_addresses(handle, name) {
                    Ok(stream) => Ok((Ok(stream),)),
                    Err(error) => Ok((Err(error.downcast()?),)),
                }
            };
        linker
            .allow_shadowing(true)
            .instance(LOOKUPS)?
            .func_wrap("resolve-addresses", resolve)
    }

    async fn permits(self: Arc<Self>, address: SocketAddr, purpose: SocketAddrUse) -> bool {
        match purpose {
            SocketAddrUse::TcpConnect => spawn_blocking(move || self.leads_to(address))
                .await
                .unwrap_or(false),
            // Connecting binds to any port first.
            SocketAddrUse::TcpBind => address.port() == 0,
            _ => false,
        }
    }

    fn admits(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        let is_granted = self.reach.has_host(&name, None);
        let mut looked_up = self.looked_up.lock();
        if looked_up.len() >= MAX_NAMES {
            looked_up.clear();
        }
        if is_granted {
            looked_up.insert(name);
        }
        is_granted
    }

    fn leads_to(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        let port = address.port();
        let names = self.looked_up.lock().clone();
        let literal = if ip.is_ipv6() {
            format!("[{ip}]")
        } else {
            ip.to_string()
        };
        let is_granted = |host: &str| self.reach.has_address(host, address);
        is_granted(&literal)
            || names
                .iter()
                .any(|name| is_granted(name) && resolves_to(name, port, ip))
    }
}

fn resolves_to(name: &str, port: u16, ip: IpAddr) -> bool {
    (name, port)
        .to_socket_addrs()
        .is_ok_and(|mut all| all.any(|own| own.ip() == ip))
}
