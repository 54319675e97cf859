//! Finds the local user at the other end of a loopback connection.
//!
//! TCP has no `SO_PEERCRED`, so this asks the kernel about the client's socket, as `ss -e` does.
//! The layouts are those of `linux/netlink.h` and `linux/inet_diag.h`; see sock_diag(7).

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, Socket, Type};

const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const AF_NETLINK: i32 = 16;
const IPPROTO_TCP: u8 = 6;
const NETLINK_SOCK_DIAG: i32 = 4;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
/// The size of an `nlmsghdr` followed by an `inet_diag_req_v2`.
const REQUEST_LENGTH: u32 = 72;
/// Offsets in the reply, which is an `nlmsghdr` and then an `inet_diag_msg` or an error's number.
const TYPE_OFFSET: usize = 4;
const ERROR_OFFSET: usize = 16;
const REMOTE_PORT_OFFSET: usize = 22;
const UID_OFFSET: usize = 80;
const INODE_OFFSET: usize = 84;

/// Returns the user who created the socket at `client` that is connected to `server`. Never blocks.
///
/// Returns `None` if no process on this machine holds such a socket, and an error if the kernel
/// refuses the query.
pub fn uid_of(client: SocketAddr, server: SocketAddr) -> io::Result<Option<u32>> {
    let mut kernel =
        Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, Some(NETLINK_SOCK_DIAG.into()))?;
    kernel.set_nonblocking(true)?;
    // The kernel answers before the write returns.
    kernel.write_all(&request(client, server))?;
    let mut reply = [0; 256];
    let length = kernel.read(&mut reply)?;
    let reply = &reply[..length];

    if u16::from_ne_bytes(field(reply, TYPE_OFFSET)?) != SOCK_DIAG_BY_FAMILY {
        let error = io::Error::from_raw_os_error(-i32::from_ne_bytes(field(reply, ERROR_OFFSET)?));
        return if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) };
    }
    // With no such connection, the kernel describes a listener on the client's port instead.
    let is_connection = u16::from_be_bytes(field(reply, REMOTE_PORT_OFFSET)?) == server.port();
    // A socket that its process has closed has no inode, and is reported as root's.
    let is_open = u32::from_ne_bytes(field(reply, INODE_OFFSET)?) != 0;
    Ok((is_connection && is_open).then_some(u32::from_ne_bytes(field(reply, UID_OFFSET)?)))
}

fn request(client: SocketAddr, server: SocketAddr) -> Vec<u8> {
    let family = if client.ip().to_canonical().is_ipv4() { AF_INET } else { AF_INET6 };
    let sequence_and_port_id = [0; 8];
    let any_state = [0xff; 4];
    let any_interface = [0; 4];
    let no_cookie = [0xff; 8];
    let fields: [&[u8]; 12] = [
        &REQUEST_LENGTH.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_port_id,
        &[family, IPPROTO_TCP, 0, 0],
        &any_state,
        &client.port().to_be_bytes(),
        &server.port().to_be_bytes(),
        &padded(client.ip()),
        &padded(server.ip()),
        &any_interface,
        &no_cookie,
    ];
    fields.concat()
}

/// Returns an address in the kernel's 16-byte form, where IPv4 fills the first four bytes.
fn padded(address: IpAddr) -> [u8; 16] {
    match address.to_canonical() {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    }
}

fn field<const N: usize>(reply: &[u8], offset: usize) -> io::Result<[u8; N]> {
    let bytes = reply.get(offset..).and_then(|rest| rest.first_chunk());
    bytes.copied().ok_or_else(|| io::Error::other("the kernel's reply is too short"))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use nix::unistd::Uid;

    use super::*;

    #[test]
    fn a_client_is_known_only_while_it_holds_its_socket() {
        // A machine may have IPv6 turned off.
        let ipv6 = ["[::1]:0", "[::ffff:127.0.0.1]:0"].into_iter().flat_map(TcpListener::bind);
        for listener in ipv6.chain([TcpListener::bind("127.0.0.1:0").unwrap()]) {
            let server = listener.local_addr().unwrap();
            let stream = TcpStream::connect(server).unwrap();
            let (_accepted, client) = listener.accept().unwrap();
            assert_eq!(uid_of(client, server).unwrap(), Some(Uid::effective().as_raw()));

            // A child process that another test is starting may briefly hold a copy of the socket.
            drop(stream);
            let is_forgotten = |_| {
                std::thread::sleep(std::time::Duration::from_millis(5));
                uid_of(client, server).unwrap().is_none()
            };
            assert!((0..6000).any(is_forgotten), "{server}");
        }
    }

    #[test]
    fn a_listener_on_the_clients_port_does_not_pass_for_the_client() {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [client, server] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
        assert_eq!(uid_of(client, server).unwrap(), None);
    }
}
