//! A component's way to the granted hosts, by TCP.

use std::{
    collections::HashSet,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    sync::Arc,
};

use mcp_receipt_grant::Reach;
use parking_lot::Mutex;
use wasmtime::{
    Result, StoreContextMut,
    component::{Linker, Resource},
};
use wasmtime_wasi::{
    WasiCtxBuilder,
    p2::bindings::sockets::{ip_name_lookup::Host, network},
    sockets::{SocketAddrUse, WasiSocketsView},
};

use crate::instance::State;

const LOOKUPS: &str = "wasi:sockets/ip-name-lookup@0.2.12";
const MAX_NAMES: usize = 256;

/// With the granted names that the guest has looked up.
#[derive(Clone)]
pub(crate) struct Network(Arc<(Reach, Mutex<HashSet<String>>)>);

impl Network {
    pub(crate) fn allow(reach: &Reach, wasi: &mut WasiCtxBuilder) -> Self {
        let (network, has_any) = (
            Self(Arc::new((reach.clone(), Mutex::default()))),
            !reach.hosts.is_empty(),
        );
        let own = network.clone();
        wasi.allow_tcp(has_any)
            .allow_ip_name_lookup(has_any)
            .socket_addr_check(move |address, purpose| {
                let own = own.clone();
                Box::pin(async move {
                    match purpose {
                        SocketAddrUse::TcpConnect => {
                            tokio::task::spawn_blocking(move || own.leads_to(address))
                                .await
                                .unwrap_or(false)
                        }
                        // Connecting binds to any port first.
                        SocketAddrUse::TcpBind => address.port() == 0,
                        _ => false,
                    }
                })
            });
        network
    }

    /// The name itself could carry a secret out, so only granted ones are looked up.
    pub(crate) fn guard_lookups(linker: &mut Linker<State>) -> Result<()> {
        let resolve = |mut store: StoreContextMut<'_, State>,
                       (handle, name): (Resource<network::Network>, String)| {
            let state = store.data_mut();
            if name.parse::<IpAddr>().is_err() && !state.network.admits(&name) {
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

    fn admits(&self, name: &str) -> bool {
        let ((reach, asked), name) = (&*self.0, name.to_ascii_lowercase());
        let (is_granted, mut asked) = (reach.has_host(&name, None), asked.lock());
        if asked.len() >= MAX_NAMES {
            asked.clear();
        }
        asked.extend(is_granted.then_some(name));
        is_granted
    }

    fn leads_to(&self, address: SocketAddr) -> bool {
        let ((reach, asked), ip, port) = (&*self.0, address.ip().to_canonical(), address.port());
        let has_address = |name: &String| {
            (name.as_str(), port)
                .to_socket_addrs()
                .is_ok_and(|mut all| all.any(|own| own.ip() == ip))
        };
        let names = asked.lock().clone();
        reach.has_host(
            &if ip.is_ipv6() {
                format!("[{ip}]")
            } else {
                ip.to_string()
            },
            Some(port),
        ) || names
            .iter()
            .any(|name| reach.has_host(name, Some(port)) && has_address(name))
    }
}
