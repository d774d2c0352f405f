// SPDX-License-Identifier: GPL-2.0

//! Finding where a packet would go. One process has every function, so there are no packets.

use crate::{
    adapter::{Adapter, QpId},
    function::Function,
    queue_pair::{Connection, Gid, Path},
};
use std::net::Ipv6Addr;

/// The bytes that a datagram's Receive holds before the payload.
pub const ROUTE_HEADER: usize = 40;

impl Function {
    pub fn source_of(&self, path: Path) -> Option<Gid> {
        self.objects.gids.get(&path.source).copied()
    }
}

impl Adapter {
    /// The function that has a GID, if it can be reached from another.
    pub(crate) fn owner(&self, from: usize, gid: Gid) -> Option<usize> {
        let owner = self.functions.iter().position(|function| {
            function.is_on_network() && function.objects.gids.values().any(|own| *own == gid)
        });
        owner.filter(|_| self.functions[from].is_on_network())
    }

    /// The queue pair that would accept this one's packets now.
    pub(crate) fn peer(&self, id: QpId) -> Option<QpId> {
        let function = &self.functions[id.function];
        let ours = function.objects.qps.get(&id.qpn)?.connection;
        if ours.cut || !function.is_on_network() {
            return None;
        }
        let accepts = |function: &Function, qpn, is_peer: &dyn Fn(Connection) -> bool| {
            function.objects.qps.get(&qpn).is_some_and(|qp| {
                let in_sequence = qp.connection.receive_sequence == ours.send_sequence;
                in_sequence && qp.can_receive() && !qp.datagram && is_peer(qp.connection)
            })
        };

        if let Some([local, remote]) = ours.sockets {
            let is_peer = |theirs: Connection| theirs.sockets == Some([remote, local]);
            return self
                .functions
                .iter()
                .enumerate()
                .find_map(|(index, function)| {
                    let mut qpns = function.objects.qps.keys().copied();
                    let qpn = qpns.find(|&qpn| accepts(function, qpn, &is_peer))?;
                    function.is_on_network().then_some(QpId {
                        function: index,
                        qpn,
                    })
                });
        }
        let source = function.source_of(ours.path)?;
        let owner = self.owner(id.function, ours.path.destination)?;
        let is_peer =
            |theirs: Connection| theirs.qpn == id.qpn && theirs.path.destination == source;
        accepts(&self.functions[owner], ours.qpn, &is_peer).then_some(QpId {
            function: owner,
            qpn: ours.qpn,
        })
    }
}

/// The IP header of a datagram as its Receive shows it, and whether that is IPv6.
pub fn route_header(source: Gid, destination: Gid) -> ([u8; ROUTE_HEADER], bool) {
    const UDP: u8 = 17;
    const HOP_LIMIT: u8 = 64;

    let mut header = [0; ROUTE_HEADER];
    let is_ipv6 = Ipv6Addr::from(destination).to_ipv4_mapped().is_none();
    if is_ipv6 {
        (header[0], header[6], header[7]) = (0x60, UDP, HOP_LIMIT);
        header[8..24].copy_from_slice(&source);
        header[24..].copy_from_slice(&destination);
    } else {
        (header[20], header[28], header[29]) = (0x45, HOP_LIMIT, UDP);
        header[32..36].copy_from_slice(&source[12..]);
        header[36..].copy_from_slice(&destination[12..]);
    }
    (header, is_ipv6)
}
