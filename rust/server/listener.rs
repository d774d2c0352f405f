// SPDX-License-Identifier: GPL-2.0

//! Listening for clients.

use super::{session::Session, transport::Transport};
use crate::{
    compat::{EADDRINUSE, EAFNOSUPPORT},
    observe::{log, Cause},
    os::net::Namespace,
    settings::Counters,
    sunrpc::svc,
    verbs::{self, ConnectRequest, Devices},
};
use core::net::SocketAddr;
use kernel::{prelude::*, sync::Arc};

struct Acceptor {
    link: svc::Link,
    counters: Arc<Counters>,
}

impl verbs::Acceptor for Acceptor {
    type Handler = Session;

    fn admit(&self, request: &ConnectRequest<'_>) -> Result<Session, Cause> {
        if request.outbound.get() == 0 {
            return Err(Cause::NoReads);
        }
        Session::new(request, self.counters.clone()).map_err(|_| Cause::NoMemory)
    }

    fn pending(&self) {
        self.link.connection_waits();
    }
}

/// One entry of nfsd's port list.
pub(crate) struct Listener {
    listener: verbs::Listener<Acceptor>,
    link: svc::Link,
}

impl svc::Listener for Listener {
    type Shared = Arc<Counters>;
    type Transport = Transport;

    fn new(
        counters: &Arc<Counters>,
        link: svc::Link,
        net: Namespace,
        address: SocketAddr,
    ) -> Result<Self> {
        let acceptor = Acceptor {
            link: link.clone(),
            counters: counters.clone(),
        };
        let say = |problem: &str| log!("listener {address}: {problem}");
        let listener = verbs::Listener::new(net, address, acceptor);
        match listener {
            Ok(_) if Devices::any() => {}
            Ok(_) => {
                say("there is no RDMA device, so no client can connect yet; check `rdma link`")
            }
            // nfsd tries IPv6 whether or not the kernel has it.
            Err(EAFNOSUPPORT) => {}
            Err(EADDRINUSE) => say("the port is in use; check /proc/fs/nfsd/portlist"),
            Err(error) => log!(
                "listener {address}: no RDMA device serves that address ({error:?}); \
                 check `rdma link`"
            ),
        }
        let listener = listener?;
        Ok(Self { listener, link })
    }

    fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    fn accept(&self) -> Option<Transport> {
        let (connection, more) = self.listener.take()?;
        if more {
            self.link.connection_waits();
        }
        Some(Transport::new(connection))
    }

    fn close(&self) {
        self.listener.close();
    }
}
