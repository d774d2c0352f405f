// SPDX-License-Identifier: GPL-2.0

//! Calls that are built before their turn to be sent.

use super::{
    data::*,
    rig::{connect_as, nothing_is_mapped, soon, End, Settings, CONFIG},
};
use crate::{
    compat::prelude::*,
    observe::Stat,
    os::alloc::AllocMode::Wait,
    protocol::{chunk::Segment, requester::Chunks, xdr::Xid},
    rdma::imitation,
    sunrpc::xprt::Fenced,
    transport::QpConfig,
};

/// A connection on which the XIDs from 0 to 7 have places of their own.
fn connect() -> Result<(End, End)> {
    let client = QpConfig {
        registered_calls: 8,
        ..CONFIG
    };
    connect_as(client, CONFIG)
}

/// Prepares the Call `xid`, whose bytes have that seed. It exposes `sink`, if there is one.
fn prepare(client: &End, xid: u32, sink: Option<&Buffer>) -> Result<KVec<Segment>> {
    let (qp, mut segments) = (client.qp().ok_or(ENOTCONN)?, KVec::new());
    let mut chain = qp.send_chain(Xid(xid), Wait)?;
    if let Some(sink) = sink {
        chain.register(sink.writable()?, |it| Ok(segments.push(it, GFP_KERNEL)?))?;
    }
    chain.send(&call(xid), None)?.keep_prepared(&Chunks::NONE);
    Ok(segments)
}

fn call(xid: u32) -> Message {
    Message { seed: xid, len: 50 }
}

fn prepared_calls(client: &End) -> Option<u32> {
    client.qp().map(|qp| qp.prepared_calls())
}

/// Keeps new Send contexts from being made, and gives all that there are to prepared Calls.
fn use_up_the_contexts(client: &End) -> Result {
    imitation::FAIL_MAP.set(1);
    let (qp, mut chains) = (client.qp().ok_or(ENOTCONN)?, KVec::new());
    while let Ok(chain) = qp.send_chain(Xid(chains.len() as u32), Wait) {
        chains.push(chain, GFP_KERNEL)?;
    }
    for chain in chains {
        chain.send(&NOTE, None)?.keep_prepared(&Chunks::NONE);
    }
    (qp.prepared_calls() > 0).then_some(()).ok_or(ENOENT)
}

#[kunit_tests(rpcrdma_prepared)]
mod suite {
    use super::*;

    #[test]
    fn they_can_be_sent_in_any_order() -> Result {
        let (_settings, (client, server)) = (Settings::bouncing(), connect()?);
        (1..=4).try_for_each(|xid| prepare(&client, xid, None).map(drop))?;
        for xid in [3, 1, 4, 2] {
            let qp = client.qp().ok_or(ENOTCONN)?;
            qp.take_prepared(Xid(xid)).ok_or(ENOENT)?.0.post();
            assert!(qp.take_prepared(Xid(xid)).is_none());
            drop(qp);
            assert!(call(xid).is(&receive(&server)?));
        }
        assert_eq!(prepared_calls(&client), Some(0));
        Ok(())
    }

    #[test]
    fn cancelling_one_undoes_only_that() -> Result {
        let (_settings, (client, server)) = (Settings::bouncing(), connect()?);
        let [source, cancelled, sink] = buffers(5, 9000)?;
        prepare(&client, 1, Some(&cancelled))?;
        let of_one = client.record().get(Stat::MrsInUse);
        let segments = prepare(&client, 2, Some(&sink))?;
        let of_both = client.record().get(Stat::MrsInUse);
        client.share().cancel_prepared(Xid(1));
        assert!(cancelled.is_released() && cancelled.holds(2)? && sink.is_held());
        assert_eq!(client.record().get(Stat::MrsInUse), of_both - of_one);

        let qp = client.qp().ok_or(ENOTCONN)?;
        let posted = qp.take_prepared(Xid(2)).ok_or(ENOENT)?.0.post();
        drop(qp);
        receive(&server)?;
        write(&server, &source, &segments, None)?;
        assert_eq!(fence(&client, posted)?, 2);
        assert!(sink.holds(1)? && sink.is_released());
        Ok(())
    }

    #[test]
    fn the_end_of_the_connection_frees_them() -> Result {
        let (_settings, (client, server)) = (Settings::bouncing(), connect()?);
        let sink = Buffer::new(1, 5, 9000)?;
        prepare(&client, 1, Some(&sink))?;
        drop(server);
        assert!(soon(|| client.has_failed()));
        client.share().cancel_prepared(Xid(1));
        // No waiting: the RPC may free its pages as soon as it has been cancelled.
        assert!(!sink.is_held() && nothing_is_mapped());
        Ok(())
    }

    /// They may be waiting for the credit that the fence frees.
    #[test]
    fn a_fence_takes_the_reserve_from_them() -> Result {
        let (_settings, (client, server)) = (Settings::plain(), connect()?);
        let sink = Buffer::new(1, 0, 10)?;
        let (posted, _) = expose((&client, &server), sink.writable()?)?;
        send(&server, NOTE, None)?;
        let message = receive(&client)?;
        use_up_the_contexts(&client)?;
        client.qp().ok_or(ENOTCONN)?.fence(posted, message);
        assert_eq!(client.next(|probe| &probe.fences)?.xid(), TAG);
        Ok(())
    }

    /// The Reply to a callback is such a message, and sunrpc sends nothing queued behind it.
    #[test]
    fn any_other_message_takes_the_reserve_from_them() -> Result {
        let (_settings, (client, server)) = (Settings::plain(), connect()?);
        use_up_the_contexts(&client)?;
        assert_eq!(send(&client, NOTE, None), Ok(()));
        assert!(NOTE.is(&receive(&server)?));
        assert_eq!(prepared_calls(&client), Some(0));
        Ok(())
    }

    #[test]
    fn the_later_of_two_with_one_place_is_kept() -> Result {
        let (_settings, (client, _server)) = (Settings::bouncing(), connect()?);
        let sink = Buffer::new(1, 5, 9000)?;
        prepare(&client, 1, Some(&sink))?;
        prepare(&client, 9, None)?;
        assert!(sink.is_released() && client.record().get(Stat::MrsInUse) == 0);
        let qp = client.qp().ok_or(ENOTCONN)?;
        assert!(qp.take_prepared(Xid(1)).is_none() && qp.take_prepared(Xid(9)).is_some());
        Ok(())
    }
}
