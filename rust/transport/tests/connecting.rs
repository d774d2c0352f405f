// SPDX-License-Identifier: GPL-2.0

//! Making connections, failing to, and ending them.

use super::{data::*, rig::*};
use crate::{
    compat::prelude::*,
    observe::{Cause, Stat},
    rdma::imitation,
    transport::{Devices, QpConfig},
};
use core::time::Duration;
use kernel::sync::atomic::Relaxed;

#[kunit_tests(rpcrdma_connecting)]
mod suite {
    use super::*;

    #[test]
    fn private_data_crosses_both_ways() -> Result {
        assert!(Devices::sees_a_device());
        let (listener, knocks) = listen(true)?;
        assert!(listener.address().port() != 0);
        let dialling = dial(listener.address(), CONFIG)?;
        wait(|| knocks.take())?;
        let (server, more) = listener.take().ok_or(ENOENT)?;
        assert!(!more);
        assert!(accept(&server, CONFIG).is_ok());

        let (client, hello) = wait(|| dialling.take())?;
        assert!(hello == Ok(Some(*SERVER_HELLO)));
        let request = server.handler().request.ok_or(ENOENT)?;
        assert_eq!(request.hello, Some(*CLIENT_HELLO));
        let local = client.record().local_port().ok_or(ENOENT)?.local;
        assert_eq!(request.peer.ip(), local.ip());
        assert_eq!(client.record().get(Stat::Receives), CONFIG.receives.into());
        Ok(())
    }

    #[test]
    fn read_depth_is_the_least_of_both_ends() -> Result {
        let _settings = Settings::plain();
        for (inbound, outbound) in [(3, 9), (9, 3)] {
            imitation::MAX_QP_RD_ATOM.0.store(inbound, Relaxed);
            imitation::MAX_QP_INIT_RD_ATOM.0.store(outbound, Relaxed);
            let (_client, server) = connect()?;
            assert_eq!(server.handler().request.ok_or(ENOENT)?.outbound.get(), 3);
        }
        Ok(())
    }

    #[test]
    fn a_closed_port_refuses() -> Result {
        let address = listen(true)?.0.address();
        let dialling = dial(address, CONFIG)?;
        assert!(wait(|| dialling.take())?.1 == Err(Cause::Refused));
        Ok(())
    }

    #[test]
    fn the_acceptor_can_refuse() -> Result {
        let (listener, _) = listen(false)?;
        let dialling = dial(listener.address(), CONFIG)?;
        assert!(wait(|| dialling.take())?.1 == Err(Cause::Refused));
        assert!(listener.take().is_none());
        Ok(())
    }

    #[test]
    fn dropping_a_listener_refuses_waiting_requests() -> Result {
        let (listener, knocks) = listen(true)?;
        let dialling = dial(listener.address(), CONFIG)?;
        wait(|| knocks.take())?;
        drop(listener);
        assert!(wait(|| dialling.take())?.1 == Err(Cause::Refused));
        assert!(nothing_is_mapped());
        Ok(())
    }

    #[test]
    fn a_config_beyond_the_device_is_unsupported() -> Result {
        let (_settings, (listener, _)) = (Settings::narrow(), listen(true)?);
        let receives = imitation::MAX_QP_WR.0.load(Relaxed);
        let dialling = dial(listener.address(), QpConfig { receives, ..CONFIG })?;
        assert!(wait(|| dialling.take())?.1 == Err(Cause::Unsupported));

        let receives = receives - 1;
        connect_as(QpConfig { receives, ..CONFIG }, CONFIG).map(drop)
    }

    #[test]
    fn dropping_either_end_tells_the_other() -> Result {
        for swap in [false, true] {
            let (client, server) = connect()?;
            send(&client, NOTE, None)?;
            receive(&server)?;
            let (leaver, other) = match swap {
                false => (client, server),
                true => (server, client),
            };
            // siw fails a Send that is under way when the peer leaves, so the leaver speaks last.
            send(&leaver, NOTE, None)?;
            receive(&other)?;
            let left = leaver.share();
            drop(leaver);
            assert!(left.qp().is_none() && !left.has_failed());
            assert!(soon(|| other.has_failed()));
            assert!(other.cause() == Some(Cause::PeerClosed));
            assert!(nothing_is_mapped());
        }
        Ok(())
    }

    #[test]
    fn a_later_request_does_not_postpone_a_tick() -> Result {
        let (client, _server) = connect()?;
        let before = client.handler().ticks.load(Relaxed);
        assert!(soon(|| {
            client.wake(Duration::from_secs(1));
            client.handler().ticks.load(Relaxed) > before + 1
        }));
        Ok(())
    }

    #[test]
    fn the_first_cause_is_kept() -> Result {
        let (client, _server) = connect()?;
        client.fail(Cause::Timeout);
        assert!(client.qp().is_none());
        client.share().shut_down(Cause::Injected);
        assert!(soon(|| client.has_failed()));
        assert!(client.cause() == Some(Cause::Timeout));
        Ok(())
    }

    #[test]
    fn only_a_fault_of_the_peer_replaces_only_its_disconnect() -> Result {
        use Cause::{AccessRefused, Oversized, PeerClosed, Timeout};

        for (first, second, expected) in [
            (PeerClosed, Oversized(1), Oversized(1)),
            (PeerClosed, AccessRefused, AccessRefused),
            (PeerClosed, Timeout, PeerClosed),
            (Timeout, AccessRefused, Timeout),
        ] {
            let (client, _server) = connect()?;
            client.fail(first);
            client.fail(second);
            assert!(soon(|| client.has_failed()));
            assert!(client.cause() == Some(expected));
        }
        Ok(())
    }
}
