// SPDX-License-Identifier: GPL-2.0

//! An RPC cannot complete while its memory is registered: that takes the proof of a fence.

use crate::{
    os::memory::Reclaimed,
    protocol::xdr::Xid,
    sunrpc::xprt::Link,
    verbs::{Handler, Live, Loan, Received},
};

fn with_the_loan(live: &Live<'_, impl Handler>, link: &Link, loan: Loan, reply: Received) {
    #[cfg(twin)]
    live.fence(loan, reply);
    #[cfg(broken)]
    link.complete(loan, None, None); // E0308
}

fn with_a_forged_proof(link: &Link, proof: Reclaimed, xid: Xid) {
    #[cfg(twin)]
    link.complete(proof, None, None);
    #[cfg(broken)]
    link.complete(Reclaimed::new(xid.0), None, None); // E0133
}

fn with_the_proof_of_another_rpc(link: &Link, mut proof: Reclaimed, xid: Xid) {
    #[cfg(broken)]
    let _ = core::mem::replace(&mut proof.tag, xid.0); // E0616
    link.complete(proof, None, None);
}

fn with_a_spent_proof(link: &Link, proof: Reclaimed) {
    link.complete(proof, None, None);
    #[cfg(broken)]
    link.complete(proof, None, None); // E0382
}
