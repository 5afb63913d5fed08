use wasip2::sockets::{
    instance_network::instance_network,
    ip_name_lookup::resolve_addresses,
    network::{ErrorCode, IpAddress, IpAddressFamily, IpSocketAddress, Ipv4SocketAddress},
    tcp_create_socket::create_tcp_socket,
};

/// A name is looked up, and an address is used as it is.
pub fn connect(target: &str) -> Result<(), ErrorCode> {
    let (host, port) = target.split_once(':').ok_or(ErrorCode::InvalidArgument)?;
    let (network, port) = (
        instance_network(),
        port.parse().map_err(|_| ErrorCode::InvalidArgument)?,
    );
    let address = match host.parse::<std::net::Ipv4Addr>() {
        Ok(address) => address.octets().into(),
        Err(_) => {
            let found = resolve_addresses(&network, host)?;
            found.subscribe().block();
            loop {
                if let IpAddress::Ipv4(address) = found
                    .resolve_next_address()?
                    .ok_or(ErrorCode::NameUnresolvable)?
                {
                    break address;
                }
            }
        }
    };
    let socket = create_tcp_socket(IpAddressFamily::Ipv4)?;
    socket.start_connect(
        &network,
        IpSocketAddress::Ipv4(Ipv4SocketAddress { port, address }),
    )?;
    socket.subscribe().block();
    socket.finish_connect().map(drop)
}
